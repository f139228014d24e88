//! Advice follows from the evidence, and names a setting only if that client has it.

use rustix::process::Signal;
use serde_json::json;

use super::{App, assert_says, commit_by_hand, proxy};
use crate::for_clients;
use crate::support::kafka::{Kafka, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::process::Process;
use crate::support::raw::commit;
use crate::support::scene::damage;
use crate::support::{ensure, eventually, unique};

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_member_that_is_frozen_past_its_session_was_expelled() {
    let (app, proxy) = (App::new(1, 297), proxy(""));
    app.admin("set-committed GROUP TOPIC 0 100");
    let client = "librdkafka heartbeat.interval.ms=200 session.timeout.ms=3000";
    let mut reader = app.reader(&proxy.address, client, "limit=197");
    reader.await_record(0, 296);
    for deliveries in 2..=4 {
        reader.signal(Signal::STOP);
        app.await_no_members();
        reader.signal(Signal::CONT);
        reader.try_ask("commit 0 297").unwrap_err();
        reader.ask("allow 197");
        eventually(|| ensure(reader.records(0).len() == 197 * deliveries, || "it has not read them again".into()));
    }
    assert_eq!(reader.records(0), Vec::from_iter(100..297).repeat(4));

    let [expelled] = proxy.assert_alarms([app.own(json!({
        "severity": "warning", "damage": {"replayed": {"from": 100, "to": 297}, "skipped": null, "deleted": null},
    }))]);
    assert!(expelled["kind"] == "replay_loop" || expelled["kind"] == "commit_failed", "{expelled:#}");
    assert_says(&expelled, "expelled", &["Nothing to do", "max.poll.records"]);
}

for_clients!(a_batch_that_ends_the_client_at_each_start_is_not_blamed_on_slow_polls:
    java = "java",
    librdkafka = "librdkafka",
);
fn a_batch_that_ends_the_client_at_each_start_is_not_blamed_on_slow_polls(client: &str) {
    let (app, proxy) = (App::new(1, 1000), proxy(""));
    app.admin("set-committed GROUP TOPIC 0 100");
    for _ in 0..3 {
        // The exception closes the consumer on its way out.
        let mut reader = app.reader(&proxy.address, client, "limit=1");
        reader.await_record(0, 100);
        app.stop(&mut reader);
    }

    let [looping] = proxy.assert_alarms([app.own(json!({
        "kind": "replay_loop", "severity": "warning", "offset": 100, "damage": damage(&[("replayed", 100..1000)]),
    }))]);
    assert_says(&looping, "record", &["max.poll"]);
    assert!(looping["advice"].as_str().unwrap().contains("offset 100"), "{looping:#}");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_purge_by_the_application_is_named_with_its_client() {
    let (app, proxy) = (App::new(1, 1000), proxy(""));
    app.consume(&proxy.address, "librdkafka", 0..100);
    Process::lab(&format!("admin {} client=janitor", proxy.address)).ask(&app.fill_in("delete-records TOPIC 0 400"));
    app.consume(&proxy.address, "librdkafka", 400..1000);

    let [loss] = proxy.assert_alarms([app.own(json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "offset": 100,
        "damage": damage(&[("deleted", 100..400)]),
    }))]);
    assert_says(&loss, "janitor", &["retention longer"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_commit_with_a_short_retention_time_of_its_own_has_expired() {
    let kafka = Kafka::single("4.4.0", &[], "offsets.retention.check.interval.ms=200");
    let (topic, group) = (kafka.topic(1, 600), unique("group"));
    // A reader that is no member does not wait for the coordinator to load.
    kafka.admin(&format!("members {group}"));
    let proxy = Offsetwatch::gateway(&kafka.bootstrap(), "");
    let start = |reset| {
        consumer("librdkafka", &proxy.address, &topic, &format!("group={group} client=app assign=0 reset={reset}"))
    };
    let mut first = start("earliest");
    first.await_record(0, 599);
    // As sarama and kafka-go send it, once they are given a retention time.
    commit_by_hand(&proxy, "app", 2, &commit(&group, &topic, 600).with_retention_time_ms(2000));
    first.close();
    kafka.produce(&topic, 0, 400);
    eventually(|| ensure(kafka.committed(&group, &topic, 0).is_none(), || "the offset has not expired".into()));
    let mut second = start("latest");
    proxy.await_position(json!({"fetch_offset": 1000}));
    kafka.produce(&topic, 0, 1);
    second.await_record(0, 1000);
    assert_eq!(second.records(0), [1000]);

    let [loss] = proxy.assert_alarms([json!({
        "kind": "offset_lost", "cause": "missing", "severity": "critical", "group": group, "offset": 600,
        "damage": damage(&[("skipped", 600..1000)]),
    })]);
    assert_says(&loss, "expir", &["not fit"]);
}
