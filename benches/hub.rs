//! What a hub costs for fleets of up to 10,000 sidecars, on real Kafka and one core.
//! `scripts/bench hub` runs it; `docs/performance.md` has the method and the figures. Linux only.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/outside/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use support::eventually;
use support::history::StateDir;
use support::journal::Journal;
use support::kafka::{KAFKA, consumer};
use support::offsetwatch::Offsetwatch;
use support::raw::Raw;

const CLUSTER_ID: &str = "b2Zmc2V0d2F0Y2gtbGFiLg";
const PARTITIONS_A_POD: u32 = 100;
const PODS_A_GROUP: u32 = 10;
const JOURNAL_PARTITIONS: u32 = 12;
const POSITIONS_A_RECORD: usize = 20;
const INTERVAL: Duration = Duration::from_secs(30);
/// A sidecar writes whole positions in one of so many rounds, and advances in the others.
const WHOLE_IN: u32 = 20;
/// As far back as a hub reads after a restart.
const PAST_ROUNDS: u32 = 24;
const LIVE_ROUNDS: u32 = 2;
const MAX_BYTES_A_POSITION: f64 = 1_000.0;
const MAX_RESTART: Duration = Duration::from_secs(60);
/// For 100,000 positions.
const MAX_JOURNAL_MB_AN_HOUR: f64 = 240.0;
/// From the last record to its incident. The hub holds a start back for two of these seconds.
const MAX_DELAY: Duration = Duration::from_secs(5);

/// Writes as its pods would, with every commit moving in every interval.
struct Fleet<'a> {
    journal: Journal<'a>,
    broker: Raw,
    /// What a real sidecar wrote.
    checkpoint: Value,
    heartbeat: Value,
    began_at: Timestamp,
    pods: u32,
    /// How many times a pod has written.
    turns: u32,
    /// The last one, once it has been replaced.
    is_one_gone: bool,
    sequence: u64,
    bytes: usize,
}

