//! What release 50fca1e stored opens whole. `tests/fixtures/README.md` tells what happened in the recording.

use std::process::Command;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::history::StateDir;
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, command_with_fake_clock, has_fields};
use crate::support::outcome::Outcome;
use crate::support::scene::damage;
use crate::support::{free_address, unique};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const JOURNAL: &str = include_str!("../fixtures/format-1-journal/records.jsonl");
const ORDERS_ID: &str = "ES8tfKXaSa2w2TTKeVp12w";

const REWIND: &str = "e3d607ae2938";
const OVERTAKEN_AT_THE_SIDECAR: &str = "ce2cb51146b4";
const OVERTAKEN_AT_THE_HUB: &str = "51f5895fa58e";
const LOST_BETWEEN_PODS: &str = "cb98917c422d";

fn rewind() -> Value {
    json!({
        "kind": "commit_rewind", "cause": "went_back", "severity": "warning", "state": "resolved", "group": "billing",
        "offset": 300, "damage": damage(&[]),
    })
}

fn overtaken() -> Value {
    json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "state": "open",
        "group": "shipping", "topic": "parcels", "offset": 100,
        "damage": damage(&[("deleted", 100..400), ("skipped", 400..1000)]),
    })
}

fn lost_between_pods() -> Value {
    json!({
        "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "group": "billing",
        "offset": 600, "damage": damage(&[("skipped", 600..1000)]),
    })
}

fn with_id(id: &str, mut incident: Value) -> Value {
    incident["id"] = json!(id);
    incident
}

fn at_the_sidecar() -> [Value; 2] {
    [with_id(REWIND, rewind()), with_id(OVERTAKEN_AT_THE_SIDECAR, overtaken())]
}

fn at_the_hub() -> [Value; 3] {
    [
        with_id(REWIND, rewind()),
        with_id(OVERTAKEN_AT_THE_HUB, overtaken()),
        with_id(LOST_BETWEEN_PODS, lost_between_pods()),
    ]
}

fn folder(of: &str) -> StateDir {
    StateDir::copy_of(format!("{FIXTURES}/format-1-{of}"))
}

/// offsetwatch, started some minutes after the recording ended.
fn upgraded() -> Command {
    let mut command = command_with_fake_clock();
    command.env("TZ", "UTC").env("FAKETIME", "@2026-12-29 14:00:00");
    command
}

#[track_caller]
fn read(command: &str, source: &str) -> Outcome {
    let outcome = Outcome::of(&format!("{command} {source}")).expect(0, &[]);
    assert!(!outcome.stderr.contains("skipped"), "{}", outcome.stderr);
    outcome
}

/// `billing` is that group's last commit.
#[track_caller]
fn assert_latest_state(source: &str, incidents: &[Value], billing: i64) {
    for expected in incidents {
        let found = read(&format!("incidents {} --output json", expected["id"].as_str().unwrap()), source).json();
        assert!(has_fields(&found, expected), "{found:#}");
        assert!(!found["evidence"].as_array().unwrap().is_empty(), "{found:#}");
    }
    for (group, topic, offset) in
        [("billing", "orders", billing), ("audit", "orders", 700), ("shipping", "parcels", 1010)]
    {
        assert_eq!(read(&format!("export --group {group}"), source).stdout, format!("{group},{topic},0,{offset}"));
    }
}

#[track_caller]
fn assert_history(source: &str) {
    for (second, offset) in [(24, 200), (26, 500), (29, 300), (35, 600)] {
        let plan = read(&format!("export --group billing --at 2026-12-29T13:57:{second}Z"), source).stdout;
        assert_eq!(plan, format!("billing,orders,0,{offset}"), "at second {second}");
    }
    assert_eq!(read(&format!("export --before-incident {REWIND}"), source).stdout, "billing,orders,0,500");
}

#[track_caller]
fn assert_positions(watcher: &Offsetwatch, billing: i64) {
    for (group, offset) in [("billing", billing), ("audit", 700), ("shipping", 1010)] {
        watcher.await_position(json!({"group": group, "committed_offset": offset, "assigned": false}));
    }
    assert_eq!(watcher.list("positions").len(), 3);
}

/// The records as they were, each with the time at which it was written.
fn recorded_journal() -> Journal<'static> {
    let journal = Journal::dated_by_pods(&KAFKA, 1);
    KAFKA.set_on_topic(&journal.topic, "retention.ms=-1");
    KAFKA.set_on_topic(&journal.topic, &format!("message.timestamp.after.max.ms={}", i64::MAX));
    let mut broker = journal.connect();
    for line in JOURNAL.lines() {
        let at: Timestamp = serde_json::from_str::<Value>(line).unwrap()["at"].as_str().unwrap().parse().unwrap();
        journal.write(&mut broker, 0, at.as_millisecond(), vec![line.into()]);
    }
    journal
}

