//! tcpdump on real clients and a real broker, each test in a network namespace of its own.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::tcpdump::Tcpdump;
use super::{records, shell};
use crate::support::alarms::ranges_of;
use crate::support::history::StateDir;
use crate::support::http::{self, Receiver};
use crate::support::journal::Journal;
use crate::support::kafka::{Kafka, Listener, consumer};
use crate::support::namespace::{in_namespace, run};
use crate::support::offsetwatch::{Offsetwatch, has_fields};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually, free_address, port_of};

/// Each has a topic and a client id of the same name.
const GROUPS: [&str; 6] = ["overtaken", "overtaken-848", "seeking", "ahead", "healthy", "healthy-848"];
const PCAP_HEADER_LEN: usize = 24;

/// A packet with the 16 bytes that pcap puts before it.
type Packet = Vec<u8>;

/// Gives the proxy, once all clients have gone.
fn play(kafka: &Kafka, broker: &str) -> Offsetwatch {
    let proxy = Offsetwatch::gateway(broker, "--set probe.enabled=false");
    let start = |group: &str, client: &str, settings: &str| {
        consumer(client, &proxy.address, group, &format!("group={group} client={group} {settings}"))
    };
    let at = |group: &str, field: &str, offset: i64| _ = proxy.await_position(json!({"group": group, field: offset}));
    let produce = |group: &str| kafka.admin(&format!("produce {group} 0 1000 100")).parse::<i64>().unwrap();
    for group in GROUPS {
        kafka.admin(&format!("create {group} 1"));
        produce(group);
        kafka.admin(&format!("set-committed {group} {group} 0 100"));
    }
    GROUPS[..2].iter().for_each(|group| _ = kafka.admin(&format!("delete-records {group} 0 400")));
    let mut readers = [
        start("overtaken", "java", "reset=latest"),
        start("overtaken-848", "librdkafka protocol=consumer", "reset=latest"),
        start("seeking", "librdkafka", "reset=earliest"),
        start("ahead", "librdkafka", "reset=earliest"),
        start("healthy", "librdkafka max.partition.fetch.bytes=20000", "reset=earliest"),
        start("healthy-848", "java protocol=consumer max.partition.fetch.bytes=20000", "reset=earliest"),
    ];
    for (group, reader) in GROUPS.into_iter().zip(&mut readers) {
        at(group, "fetch_offset", 1000);
        for _ in 0..2 {
            let end = produce(group);
            reader.await_record(0, end - 1);
            reader.ask(&format!("commit 0 {end}"));
        }
    }
    readers[2].ask("seek 0 2500");
    proxy.await_incident(json!({"group": "seeking", "kind": "position_jump"}));
    readers[3].ask("commit 0 3500");
    proxy.await_incident(json!({"group": "ahead", "kind": "commit_ahead"}));
    readers[3].close();
    produce("ahead");
    readers[3] = start("ahead", "librdkafka", "reset=earliest");
    readers[3].await_record(0, 3999);
    readers[3].ask("commit 0 4000");
    at("ahead", "committed_offset", 4000);
    readers.iter_mut().for_each(Process::close);
    GROUPS.iter().for_each(|group| _ = proxy.await_position(json!({"group": group, "assigned": false})));
    proxy
}

/// What each incident last said, without its times and its id.
fn verdicts(incidents: &[Value]) -> BTreeSet<String> {
    let fields = [
        "kind",
        "cause",
        "severity",
        "state",
        "group",
        "client_id",
        "topic",
        "topic_id",
        "cluster_id",
        "offset",
        "damage",
        "summary",
    ];
    let last =
        BTreeMap::from_iter(incidents.iter().map(|it| (it["id"].to_string(), json!(fields.map(|field| &it[field])))));
    last.values().map(Value::to_string).collect()
}

fn audit(group: &str, source: &str) -> Value {
    Outcome::of(&format!("audit --group {group} {source} -o json")).json()["partitions"].take()
}