fn main() -> ExitCode {
    let (checkpoint, heartbeat) = real_records();
    let mut is_within_targets = true;
    println!(
        "| sidecars | partitions | catch-up, positions/s | the same per CPU second | times real time | CPU when current | delay of a loss | peak memory, MB | restart, s | its peak, MB | journal, MB/h |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    let chosen = Vec::from_iter(std::env::args().filter_map(|argument| argument.parse().ok()));
    for pods in if chosen.is_empty() { vec![1_000, 10_000] } else { chosen } {
        // The past has to be back-dated, which a topic with the broker's times does not allow.
        let journal = Journal::dated_by_pods(&KAFKA, JOURNAL_PARTITIONS as i32);
        let (broker, began_at) = (journal.connect(), Timestamp::now() - INTERVAL * PAST_ROUNDS);
        let (checkpoint, heartbeat) = (checkpoint.clone(), heartbeat.clone());
        let (turns, is_one_gone, sequence, bytes) = Default::default();
        let fleet =
            Fleet { journal, broker, checkpoint, heartbeat, began_at, pods, turns, is_one_gone, sequence, bytes };
        is_within_targets &= with_fleet(fleet);
    }
    println!("\ntargets: {}", if is_within_targets { "met" } else { "MISSED" });
    ExitCode::from(u8::from(!is_within_targets))
}

/// The fleet writes its past, and then goes on in real time for as long as the hub is measured.
fn with_fleet(mut fleet: Fleet) -> bool {
    let mut bytes_after = |rounds: u32| {
        (fleet.turns..fleet.pods * rounds).for_each(|_| fleet.take_turn());
        fleet.bytes
    };
    let (at_first, after_a_cycle) = (bytes_after(1), bytes_after(1 + WHOLE_IN));
    let megabytes_an_hour = (after_a_cycle - at_first) as f64 / 1e6 / (INTERVAL * WHOLE_IN).as_secs_f64() * 3600.0;
    while fleet.next_turn_at() < Timestamp::now() {
        fleet.take_turn();
    }
    KAFKA.set_on_topic(&fleet.journal.topic, "message.timestamp.type=LogAppendTime");
    let fleet = Mutex::new(fleet);
    std::thread::scope(|scope| {
        let measuring = scope.spawn(|| measure(&fleet, megabytes_an_hour));
        while !measuring.is_finished() {
            let next = fleet.lock().unwrap().next_turn_at();
            std::thread::sleep(Timestamp::now().duration_until(next).try_into().unwrap_or_default());
            fleet.lock().unwrap().take_turn();
        }
        measuring.join().unwrap()
    })
}

fn measure(fleet: &Mutex<Fleet>, megabytes_an_hour: f64) -> bool {
    let fleet = || fleet.lock().unwrap();
    let (pods, last_round) = (fleet().pods, || Some(fleet()).map_or(0, |fleet| fleet.turns / fleet.pods - 1));
    let (state, started) = (StateDir::new(), Instant::now());
    let arguments = format!(
        "{} --state-dir {state} --set history.max_size=4GiB --set admin.gauges=topic --set memory_budget=1GiB",
        fleet().journal.arguments()
    );
    let mut hub = catch_up(&arguments);
    assert_eq!(hub.metric("journal_records_total", &[("outcome", "malformed")]), None);
    let (catching_up, catch_up_cpu) = (started.elapsed().as_secs_f64(), hub.process.cpu_seconds());
    let rounds = last_round() + 1;

    let started = Instant::now();
    for _ in 0..LIVE_ROUNDS {
        std::thread::sleep(INTERVAL);
        assert_eq!(scrape_topics(&hub), pods / PODS_A_GROUP);
    }
    let cpu_share = (hub.process.cpu_seconds() - catch_up_cpu) / started.elapsed().as_secs_f64();

    // This shows that it has read everything, and has understood it.
    let (last, lost_at) = (fleet().replace_last_pod(500), Instant::now());
    let loss =
        hub.await_incident(json!({"kind": "offset_lost", "damage": {"skipped": {"from": last, "to": last + 500}}}));
    let (delay, memory) = (lost_at.elapsed(), hub.process.peak_memory_bytes() as f64 / 1e6);
    assert_eq!(hub.list("incidents").len(), 1);

    assert_nothing_was_dropped(&hub);

    hub.stop();
    let (started, round) = (Instant::now(), last_round());
    let hub = catch_up(&arguments);
    let restart = started.elapsed();
    let first = hub.list("positions?group=billing-consumers-0");
    assert_eq!(first.len() as u32, PODS_A_GROUP * PARTITIONS_A_POD);
    assert!((round..=last_round() + 1).any(|round| first[7]["committed_offset"] == commit(0, 7, round)));
    assert_nothing_was_dropped(&hub);
    hub.assert_only_alarms(&[&loss]);
    let after_restart = hub.process.peak_memory_bytes() as f64 / 1e6;

    let positions = f64::from(pods * PARTITIONS_A_POD * rounds);
    println!(
        "| {pods} | {} | {:.0} | {:.0} | {:.0} | {:.1}% | {delay:.1?} | {memory:.0} | {restart:.0?} | {after_restart:.0} | {megabytes_an_hour:.0} |",
        pods * PARTITIONS_A_POD,
        positions / catching_up,
        positions / catch_up_cpu,
        (INTERVAL * rounds).as_secs_f64() / catching_up,
        cpu_share * 100.0,
    );
    let positions = f64::from(pods * PARTITIONS_A_POD);
    delay <= MAX_DELAY
        && restart <= MAX_RESTART
        && megabytes_an_hour * 1e5 / positions <= MAX_JOURNAL_MB_AN_HOUR
        && memory.max(after_restart) * 1e6 <= MAX_BYTES_A_POSITION * positions.max(3e5)
}

fn assert_nothing_was_dropped(hub: &Offsetwatch) {
    // A hub that takes long to catch up says so.
    let spots = hub.blind_spots();
    assert!(spots.iter().all(|spot| spot["reason"] == "journal"), "{spots:?}");
}

/// Starts a hub on one core, and returns once it has read the journal.
fn catch_up(arguments: &str) -> Offsetwatch {
    let (started, hub) = (Instant::now(), Offsetwatch::hub_on_one_core(arguments));
    while hub.coverage()["journal"]["state"] != "current" {
        assert!(started.elapsed() < INTERVAL * PAST_ROUNDS, "it does not catch up");
        std::thread::sleep(Duration::from_millis(200));
    }
    hub
}

impl Fleet<'_> {
    fn next_turn_at(&self) -> Timestamp {
        self.began_at + INTERVAL * self.turns / self.pods
    }

    fn take_turn(&mut self) {
        let (round, pod, at) = (self.turns / self.pods, self.turns % self.pods, self.next_turn_at());
        self.turns += 1;
        if self.is_one_gone && pod == self.pods - 1 {
            return;
        } else if round == 0 || (round + pod).is_multiple_of(WHOLE_IN) {
            let positions = Vec::from_iter((0..PARTITIONS_A_POD).map(|index| self.position(pod, index, round, at)));
            self.send_positions(pod, pod, if round == 0 { "progress" } else { "interval" }, &positions, at);
        } else {
            let record = self.sealed(advances(pod, round), pod, at);
            self.send(pod / PODS_A_GROUP % JOURNAL_PARTITIONS, vec![record], at);
        }
        let heartbeat = self.sealed(self.heartbeat.clone(), pod, at);
        self.send(pod % JOURNAL_PARTITIONS, vec![heartbeat], at);
    }

    /// The new pod is told that its first partition has no offset, and skips so many. Gives the last commit there.
    fn replace_last_pod(&mut self, skipped: i64) -> i64 {
        let (pod, now) = (self.pods - 1, Timestamp::now());
        let last = commit(pod, 0, self.turns / self.pods - 1);
        let end = last + skipped;
        self.is_one_gone = true;
        let mut position = self.position(pod, 0, 0, now);
        position["runs"] = json!([{
            "id": u32::MAX, "began_at": now, "member": u32::MAX, "generations": [1, 1], "origin": {"stored": {"offset": -1}},
            "stage": "served", "from": end, "is_reset": true, "log": [0, end], "position": end, "sent": end, "records_end": end,
        }]);
        (position["committed_offset"], position["high_watermark"]) = (Value::Null, json!(end));
        self.send_positions(u32::MAX, pod, "progress", &[position], now);
        last
    }

    /// Each group has a topic of its own, which is the most that a hub can have to hold.
    fn position(&self, pod: u32, index: u32, round: u32, at: Timestamp) -> Value {
        let (group, offset) = (pod / PODS_A_GROUP, commit(pod, index, round));
        let at =
            |before: u32| (at - SignedDuration::from_millis(before.into())).round(jiff::Unit::Millisecond).unwrap();
        let mut position = self.checkpoint["positions"][0].clone();
        let own = json!({
            "cluster_id": CLUSTER_ID,
            "group": format!("billing-consumers-{group}"), "client_id": format!("consumer-{}", name(pod)),
            "topic": format!("payments.orders.v1.{group}"), "topic_id": URL_SAFE_NO_PAD.encode(u128::from(group + 1).to_be_bytes()),
            "partition": pod % PODS_A_GROUP * PARTITIONS_A_POD + index, "partition_count": PODS_A_GROUP * PARTITIONS_A_POD,
            "committed_offset": offset, "committed_at": at(1000), "fetch_offset": offset + 40, "delivered_offset": offset + 40,
            "high_watermark": offset + 55, "last_stable_offset": offset + 55, "lag": 55,
            "fetched_at": at(index * 7 % 500), "bounds_seen_at": at(index * 7 % 500),
        });
        position.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        let (run, first, sent) = (&mut position["runs"][0], commit(pod, index, 0), offset + 40);
        let own = json!({
            "id": pod, "version": round, "began_at": self.began_at, "topic": 0, "member": pod + 1, "stage": "served",
            "origin": {"stored": {"offset": first, "has_epoch": true}}, "from": first, "is_reset": false, "log": [0, sent],
            "position": sent, "sent": sent, "records_end": sent, "commit": {"offset": offset, "at": at(1000)},
            "highest_commit": offset, "end": null,
        });
        run.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        position
    }

    /// As `writer`, for the group of `pod`.
    fn send_positions(&mut self, writer: u32, pod: u32, reason: &str, positions: &[Value], at: Timestamp) {
        let records = positions.chunks(POSITIONS_A_RECORD).map(|positions| {
            let mut record = self.checkpoint.clone();
            (record["reason"], record["positions"]) = (json!(reason), json!(positions));
            self.sealed(record, writer, at)
        });
        let records = records.collect();
        self.send(pod / PODS_A_GROUP % JOURNAL_PARTITIONS, records, at);
    }

    fn sealed(&mut self, mut record: Value, pod: u32, at: Timestamp) -> Vec<u8> {
        self.sequence += 1;
        (record["boot"], record["sequence"]) = (json!(pod), json!(self.sequence));
        (record["instance"], record["at"], record["interval_ms"]) =
            (json!(name(pod)), json!(at), json!(INTERVAL.as_millis()));
        serde_json::to_vec(&record).unwrap()
    }

    fn send(&mut self, partition: u32, records: Vec<Vec<u8>>, at: Timestamp) {
        self.bytes += self.journal.write(&mut self.broker, partition as i32, at.as_millisecond(), records);
    }
}

