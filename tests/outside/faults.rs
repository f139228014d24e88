//! Brokers and the proxy itself go away, and clients carry on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::json;

use crate::out_of_range::assert_exact_damage;
use crate::support::kafka::{KAFKA, Kafka, Listener, consumer, sasl_settings, with_sasl};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::process::Process;
use crate::support::{free_address, unique};

/// Readers of one topic, each in a group of its own.
pub struct Readers {
    pub topic: String,
    partitions: i32,
    end: i64,
    pub all: Vec<(String, Process)>,
}

impl Readers {
    pub fn of(kafka: &Kafka, partitions: i32) -> Self {
        Self { topic: kafka.topic(partitions, 0), partitions, end: 0, all: Vec::new() }
    }

    pub fn add(&mut self, client: &str, bootstrap: &str, group: String) {
        let reader = consumer(
            client,
            bootstrap,
            &self.topic,
            &format!("group={group} client={group} reset=earliest commit=auto"),
        );
        self.all.push((group, reader));
    }

    /// Writes more, and waits until every reader has it and some proxy has seen that reader's commit.
    #[track_caller]
    pub fn assert_carrying_on(&mut self, kafka: &Kafka, proxy_of: &[&Offsetwatch]) {
        self.assert_carrying_on_unseen(kafka);
        for ((group, _), proxy) in self.all.iter().zip(proxy_of.iter().cycle()) {
            for partition in 0..self.partitions {
                proxy.await_position(json!({
                    "group": group, "topic": self.topic, "partition": partition, "assigned": true,
                    "fetch_offset": self.end, "committed_offset": self.end,
                }));
            }
        }
    }

    /// The same without a look at any proxy.
    #[track_caller]
    pub fn assert_carrying_on_unseen(&mut self, kafka: &Kafka) {
        self.end += 20;
        (0..self.partitions).for_each(|partition| kafka.produce(&self.topic, partition, 20));
        for (group, reader) in &mut self.all {
            for partition in 0..self.partitions {
                reader.await_record(partition, self.end - 1);
                assert_eq!(reader.records(partition), Vec::from_iter(0..self.end), "{group}");
            }
        }
    }