fn packets(file: &[u8]) -> Vec<Packet> {
    let mut rest = &file[PCAP_HEADER_LEN..];
    let next =
        || rest.split_off(..16 + u32::from_ne_bytes(rest.get(8..12)?.try_into().unwrap()) as usize).map(<[u8]>::to_vec);
    std::iter::from_fn(next).collect()
}

/// Begins and ends anywhere, and drops, cuts, repeats and reorders.
fn spoil(mut packets: Vec<Packet>, seed: u64) -> Vec<Packet> {
    let (mut random, rate) = (fastrand::Rng::with_seed(seed), [0.0, 0.005, 0.03, 0.1, 0.3][seed as usize % 5]);
    packets.drain(..if random.bool() || rate == 0.0 { random.usize(..packets.len() * 2 / 3) } else { 0 });
    packets.truncate(if random.bool() { random.usize(packets.len() / 2..packets.len()) } else { usize::MAX });
    packets.retain(|_| random.f64() >= rate);
    for index in 1..packets.len() {
        if random.f64() < rate / 2.0 {
            let kept = random.usize(..=packets[index].len() - 16);
            packets[index].truncate(16 + kept);
            packets[index][8..12].copy_from_slice(&(kept as u32).to_ne_bytes());
        }
        (random.f64() < rate).then(|| packets.swap(index, index.saturating_sub(random.usize(1..5))));
    }
    packets.into_iter().flat_map(|packet| vec![packet; 1 + usize::from(random.f64() < rate)]).collect()
}

/// Nothing that was printed at any time may contradict the proxy. Gives how many offsets were said to be missed.
fn assert_nothing_false(outcome: &Outcome, incidents: &[Value], positions: &[Value], seed: u64) -> i64 {
    let is_about = |it: &Value, truth: &Value| {
        (it["topic"] == truth["topic"] || it["topic_id"] == truth["topic_id"])
            && (it["group"].is_null() || it["group"] == truth["group"])
    };
    let bounds = |range: &Value| range["from"].as_i64().zip(range["to"].as_i64());
    let is_within = |part: &Value, whole: &Value| {
        bounds(part).is_none_or(|(from, to)| bounds(whole).is_some_and(|it| it.0 <= from && to <= it.1))
    };
    let mut missed = 0;
    for incident in records(outcome, "incident") {
        let is_true = |truth: &Value| {
            let is_damage_true = ["deleted", "skipped", "replayed"]
                .iter()
                .all(|it| is_within(&incident["damage"][it], &truth["damage"][it]));
            is_about(&incident, truth) && incident["kind"] == truth["kind"] && is_damage_true
        };
        assert!(incidents.iter().any(is_true), "seed {seed}: {incident:#}");
        missed += bounds(&incident["damage"]["skipped"]).map_or(0, |(from, to)| to - from);
    }
    for position in records(outcome, "checkpoint").iter().flat_map(|it| it["positions"].as_array().unwrap()) {
        let truth = ranges_of(positions.iter().find(|truth| is_about(position, truth)).unwrap());
        for (from, to, status) in ranges_of(position).into_iter().filter(|it| it.2 != "unwatched") {
            assert!(truth.iter().any(|it| it.0 <= from && to <= it.1 && it.2 == status), "seed {seed}: {position:#}");
        }
    }
    missed
}

