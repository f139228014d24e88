//! Ordinary habits of clients and deployments, which page nobody, and one loss that must page only once.

use std::time::Duration;

use serde_json::{Value, json};

use super::{App, PROBING, SHORT_SESSION, proxy, repeating};
use crate::for_clients;
use crate::support::history::StateDir;
use crate::support::kafka::KAFKA;
use crate::support::process::Process;
use crate::support::scene::{damage, really_repeated};
use crate::support::{ensure, eventually, throughout};

const PARTITIONS: i32 = 6;

fn await_count(reader: &Process, count: usize) {
    let received = || (0..PARTITIONS).map(|partition| reader.records(partition).len()).sum::<usize>();
    eventually(|| ensure(received() >= count, || format!("the reader has {} of {count} records", received())));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_that_were_only_prefetched_are_no_replay_loop() {
    let (app, proxy) = (App::new(PARTITIONS, 1000), proxy(""));
    (0..PARTITIONS).for_each(|partition| _ = app.admin(&format!("set-committed GROUP TOPIC {partition} 0")));
    let lives = [(); 4].map(|()| {
        let mut reader = app.reader(&proxy.address, "librdkafka", "limit=100 commit=auto");
        await_count(&reader, 100);
        for partition in 0..PARTITIONS {
            proxy.await_position(json!({"partition": partition, "assigned": true, "fetch_offset": 1000}));
        }
        app.stop(&mut reader);
        reader
    });
    let received = Vec::from_iter(
        (0..PARTITIONS).map(|partition| Vec::from_iter(lives.iter().flat_map(|life| life.records(partition)))),
    );
    assert!(received.iter().all(|offsets| really_repeated(offsets).is_empty()));
    assert!(received.iter().any(Vec::is_empty), "every partition was reached");

    proxy.assert_alarms([]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn partitions_that_wait_their_turn_in_a_burst_are_not_stalled() {
    let thresholds = format!("--set detect.commit_stalled_after=4s --set detect.abandoned_after=4s {PROBING}");
    let (app, proxy) = (App::new(PARTITIONS, 1), proxy(&thresholds));
    let mut reader = app.reader(&proxy.address, "librdkafka", &format!("limit={PARTITIONS} commit=auto"));
    (0..PARTITIONS).for_each(|partition| _ = proxy.await_position(json!({"partition": partition, "lag": 0})));

    repeating(
        || drop(reader.ask("allow 2")),
        || {
            (0..PARTITIONS).for_each(|partition| KAFKA.produce(&app.topic, partition, 2000));
            throughout(Duration::from_secs(3), || assert_eq!(proxy.alarms(), [] as [Value; 0]));
            proxy.assert_alarms([]);
        },
    );
    assert!((0..PARTITIONS).any(|partition| reader.records(partition) == [0]), "every partition was reached");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_quiet_partition_of_a_new_group_at_latest_is_owed_nothing_after_a_restart() {
    let app = App::new(2, 500);
    let (journal, hub) = app.fleet();
    let mut printed = Vec::new();
    for (name, next) in [("a", 500), ("b", 501)] {
        let mut pod = journal.sidecar(name, "");
        let mut reader = app.reader(&pod.address, "librdkafka", "reset=latest commit=auto");
        pod.await_position(json!({"partition": 0, "fetch_offset": next}));
        pod.await_position(json!({"partition": 1, "fetch_offset": 500}));
        app.admin("produce TOPIC 0 1");
        app.await_committed(next + 1);
        app.stop(&mut reader);
        assert_eq!((reader.records(0), app.admin("committed GROUP TOPIC 1")), (vec![next], "none".into()));
        pod.stop();
        printed.extend(pod.printed_incidents());
    }

    hub.assert_alarms([]);
    assert!(printed.iter().all(|incident| incident["severity"] == "info"), "{:#}", Value::from(printed));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_topic_that_a_running_group_has_dropped_is_neither_a_loss_nor_lag() {
    let old = App::new(1, 1000);
    let new = App { topic: KAFKA.topic(1, 10), group: old.group.clone() };
    let (journal, hub) = old.fleet();
    let mut pod_a = journal.sidecar("a", "");
    old.consume(&pod_a.address, "librdkafka", 0..100);
    pod_a.stop();
    let pod_b = journal.sidecar("b", "");
    let _reader = new.reader(&pod_b.address, "librdkafka", "commit=auto");
    hub.await_position(new.own(json!({"committed_offset": 10, "assigned": true})));
    old.admin("delete-records TOPIC 0 400");

    hub.assert_alarms([]);
    assert_eq!(hub.metric("lag", &[("consumergroup", &new.group)]), Some(0.0));
    hub.await_position(old.own(json!({"committed_offset": 100, "assigned": false})));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_seek_back_just_before_the_proxy_is_killed_is_no_lost_offset() {
    let (app, state) = (App::new(1, 1000), StateDir::new());
    let mut proxy = proxy(&format!("--state-dir {state}"));
    app.consume(&proxy.address, "librdkafka", 0..900);
    state.await_written(app.own(json!({"committed_offset": 900})));
    let mut reader = app.reader(&proxy.address, SHORT_SESSION, "limit=100 commit=auto");
    app.await_committed(1000);
    reader.ask("seek 0 300");
    reader.ask("allow 100");
    proxy.await_position(app.own(json!({"committed_offset": 400})));
    proxy.process.kill();
    reader.kill();
    let before = proxy.printed_incidents();
    proxy.kill_and_restart();
    app.await_no_members();
    app.consume(&proxy.address, "librdkafka", 400..1000);

    proxy.assert_alarms([]);
    assert!(before.iter().all(|incident| incident["severity"] == "info"), "{:#}", Value::from(before));
}

for_clients!(a_reader_that_restores_into_a_loss_before_its_group_is_known_pages_once:
    with_its_commit_at_the_checkpoint = (600, false),
    with_its_commit_behind = (500, false),
    after_the_hub_has_had_its_say = (600, true),
);
/// As Flink does: it assigns itself the partition, seeks to its checkpoint, and names its group only in commits.
fn a_reader_that_restores_into_a_loss_before_its_group_is_known_pages_once((committed, commits_late): (i64, bool)) {
    let app = App::new(1, 600);
    let (journal, hub) = app.fleet();
    let mut pod_a = journal.sidecar("a", "");
    let mut first = app.reader(&pod_a.address, "java", "assign=0 start=0 client=job-0");
    first.await_record(0, 599);
    first.ask(&format!("commit 0 {committed}"));
    first.close();
    pod_a.stop();
    app.admin("produce TOPIC 0 400");
    app.admin("delete-records TOPIC 0 800");
    hub.await_position(app.own(json!({"committed_offset": committed, "log_start_offset": 800})));

    let mut pod_b = journal.sidecar("b", "");
    let mut second = app.reader(&pod_b.address, "java", "assign=0 start=600 client=job-0");
    second.await_record(0, 999);
    assert_eq!(second.records(0), Vec::from_iter(800..1000));
    pod_b.await_incident(json!({"kind": "offset_out_of_range", "group": null}));
    if commits_late {
        hub.await_incident(app.own(json!({"kind": "offset_out_of_range"})));
        hub.await_position(json!({"group": null, "topic": app.topic, "delivered_offset": 1000}));
    }
    second.ask("commit 0 1000");
    second.close();
    pod_b.stop();

    hub.assert_alarms([app.own(json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "state": "open",
        "damage": damage(&[("deleted", 600..800)]),
    }))]);
}

/// Spring's default error handler commits up to the record that failed, and seeks back to it for nine more tries.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn retries_of_the_last_record_as_by_a_spring_listener_are_not_even_a_note() {
    let (app, proxy) = (App::new(1, 1000), proxy(""));
    app.admin("set-committed GROUP TOPIC 0 0");
    let mut reader = app.reader(&proxy.address, "java", "");
    reader.await_record(0, 999);
    reader.ask("commit 0 999");
    for tries in 2..=10 {
        // The listener's time to fail.
        std::thread::sleep(Duration::from_millis(700));
        reader.ask("seek 0 999");
        await_count(&reader, 999 + tries);
    }
    reader.ask("commit 0 1000");
    app.stop(&mut reader);

    proxy.assert_alarms([]);
    assert_eq!(proxy.printed_incidents(), [] as [Value; 0]);
}