    /// Keeps records coming during `event`, so that it finds fetches and commits in flight.
    pub fn keep_busy_during(&mut self, producer: &mut Process, event: impl FnOnce()) {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // The limit ends it if `event` panics.
                for _ in (0..2_000).take_while(|_| !is_over.load(Relaxed)) {
                    (0..self.partitions).for_each(|partition| _ = producer.ask(&format!("send {partition} 1")));
                    self.end += 1;
                }
            });
            event();
            is_over.store(true, Relaxed);
        });
    }

    #[track_caller]
    fn assert_none_dials(&self, brokers: &[String]) {
        self.all
            .iter()
            .for_each(|(group, reader)| assert_eq!(reader.connections_to(brokers), [] as [String; 0], "{group}"));
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn after_kill_9_of_a_route_sasl_clients_carry_on() {
    let (listen, broker) = (free_address(), free_address());
    let kafka = Kafka::single(
        "4.4.0",
        &[Listener::advertising("SASL", "SASL_PLAINTEXT", &broker, &listen)],
        &sasl_settings("SASL"),
    );
    let (mut proxy, mut readers) = (Offsetwatch::route(&listen, &broker, ""), Readers::of(&kafka, 2));
    ["java", "librdkafka"]
        .into_iter()
        .for_each(|library| readers.add(&with_sasl(library, "PLAIN"), &listen, unique(library)));
    readers.assert_carrying_on(&kafka, &[&proxy]);

    proxy.kill_and_restart();
    readers.assert_carrying_on(&kafka, &[&proxy]);
    proxy.assert_all_is_well();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_last_commit_gets_through_after_sigterm() {
    let (topic, group) = (KAFKA.topic(1, 100), unique("group"));
    let mut proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "--set proxy.drain_timeout=1h");
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={group} reset=earliest"));
    reader.await_record(0, 99);
    proxy.process.signal(Signal::TERM);
    proxy.process.await_log("stopping once");

    reader.ask("commit 0 100");
    reader.close();
    assert!(proxy.process.await_exit().success());
    assert_eq!((KAFKA.committed(&group, &topic, 0), KAFKA.admin(&format!("members {group}"))), (Some(100), "0".into()));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn without_observation_it_still_forwards_and_says_that_it_is_blind() {
    let (topic, group) = KAFKA.overtaken_group();
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "--set proxy.observe=false");
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={group} reset=earliest commit=auto"));
    reader.await_record(0, 999);

    assert_eq!(reader.connections_to(&KAFKA.brokers), [] as [String; 0]);
    assert_eq!((proxy.list("incidents").len(), proxy.list("positions").len()), (0, 0));
    proxy.await_blind_spot(json!({"reason": "not_observing"}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_proxy_keeps_two_clusters_apart() {
    let routes = [(); 2].map(|()| (free_address(), free_address()));
    let start = |(index, (listen, broker)): (usize, &(String, String))| {
        let listener = Listener::advertising("ROUTED", "PLAINTEXT", broker, listen);
        Kafka::single("4.4.0", &[listener], &format!("cluster.id=Y2x1c3Rlci1udW1iZXI{index}AA"))
    };
    let clusters: Vec<Kafka> = routes.iter().enumerate().map(start).collect();
    let proxy = Offsetwatch::route(&routes[0].0, &routes[0].1, &format!("--route {}={}", routes[1].0, routes[1].1));
    assert_kept_apart(&proxy, [(&clusters[0], &routes[0].0), (&clusters[1], &routes[1].0)]);
}

/// Both clusters get the same topic, group and client id. Only the second has lost records.
pub fn assert_kept_apart(proxy: &Offsetwatch, clusters: [(&Kafka, &str); 2]) {
    let start = |((kafka, bootstrap), end): ((&Kafka, &str), i64)| {
        kafka.admin("create orders 1");
        kafka.produce("orders", 0, end);
        kafka.admin("set-committed billing orders 0 100");
        kafka.admin(&format!("delete-records orders 0 {}", end - 500));
        consumer("librdkafka", bootstrap, "orders", "group=billing reset=earliest commit=auto")
    };
    let _readers: Vec<Process> = clusters.into_iter().zip([500, 900]).map(start).collect();

    let ids = clusters.map(|(kafka, _)| kafka.admin("cluster-id"));
    for (id, end) in ids.iter().zip([500, 900]) {
        proxy.await_position(json!({
            "cluster_id": id, "group": "billing", "attribution": "confirmed", "fetch_offset": end, "committed_offset": end, "high_watermark": end,
        }));
    }
    proxy.await_incident(
        json!({"cluster_id": ids[1], "group": "billing", "damage": {"deleted": {"from": 100, "to": 400}}}),
    );
    assert_eq!((proxy.list("positions?topic=orders").len(), proxy.list("incidents?topic=orders").len()), (2, 1));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_member_whose_fetches_go_around_the_proxy_is_a_blind_spot() {
    // Only broker 1 advertises the proxy.
    let (mut listener, listen) = (Listener::direct("ROUTED", "PLAINTEXT", 3), free_address());
    listener.addresses[0].1.clone_from(&listen);
    let proxy = Offsetwatch::route(&listen, &listener.addresses[0].0, "");
    let kafka = Kafka::three(&[listener], "");
    let (topic, group) = (kafka.topic(1, 10), group_on(&kafka, 1));
    kafka.admin(&format!("move-leader {topic} 0 2"));
    let _reader = consumer("librdkafka", &listen, &topic, &format!("group={group} reset=earliest commit=auto"));

    assert!(proxy.await_blind_spot(json!({"reason": "no_fetches"}))["detail"].as_str().unwrap().contains(&group));
    proxy.await_position(json!({"group": group, "committed_offset": 10, "fetch_offset": null}));
}

/// A new group whose coordinator is `broker`.
fn group_on(kafka: &Kafka, broker: usize) -> String {
    (0..100)
        .map(|_| unique("group"))
        .find(|group| kafka.admin(&format!("coordinator {group}")) == broker.to_string())
        .unwrap()
}

mod matrix {
    use super::*;

    #[test]
    #[ignore = "needs Kafka and franz-go: run scripts/test --all"]
    fn a_rolling_restart_and_a_killed_coordinator_lose_nothing_and_page_nobody() {
        let mut kafka = Kafka::three(&[], "");
        // A killed broker stops commits for up to 18 s, so lower thresholds would be right to warn.
        let thresholds =
            "--set detect.commit_stalled_after=30s --set detect.abandoned_after=30s --set probe.interval=1s";
        let (proxy, mut readers) = (Offsetwatch::gateway(&kafka.bootstrap(), thresholds), Readers::of(&kafka, 3));
        for client in ["java", "java protocol=consumer", "librdkafka", "franz-go"] {
            readers.add(client, &proxy.address, group_on(&kafka, 1));
        }
        let mut producer = Process::lab(&format!("producer bootstrap={} topic={}", proxy.address, readers.topic));
        let check = |kafka: &Kafka, readers: &mut Readers| {
            readers.assert_carrying_on(kafka, &[&proxy]);
            readers.assert_none_dials(&kafka.brokers);
            proxy.assert_all_is_well();
        };
        check(&kafka, &mut readers);

        for (broker, signal) in [(1, Signal::KILL), (2, Signal::TERM), (3, Signal::TERM), (1, Signal::TERM)] {
            readers.keep_busy_during(&mut producer, || kafka.stop_broker(broker, signal));
            check(&kafka, &mut readers);
            assert_ne!(kafka.admin(&format!("coordinator {}", readers.all[0].0)), broker.to_string());
            kafka.start_broker(broker);
            check(&kafka, &mut readers);
        }
        let brokers = proxy.coverage()["brokers"].as_array().unwrap().clone();
        assert!(brokers.iter().any(|broker| broker["failures"] != 0), "it never met a dead broker: {brokers:?}");
    }

    #[test]
    #[ignore = "needs Kafka and franz-go: run scripts/test --all"]
    fn after_kill_9_of_a_gateway_clients_find_their_brokers_again() {
        let listener = Listener::direct("SASL", "SASL_PLAINTEXT", 3);
        let guarded = listener.advertised();
        let kafka = Kafka::three(&[listener], &sasl_settings("SASL"));
        // Each client has a gateway to itself, so that none learns the ports from another's Metadata.
        let clients = [
            (with_sasl("java", "PLAIN"), &guarded),
            (with_sasl("java", "PLAIN") + " protocol=consumer", &guarded),
            (with_sasl("librdkafka", "PLAIN"), &guarded),
            ("franz-go".to_owned(), &kafka.brokers),
        ];
        let mut proxies = clients.each_ref().map(|(_, brokers)| Offsetwatch::gateway(&brokers[0], ""));
        let mut readers = Readers::of(&kafka, 3);
        clients
            .iter()
            .zip(&proxies)
            .for_each(|((client, _), proxy)| readers.add(client, &proxy.address, group_on(&kafka, 2)));
        readers.assert_carrying_on(&kafka, &proxies.each_ref());

        proxies.iter_mut().for_each(Offsetwatch::kill_and_restart);
        (0..2).for_each(|_| readers.assert_carrying_on(&kafka, &proxies.each_ref()));
        readers.assert_none_dials(&[&guarded[..], &kafka.brokers].concat());
        proxies.iter().for_each(Offsetwatch::assert_all_is_well);
        assert_exact_damage(&kafka, &proxies[0], &proxies[0].address, &clients[0].0, "latest");
    }
}