#[test]
#[ignore = "needs Kafka, tcpdump and a network namespace: run scripts/test --all"]
fn a_capture_says_what_the_proxy_does_and_nothing_false_when_it_is_spoiled() {
    in_namespace(|_| {
        // So that replies come in many packets, as they do on a network.
        run("ip link set lo mtu 1500 gso_max_size 4000");
        let (address, folder) = (free_address(), StateDir::new());
        let kafka = Kafka::single("4.4.0", &[Listener::advertising("WATCHED", "PLAINTEXT", &address, &address)], "");
        let port = port_of(&address);
        let dumps =
            ["-i lo", "-i any", "-i any -y LINUX_SLL"].map(|interface| Tcpdump::start(interface, &port.to_string()));
        let proxy = play(&kafka, &address);
        let [file, cooked_2, cooked_1] = dumps.map(Tcpdump::finish);
        let (incidents, positions) = (proxy.list("incidents"), proxy.list("positions"));
        let kinds = BTreeSet::from_iter(incidents.iter().map(|it| it["kind"].as_str().unwrap()));
        assert!(kinds.is_superset(&["offset_out_of_range", "position_jump", "commit_ahead"].into()), "{kinds:?}");

        let capture =
            |file: &Saved, more: &str| Outcome::of(&format!("capture {file} --ports {port} {more}")).expect(0, &[]);
        let [pcapng, nanoseconds, twice] = [(); 3].map(|()| Saved::new(""));
        run(&format!("editcap -F pcapng {file} {pcapng}"));
        run(&format!("editcap -F nsecpcap {file} {nanoseconds}"));
        run(&format!("mergecap -w {twice} {file} {cooked_2}"));
        for file in [&file, &cooked_2, &cooked_1, &pcapng, &nanoseconds, &twice] {
            let outcome = capture(file, "").expect(0, &["0 blind spots"]);
            assert_eq!(verdicts(&records(&outcome, "incident")), verdicts(&incidents));
        }
        capture(&file, &format!("--state-dir {folder}"));
        for group in GROUPS {
            assert_eq!(audit(group, &format!("--state-dir {folder}")), audit(group, &format!("--url {}", proxy.admin)));
        }
        assert_replays(&kafka, &folder);

        let bytes = std::fs::read(file.to_string()).unwrap();
        let (packets, join) =
            (packets(&bytes), |packets: &[Packet]| Saved::new([&bytes[..PCAP_HEADER_LEN], &packets.concat()].concat()));
        // From this group's last commit on, its topic shows only by its id.
        let is_commit =
            |packet: &Packet| packet.get(86..88) == Some(&[0, 8]) && packet.get(94..107) == Some(b"\0\x0bhealthy-848");
        let late = join(&packets[packets.iter().rposition(is_commit).unwrap()..]);
        let topic = |outcome: Outcome| {
            let checkpoints = records(&outcome, "checkpoint");
            let mut positions = checkpoints.iter().flat_map(|it| it["positions"].as_array().unwrap());
            positions.rfind(|it| it["group"] == "healthy-848").unwrap()["topic"].clone()
        };
        assert_eq!(topic(capture(&late, "").expect(0, &["--bootstrap can ask"])), Value::Null);
        assert_eq!(topic(capture(&late, &format!("--bootstrap {}", kafka.bootstrap()))), "healthy-848");

        let seeds = std::env::var("CAPTURE_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
        let found = (0..seeds).map(|seed| {
            let more = if seed % 2 == 0 { format!("--bootstrap {}", kafka.bootstrap()) } else { String::new() };
            let outcome =
                capture(&join(&spoil(packets.clone(), seed)), &format!("--set checkpoint.interval=1s {more}"));
            assert_nothing_false(&outcome, &incidents, &positions, seed)
        });
        let found = found.filter(|missed| *missed > 0).count() as u64;
        assert!(found >= seeds / 4, "only {found} spoiled captures showed a loss");
    });
}

fn assert_replays(kafka: &Kafka, folder: &StateDir) {
    let replay = format!("replay --group overtaken --state-dir {folder} --bootstrap {} --execute", kafka.bootstrap());
    let offset = |line: &str| serde_json::from_str::<Value>(line).unwrap()["offset"].as_i64().unwrap();
    assert_eq!(
        Vec::from_iter(Outcome::of(&replay).expect(0, &[]).stdout.lines().map(offset)),
        Vec::from_iter(400..1000)
    );
}

/// The client's connections are redirected, as in a service mesh.
#[test]
#[ignore = "needs Kafka, tcpdump and a network namespace: run scripts/test --all"]
fn from_a_pipe_it_has_the_api_the_webhook_the_journal_and_the_probe() {
    in_namespace(|_| {
        let (address, admin, receiver) = (free_address(), free_address(), Receiver::start(&[]));
        let kafka =
            Kafka::single("4.4.0", &[Listener::advertising("MESH", "PLAINTEXT", &address, "192.0.2.1:9092")], "");
        let (port, journal) = (port_of(&address), Journal::new(&kafka));
        run("nft add table ip mesh");
        run("nft add chain ip mesh out { type nat hook output priority 0 ; }");
        run(&format!("nft add rule ip mesh out tcp dport 9092 redirect to :{port}"));
        let mut capture = shell(&format!(
            "sh -c 'echo pid $$ >&2; exec tcpdump -Z root -i any -U -w - tcp port 9092 or tcp port {port}' | \
             \"$0\" capture - --admin {admin} --set probe.interval=1s --set webhook.url='{}' {}",
            receiver.url,
            journal.arguments()
        ));
        capture.await_log("listening on");
        let pid = capture.stderr().lines().find_map(|line| line.strip_prefix("pid ")?.parse().ok()).unwrap();
        let tcpdump = Interrupted(Pid::from_raw(pid).unwrap());
        let find = |what: &str, expected: Value| {
            eventually(|| {
                let list = http::get(&format!("http://{admin}/api/v1/{what}"))?[what].take();
                ensure(list.as_array().unwrap().iter().any(|it| has_fields(it, &expected)), || {
                    format!("no {expected} in {list:#}")
                })
            })
        };
        let ((topic, group), hub) = (kafka.overtaken_group(), journal.hub(""));
        let mut reader = consumer("librdkafka", "192.0.2.1:9092", &topic, &format!("group={group} reset=latest"));
        let loss = json!({"group": group, "damage": {"deleted": {"from": 100, "to": 400}, "skipped": {"from": 400, "to": 1000}}});
        find("incidents", loss.clone());
        hub.await_incident(loss);
        assert!(receiver.await_bodies(1)[0].to_string().contains(&group));
        reader.close();
        // Only the probe can see this.
        kafka.admin(&format!("set-committed {group} {topic} 0 700"));
        find("positions", json!({"group": group, "committed_offset": 700}));
        let get = |path: &str| {
            http::agent().get(format!("http://{admin}{path}")).call().unwrap().body_mut().read_to_string().unwrap()
        };
        assert!(get("/").contains(&group) && get("/metrics").contains("offsetwatch_bytes_total{from=\"broker\"}"));
        drop(tcpdump);
        assert!(capture.await_exit().success());
    });
}

struct Interrupted(Pid);

impl Drop for Interrupted {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::INT);
    }
}