#[test]
fn commands_read_a_sidecars_folder() {
    let folder = folder("sidecar");
    let source = format!("--state-dir {folder}");
    assert_latest_state(&source, &at_the_sidecar(), 600);
    assert_history(&source);
}

#[test]
fn commands_read_a_hubs_folder() {
    let folder = folder("hub");
    let source = format!("--state-dir {folder}");
    assert_latest_state(&source, &at_the_hub(), 1010);
    assert_history(&source);
    let plan = read(&format!("export --before-incident {LOST_BETWEEN_PODS} --format json"), &source).json();
    let lost = json!({"topic_id": ORDERS_ID, "offset": 600, "metadata": "mmmm\0"});
    assert!(has_fields(&plan["offsets"][0], &lost), "{plan:#}");
}

#[test]
fn commands_read_a_dump_of_the_journal() {
    let source = format!("--from-log {FIXTURES}/format-1-journal/records.jsonl");
    assert_latest_state(&source, &at_the_sidecar(), 1010);
    assert_history(&source);
}

#[test]
#[ignore = "needs faketime: run scripts/test"]
fn a_sidecar_goes_on_with_its_folder() {
    let folder = folder("sidecar");
    let source = format!("--state-dir {folder}");
    let more = format!("{source} --instance billing-a --set probe.enabled=false");
    let mut sidecar = Offsetwatch::gateway_with(upgraded(), &free_address(), &more);
    assert_positions(&sidecar, 600);
    sidecar.await_position(json!({"group": "billing", "topic_id": ORDERS_ID, "committed_metadata": "mmmm\0"}));
    sidecar.assert_alarms(at_the_sidecar());
    assert_latest_state(&format!("--url http://{}", sidecar.admin), &at_the_sidecar(), 600);
    assert!(sidecar.blind_spots().iter().all(|spot| spot["reason"] != "state_dir"), "{:#}", sidecar.coverage());

    sidecar.stop();
    assert_latest_state(&source, &at_the_sidecar(), 600);
    assert_history(&source);
}

#[test]
#[ignore = "needs Kafka and faketime: run scripts/test"]
fn a_hub_goes_on_with_its_folder_and_its_journal_and_tells_nothing_twice() {
    let (folder, journal) = (folder("hub"), recorded_journal());
    let source = format!("--state-dir {folder}");
    let mut hub = Offsetwatch::hub_with(upgraded(), &format!("{} {source}", journal.arguments()));
    hub.await_journal("current");
    assert_positions(&hub, 1010);
    hub.assert_alarms(at_the_hub());
    assert_latest_state(&format!("--url http://{}", hub.admin), &at_the_hub(), 1010);
    assert_eq!(hub.blind_spots(), [] as [Value; 0]);

    hub.stop();
    assert_latest_state(&source, &at_the_hub(), 1010);
    assert_history(&source);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_follows_old_and_new_sidecars_at_once_and_finds_a_loss_between_them() {
    // The recording's `orders` becomes a topic of this broker, and `audit` a group of its own.
    let (journal, topic, group) = (Journal::new(&KAFKA), KAFKA.topic(1, 1000), unique("audit"));
    let records = JOURNAL.replace(ORDERS_ID, &KAFKA.admin(&format!("topic-id {topic}")));
    let records = records.replace("orders", &topic).replace("audit", &group);
    let (of_a, of_b): (Vec<_>, _) = records.lines().partition(|line| line.contains(r#""instance":"billing-a""#));
    let publish = |lines: Vec<&str>| {
        let now = Timestamp::now().as_millisecond();
        journal.write(&mut journal.connect(), 0, now, lines.into_iter().map(Into::into).collect());
    };
    publish(of_a);
    let (hub, new) = (journal.hub(""), journal.sidecar("audit-new", ""));
    hub.await_position(json!({"group": group, "committed_offset": 700}));
    let mut reader = consumer("librdkafka", &new.address, &topic, &format!("group={group} reset=latest commit=auto"));
    new.await_position(json!({"group": group, "fetch_offset": 1000}));
    publish(of_b);
    KAFKA.produce(&topic, 0, 1);
    reader.await_record(0, 1000);
    assert_eq!(reader.records(0), [1000]);

    let lost_in_the_upgrade = json!({
        "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "group": group,
        "offset": 700, "damage": damage(&[("skipped", 700..1000)]),
    });
    hub.assert_alarms([rewind(), overtaken(), lost_between_pods(), lost_in_the_upgrade]);
    hub.await_position(json!({"group": group, "committed_offset": 1001, "instance": "audit-new"}));
    hub.await_position(json!({"group": "billing", "committed_offset": 1010, "instance": "billing-b"}));
    for (instance, state) in [("billing-a", "stopped"), ("billing-b", "stopped"), ("audit-new", "running")] {
        hub.await_instance(instance, state);
    }
    assert_eq!(hub.blind_spots(), [] as [Value; 0]);
}
