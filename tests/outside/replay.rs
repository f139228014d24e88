//! `replay` delivers exactly what Java's consumer reads in a range.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command_line::assert_refused;
use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::kafka::{Kafka, consumer};
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually, free_address, unique};

/// Of partition 0, with a folder of its own for its progress.
pub struct Replay {
    arguments: String,
    pub state_home: TempDir,
}

impl Replay {
    pub fn new(bootstrap: &str, topic: &str, Range { start, end }: Range<i64>) -> Self {
        let arguments =
            format!("replay --bootstrap {bootstrap} --topic {topic} --partition 0 --from {start} --to {end}");
        Self { arguments, state_home: TempDir::with_prefix("offsetwatch-replay-").unwrap() }
    }

    pub fn start(&self, more: &str) -> Process {
        let arguments = self.arguments.split_whitespace().chain(more.split_whitespace());
        Process::start(command().args(arguments).env("XDG_STATE_HOME", self.state_home.path()))
    }

    pub fn run(&self, more: &str) -> Outcome {
        Outcome::awaiting(self.start(more))
    }
}

pub fn producer(program: &str, kafka: &Kafka, topic: &str, settings: &str) -> Process {
    Process::lab(&format!("{program} bootstrap={} topic={topic} {settings}", kafka.bootstrap()))
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `target` holds the records of `range` once each and in order, with their origin and old time added. Gives their number.
#[track_caller]
pub fn assert_copied(kafka: &Kafka, source: &str, range: Range<i64>, target: &str) -> usize {
    let with_origin = |(offset, record): (i64, String)| {
        let (time, record) = record.split_once(':').unwrap();
        let origin = [("topic", source), ("partition", "0"), ("offset", &offset.to_string()), ("timestamp", time)]
            .map(|(name, value)| format!("offsetwatch.source.{name}={}", hex(value)));
        format!("{record}{}{}", if record.ends_with(':') { "" } else { "," }, origin.join(","))
    };
    let without_time = |(_, record): (i64, String)| record.split_once(':').unwrap().1.to_owned();
    let expected = Vec::from_iter(kafka.records(source, 0, range).into_iter().map(with_origin));
    let copied = Vec::from_iter(kafka.records(target, 0, 0..i64::MAX).into_iter().map(without_time));
    assert_eq!(copied.iter().zip(&expected).find(|(copy, original)| copy != original), None);
    assert_eq!(copied.len(), expected.len());
    copied.len()
}

/// In the form of [`Kafka::records`].
fn printed(outcome: &Outcome) -> Vec<(i64, String)> {
    let bytes = |object: &Value, name: &str| match (object[name].as_str(), object[format!("{name}_base64")].as_str()) {
        (Some(text), _) => hex(text),
        (_, Some(encoded)) => hex(STANDARD.decode(encoded).unwrap()),
        _ => "-".to_owned(),
    };
    let record = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        let time = record["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let header = |header: &Value| format!("{}={}", header["key"].as_str().unwrap(), bytes(header, "value"));
        let headers = Vec::from_iter(record["headers"].as_array().unwrap().iter().map(header)).join(",");
        (
            record["offset"].as_i64().unwrap(),
            format!("{time}:{}:{}:{headers}", bytes(&record, "key"), bytes(&record, "value")),
        )
    };
    outcome.stdout.lines().map(record).collect()
}

/// Offsets 0 to 100 are committed, 101 to 201 aborted, and 202 to 302 committed. A marker follows each.
fn assert_transactions_are_replayed(kafka: &Kafka, codec: &str) {
    let (source, target) = (kafka.topic(1, 0), kafka.topic(1, 0));
    let settings = format!("compression.type={codec} transactional.id={source} linger.ms=1000 batch.size=100000");
    let mut writer = producer("producer", kafka, &source, &settings);
    for command in ["commit", "abort", "commit"].into_iter().flat_map(|end| ["begin", "send-varied 0 100", end]) {
        writer.ask(command);
    }
    let replay = Replay::new(&kafka.bootstrap(), &source, 40..250);
    replay.run(&format!("--to-topic {target}")).expect(0, &["210 offsets", "in about 7 days", "Nothing was delivered"]);
    assert_eq!(kafka.end(&target, 0), 0);

    replay.run(&format!("--to-topic {target} --execute")).expect(0, &["Delivered 108 records"]);
    assert_eq!(assert_copied(kafka, &source, 40..250, &target), 108, "{codec}");
    let lines = replay.run("--execute").expect(0, &[]);
    assert_eq!(printed(&lines), kafka.records(&source, 0, 40..250), "{codec}");
    assert!(!lines.stdout.contains('\u{9b}') && !lines.stderr.contains("key-"));
    // From inside the aborted transaction, up to and including a marker.
    assert_eq!(printed(&Replay::new(&kafka.bootstrap(), &source, 150..202).run("--execute").expect(0, &[])), []);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn committed_records_are_copied_whole_from_every_codec() {
    ["none", "gzip", "snappy", "lz4", "zstd"]
        .iter()
        .for_each(|codec| assert_transactions_are_replayed(&GUARDED.kafka, codec));
}

mod matrix {
    use crate::support::kafka::KAFKA_3_9;

    #[test]
    #[ignore = "needs Kafka 3.9: run scripts/test --all"]
    fn the_same_on_kafka_3_9() {
        super::assert_transactions_are_replayed(&KAFKA_3_9, "zstd");
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn librdkafkas_batches_and_the_brokers_times_are_read() {
    let kafka = &GUARDED.kafka;
    let source = kafka.topic_with(&["message.timestamp.type=LogAppendTime"]);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        producer("producer-librdkafka", kafka, &source, &format!("compression.type={codec}")).ask("send 0 500");
    }
    let lines =
        Replay::new(&kafka.bootstrap(), &source, 0..2000).run("--execute").expect(0, &["Delivered 2000 records"]);
    assert_eq!(printed(&lines), kafka.records(&source, 0, 0..2000));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn what_retention_has_taken_is_told_and_the_rest_delivered() {
    let kafka = &GUARDED.kafka;
    let ((source, group), target) = (kafka.overtaken_group(), kafka.topic_with(&["max.message.bytes=3000"]));
    let deliver = format!("--to-topic {target} --execute");
    Replay::new(&kafka.bootstrap(), &source, 100..400).run(&deliver).expect(1, &["nothing of the range is left"]);
    Replay::new(&kafka.bootstrap(), &source, 100..700).run(&deliver).expect(3, &["deleted 300 offsets (100 to 400)"]);
    assert_eq!(assert_copied(kafka, &source, 400..700, &target), 300);
    assert_eq!(kafka.committed(&group, &source, 0), Some(100));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_replay_that_does_not_fit_the_cluster_is_refused() {
    let kafka = &GUARDED.kafka;
    let (source, compacted) = (kafka.topic(1, 10), kafka.topic_with(&["cleanup.policy=compact"]));
    let (replay, id) = (Replay::new(&kafka.bootstrap(), &source, 0..10), kafka.admin(&format!("topic-id {source}")));
    replay.run(&format!("--cluster-id {} --topic-id {id}", kafka.admin("cluster-id"))).expect(0, &[]);
    replay.run("--cluster-id other --execute").expect(1, &["in cluster other"]);
    replay.run(&format!("--to-topic {} --execute", unique("absent"))).expect(1, &["--to-topic: there is no topic"]);
    replay.run(&format!("--to-topic {compacted} --execute")).expect(1, &["without a key", "Delivered 0 records"]);
    Replay::new(&kafka.bootstrap(), &source, 0..11).run("--execute").expect(1, &["ends at 10"]);

    kafka.admin(&format!("delete-topic {source}"));
    kafka.admin(&format!("create {source} 1"));
    replay.run(&format!("--topic-id {id} --execute")).expect(1, &["it was created again"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_missing_acl_is_named() {
    let (guarded, user) = (&*GUARDED, unique("user"));
    let (source, target, login) = (guarded.kafka.topic(1, 10), guarded.kafka.topic(1, 0), guarded.login_as(&user));
    let (replay, flags) =
        (Replay::new(&guarded.sasl, &source, 0..10), format!("--to-topic {target} --execute --command-config {login}"));
    let needs = [
        (Operation::Describe, &source, "Describe"),
        (Operation::Describe, &target, "Describe"),
        (Operation::Read, &source, "Read"),
        (Operation::Write, &target, "Write"),
    ];
    for (operation, topic, name) in needs {
        replay.run(&flags).expect(1, &[&format!("{name} on topic {topic}")]);
        guarded.allow(&user, operation, Resource::Topic, topic);
    }
    replay.run(&flags).expect(0, &["Delivered 10 records", "For how long is unknown", "DescribeConfigs"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_incident_is_replayed_from_a_killed_proxys_folder_or_log() {
    let kafka = &GUARDED.kafka;
    let (source, target, group) = (kafka.topic(1, 0), kafka.topic(1, 0), unique("group"));
    let mut writer = producer("producer", kafka, &source, &format!("compression.type=zstd transactional.id={source}"));
    for command in ["commit", "abort", "commit"].into_iter().flat_map(|end| ["begin", "send-varied 0 100", end]) {
        writer.ask(command);
    }
    eventually(|| ensure(kafka.end(&source, 0) == 303, || "the last marker is not written".into()));
    kafka.admin(&format!("set-committed {group} {source} 0 10"));
    kafka.admin(&format!("delete-records {source} 0 40"));

    let home = TempDir::new().unwrap();
    let folder = format!("--state-dir {}/history", home.path().display());
    let mut proxy = Offsetwatch::gateway(&kafka.bootstrap(), &folder);
    let _reader = consumer("java", &proxy.address, &source, &format!("group={group} reset=latest"));
    let incident = proxy.await_incident(json!({"group": group, "damage": {"skipped": {"from": 40, "to": 303}}}));
    let arguments = format!("replay --bootstrap {} --incident {}", kafka.bootstrap(), incident["id"].as_str().unwrap());
    let replay = Replay { arguments, state_home: home };
    let log = eventually(|| {
        let log = Saved::new(proxy.process.stdout().join("\n"));
        let is_written = |source: &str| replay.run(source).stderr.contains("(40 to 303)");
        ensure(is_written(&folder) && is_written(&format!("--from-log {log}")), || "it is not written yet".into())
            .map(|()| log)
    });
    proxy.process.kill();

    replay.run(&format!("{folder} --to-topic {target} --execute")).expect(0, &["10 to 40 were already deleted"]);
    assert_eq!(assert_copied(kafka, &source, 40..303, &target), 160);
    assert_eq!(printed(&replay.run(&format!("--from-log {log} --execute"))), kafka.records(&source, 0, 40..303));
    assert_eq!(kafka.admin(&format!("members {group}")), "1");

    let changed = |from: &str, to: &str| Saved::new(proxy.process.stdout().join("\n").replace(from, to));
    let (moved, harmless) = (changed(&kafka.admin("cluster-id"), "other"), changed(r#"{"from":40,"to":303}"#, "null"));
    replay.run(&format!("--from-log {moved} --execute")).expect(1, &["in cluster other"]);
    replay.run(&format!("--from-log {harmless} --execute")).expect(1, &["has no skipped range"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_incident_that_is_named_is_delivered_and_no_record_twice() {
    let kafka = &GUARDED.kafka;
    let ((first, group), (second, other_group), target) =
        (kafka.overtaken_group(), kafka.overtaken_group(), kafka.topic(1, 0));
    kafka.admin(&format!("set-committed {other_group} {first} 0 100"));
    let proxy = Offsetwatch::gateway(&kafka.bootstrap(), "");
    let losses = [(&first, &group), (&second, &group), (&first, &other_group)].map(|(topic, group)| {
        kafka.admin(&format!("set-committed {group} {topic} 0 100"));
        let mut reader = consumer("librdkafka", &proxy.address, topic, &format!("group={group} reset=latest"));
        let loss = proxy
            .await_incident(json!({"group": group, "topic": topic, "damage": {"skipped": {"from": 400, "to": 1000}}}));
        reader.close();
        format!("--incident {}", loss["id"].as_str().unwrap())
    });
    let arguments =
        format!("replay --bootstrap {} --url {} {} --execute", kafka.bootstrap(), proxy.admin, losses.join(" "));
    let replay = Replay { arguments, state_home: TempDir::new().unwrap() };
    replay.run("--resume-from 500").expect(2, &["--resume-from", "one range"]);
    for total in ["1200 records", "0 records"] {
        replay.run(&format!("--to-topic {target} --execute")).expect(0, &[&format!("In all, {total} from 2 ranges")]);
        let copies = kafka.records(&target, 0, 0..i64::MAX);
        let from = |topic| copies.iter().filter(|(_, copy)| copy.contains(&format!("topic={},", hex(topic)))).count();
        assert_eq!([from(&first), from(&second), copies.len()], [600, 600, 1200]);
    }
}

#[test]
fn a_senseless_range_or_target_is_named() {
    let replay = format!("replay --bootstrap {} --topic a --partition 0 --from 5", free_address());
    assert_refused(&format!("{replay} --to 5"), 2, &["--to must be above --from"]);
    assert_refused(&format!("{replay} --to 9 --to-topic a"), 2, &["--to-topic", "twice"]);
    assert_refused(&format!("{replay} --to 9 --resume-from 4"), 2, &["--resume-from 4"]);
    for repeated in ["--from 6", "--partition 1", "--topic b", "--to-topic b --to-topic c"] {
        Outcome::of(&format!("{replay} --to 9 {repeated}")).expect(2, &["cannot be used multiple times"]);
    }
}