#[test]
#[ignore = "needs Kafka, tcpdump and a network namespace: run scripts/test --all"]
fn one_broker_of_three_sees_no_loss_when_a_leader_leaves_and_comes_back() {
    in_namespace(|_| {
        let kafka = Kafka::three(&[], "");
        let (topic, ports) =
            (kafka.topic(1, 0), Vec::from_iter(kafka.brokers.iter().map(|it| port_of(it).to_string())));
        kafka.admin(&format!("set-committed billing {topic} 0 0"));
        let dump = Tcpdump::start("-i lo", &ports.join(" or "));
        let mut reader = consumer("java", &kafka.bootstrap(), &topic, "group=billing");
        for (leader, end) in [1, 2, 3, 1, 2, 3].into_iter().zip((100..).step_by(100)) {
            kafka.admin(&format!("move-leader {topic} 0 {leader}"));
            kafka.produce(&topic, 0, 100);
            reader.await_record(0, end - 1);
            reader.ask(&format!("commit 0 {end}"));
        }
        reader.close();
        let (file, folder) = (dump.finish(), StateDir::new());
        for flags in ports.iter().cloned().chain([format!("{} --state-dir {folder}", ports.join(","))]) {
            let outcome = Outcome::of(&format!("capture {file} --ports {flags}")).expect(0, &[]);
            assert_eq!(records(&outcome, "incident"), [] as [Value; 0]);
            assert!(outcome.stdout.contains(&topic) || outcome.stdout.contains("topic_id"), "{outcome:?}");
        }
        assert_eq!(ranges_of(&audit("billing", &format!("--state-dir {folder}"))[0]), [(0, 600, "consumed".into())]);
    });
}