/// With the numbers of [`Fleet::position`].
fn advances(pod: u32, round: u32) -> Value {
    let (group, first) = (pod / PODS_A_GROUP, pod % PODS_A_GROUP * PARTITIONS_A_POD);
    let row = |index: u32| {
        let (partition, run) = if index == 0 { (first, pod) } else { (1, 0) };
        let (position, age) = (commit(pod, index, round) + 40, index * 7 % 500);
        [partition.into(), run.into(), position, 0, 1, 40, 1000, 0, age.into(), 15, 0, 0, 0, 2000]
    };
    let rows = Vec::from_iter((0..PARTITIONS_A_POD).map(row));
    let columns = Vec::from_iter((0..14).map(|column| Vec::from_iter(rows.iter().map(|row| row[column]))));
    json!({
        "format": 1, "type": "advance", "waited_ms": 0, "cluster_id": CLUSTER_ID, "group": format!("billing-consumers-{group}"),
        "client_id": null, "topic": format!("payments.orders.v1.{group}"),
        "topic_id": URL_SAFE_NO_PAD.encode(u128::from(group + 1).to_be_bytes()), "columns": columns,
    })
}

fn name(pod: u32) -> String {
    format!("billing-7f9c6d58b4-{pod:05}")
}

fn commit(pod: u32, index: u32, round: u32) -> i64 {
    let seed = i64::from(pod * PARTITIONS_A_POD + index) * 2_654_435_761;
    100_000_000 + seed % 900_000_000 + i64::from(round) * (100 + seed % 5000)
}

/// A checkpoint of a reader that has committed, and a heartbeat.
fn real_records() -> (Value, Value) {
    let (journal, topic) = (Journal::new(&KAFKA), KAFKA.topic(1, 1000));
    let pod = journal.sidecar("pod", "--set checkpoint.interval=200ms");
    let _reader = consumer("librdkafka", &pod.address, &topic, "group=real reset=earliest commit=auto");
    eventually(|| {
        let records = journal.records();
        let find =
            |is_it: fn(&Value) -> bool| records.iter().map(|(_, record)| record).find(|record| is_it(record)).cloned();
        let checkpoint =
            find(|record| record["reason"] == "interval" && record["positions"][0]["committed_offset"] == 1000);
        checkpoint.zip(find(|record| record["type"] == "coverage")).ok_or_else(|| "no checkpoint yet".to_owned())
    })
}

/// How many lags `/metrics` has.
fn scrape_topics(hub: &Offsetwatch) -> u32 {
    let reply = ureq::get(format!("http://{}/metrics", hub.admin)).config().proxy(None).build().call().unwrap();
    let lines = BufReader::new(reply.into_body().into_reader()).lines().map(Result::unwrap);
    lines.filter(|line| line.starts_with("offsetwatch_lag{")).count() as u32
}
