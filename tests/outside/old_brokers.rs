//! offsetwatch's own client, on brokers that offer only older versions of its requests.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};

use kafka_protocol::messages::ApiKey::{self, *};
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::protocol::{Decodable, Encodable};
use serde_json::json;

use crate::check::{group_at, kinds};
use crate::replay::{Replay, assert_copied, producer};
use crate::restore::Plan;
use crate::support::kafka::{Kafka, Listener, PASSWORD, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::{Outcome, Saved};
use crate::support::raw::{frame, read_frame};
use crate::support::relay::serve;
use crate::support::{free_address, unique};

/// The newest version of each request. With -1 there is none.
type Offer = &'static [(ApiKey, i16)];

#[rustfmt::skip]
const OFFERS: [(&str, Offer); 4] = [
    ("OLDEST", &[
        (Produce, 3), (Fetch, 4), (ListOffsets, 2), (Metadata, 4), (OffsetCommit, 3), (OffsetFetch, 3),
        (FindCoordinator, 1), (DescribeGroups, 1), (ListGroups, 1), (InitProducerId, 0), (DescribeConfigs, 1),
        (SaslAuthenticate, 0), (OffsetDelete, -1), (ConsumerGroupDescribe, -1),
    ]),
    ("KAFKA28", &[
        (Fetch, 12), (ListOffsets, 6), (Metadata, 11), (OffsetCommit, 8), (OffsetFetch, 7), (FindCoordinator, 3),
        (ListGroups, 4), (ConsumerGroupDescribe, -1),
    ]),
    // Of these two services, only the versions that are furthest behind.
    ("REDPANDA", &[(Produce, 7), (Metadata, 8), (ConsumerGroupDescribe, -1)]),
    ("EVENTHUBS", &[(Produce, 7), (Fetch, 6), (Metadata, 5), (DescribeConfigs, 2), (ConsumerGroupDescribe, -1)]),
];

/// Settings that let `alice` in on `listener`.
fn plain_login(listener: &str) -> String {
    format!(
        "sasl.enabled.mechanisms=PLAIN\nlistener.name.{}.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"{PASSWORD}\";\n",
        listener.to_lowercase()
    )
}

/// Relays to `broker`, and cuts its answer to each connection's first request, ApiVersions 0, down to `offer`.
fn offer_less(listen: &str, broker: String, offer: Offer) {
    serve(listen, move |mut client| {
        let Ok(request) = read_frame(&mut client) else { return };
        let mut server = TcpStream::connect(&broker).unwrap();
        server.write_all(&frame(&request)).unwrap();
        let mut reply = read_frame(&mut server).unwrap();
        let mut versions = ApiVersionsResponse::decode(&mut &reply.split_off(4)[..], 0).unwrap();
        versions.api_keys.retain_mut(|api| {
            let newest = offer.iter().find(|(key, _)| *key as i16 == api.api_key);
            api.max_version = newest.map_or(api.max_version, |(_, newest)| *newest);
            api.max_version >= 0
        });
        versions.encode(&mut reply, 0).unwrap();
        client.write_all(&frame(&reply)).unwrap();
        std::thread::scope(|scope| {
            for (mut from, mut to) in [(&client, &server), (&server, &client)] {
                scope.spawn(move || (to.set_nodelay(true), io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        });
    });
}

/// offsetwatch reaches `kafka` at `address`, with SASL. The test reaches it directly.
fn assert_all_works(kafka: &Kafka, address: &str) {
    let login = Saved::new(format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=alice\nsasl.password={PASSWORD}"
    ));
    let access = format!("--command-config {login}");
    let ((topic, stopped), running) = (kafka.overtaken_group(), unique("running"));
    let settings = format!("group={running} reset=earliest commit=auto");
    let mut reader = consumer("librdkafka", &kafka.bootstrap(), &topic, &settings);
    reader.await_record(0, 999);

    let journal = format!("--set journal.bootstrap={address} --set journal.topic={} {access}", kafka.topic(1, 0));
    let _sidecar = Offsetwatch::gateway(&kafka.bootstrap(), &format!("--instance pod {journal}"));
    let hub = Offsetwatch::hub(&format!(
        "--bootstrap {address} {journal} --set probe.interval=500ms --set hub.poll_groups={stopped},{running}"
    ));
    hub.await_instance("pod", "running");
    hub.await_incident(json!({"group": stopped, "damage": {"deleted": {"from": 100, "to": 400}}}));
    hub.await_position(json!({"group": stopped, "committed_offset": 100, "high_watermark": 1000, "assigned": false}));
    hub.await_position(json!({"group": running, "committed_offset": 1000, "assigned": true}));
    drop(hub);

    let report = Outcome::of(&format!("check --output json --bootstrap {address} {access}")).json();
    assert_eq!(kinds(&report, "group", &stopped), ["commit_below_log_start"], "{report:#}");
    assert_eq!(report["unchecked"], json!([]));

    let other = kafka.topic(1, 10);
    let (group, plan) = (group_at(kafka, &topic, 900), Plan::new(format!("{topic},0,500\n{other},0,5")));
    let committed = || [&topic, &other].map(|topic| kafka.committed(&group, topic, 0));
    let restore = |group| Outcome::of(&plan.command(address, &format!("--group {group} --execute {access}")));
    assert_ne!(restore(&running).status, Some(0));
    assert_eq!(kafka.committed(&running, &topic, 0), Some(1000));
    let done = restore(&group).expect(0, &[]);
    assert_eq!(committed(), [Some(500), Some(5)]);
    let undo = done.stdout.lines().find_map(|line| line.strip_prefix("To undo this: offsetwatch ")).unwrap();
    Outcome::of(undo).expect(0, &["Committed and read back"]);
    assert_eq!(committed(), [Some(900), None]);

    let (source, target) = (kafka.topic(1, 0), kafka.topic(1, 0));
    let mut writer = producer("producer", kafka, &source, &format!("transactional.id={source} compression.type=gzip"));
    for command in ["commit", "abort", "commit"].into_iter().flat_map(|end| ["begin", "send-varied 0 100", end]) {
        writer.ask(command);
    }
    let replay = Replay::new(address, &source, 40..250);
    // Its progress is kept even where topics have no ids.
    for said in ["Delivered 108 records", "delivered all of it"] {
        replay.run(&format!("--to-topic {target} --execute {access}")).expect(0, &[said]);
    }
    assert_eq!(assert_copied(kafka, &source, 40..250, &target), 108);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn everything_works_with_the_oldest_versions_and_those_of_kafka_2_8_redpanda_and_event_hubs() {
    let listeners = OFFERS.map(|(name, offer)| {
        let (behind, front) = (free_address(), free_address());
        offer_less(&front, behind.clone(), offer);
        Listener::advertising(name, "SASL_PLAINTEXT", &behind, &front)
    });
    let kafka = Kafka::single("4.4.0", &listeners, &OFFERS.map(|(name, _)| plain_login(name)).concat());
    listeners.iter().for_each(|listener| assert_all_works(&kafka, &listener.advertised()[0]));
}

mod matrix {
    use super::*;

    #[test]
    #[ignore = "needs Kafka 2.1: run scripts/test --all"]
    fn everything_works_on_kafka_2_1() {
        let listeners = [Listener::direct("SASL", "SASL_PLAINTEXT", 1)];
        let kafka = Kafka::with_zookeeper(&listeners, &plain_login("SASL"));
        assert_all_works(&kafka, &listeners[0].advertised()[0]);

        // The client is refused and gives up, so only the probe can learn what it has lost.
        let (topic, group) = kafka.overtaken_group();
        let proxy = Offsetwatch::gateway(&kafka.bootstrap(), "--set probe.interval=500ms");
        let _stuck = consumer("librdkafka", &proxy.address, &topic, &format!("group={group} reset=none"));
        proxy.await_incident(json!({"group": group, "damage": {"deleted": {"from": 100, "to": 400}}}));
        assert!(proxy.blind_spots().is_empty(), "{}", proxy.coverage());
    }
}
