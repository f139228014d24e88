//! Losses that are easily missed, or told too small.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{App, PROBING, assert_says, proxy, with_proxy_on_a_clock};
use crate::for_clients;
use crate::support::alarms::ever_above_info;
use crate::support::journal::Journal;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::has_fields;
use crate::support::outcome::Outcome;
use crate::support::scene::damage;
use crate::support::throughout;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn two_pods_that_reset_one_after_the_other_are_one_loss_in_either_order() {
    let (app, journal) = (App::new(1, 500), Journal::dated_by_pods(&KAFKA, 1));
    KAFKA.set_on_topic(&journal.topic, "message.timestamp.type=LogAppendTime");
    app.admin("set-committed GROUP TOPIC 0 100");
    app.admin("delete-records TOPIC 0 300");
    let hub = journal.hub(&app.polled());
    let mut pod_a = journal.sidecar("a", "");
    let mut first = app.reader(&pod_a.address, "librdkafka", "reset=latest commit=auto");
    pod_a.await_position(json!({"fetch_offset": 500}));
    app.stop(&mut first);
    pod_a.stop();
    assert_eq!((first.records(0), app.admin("committed GROUP TOPIC 0")), (vec![], "100".into()));
    let records_of_a = journal.records().len();
    app.admin("produce TOPIC 0 400");
    let mut pod_b = journal.sidecar("b", "");
    app.stop(&mut app.resume_at_the_end(&pod_b, 900));
    pod_b.stop();

    let (swapped, mut records) = (Journal::new(&KAFKA), journal.records());
    records.rotate_left(records_of_a);
    let values = records.iter().map(|(_, record)| record.to_string().into_bytes()).collect();
    swapped.write(&mut swapped.connect(), 0, jiff::Timestamp::now().as_millisecond(), values);

    let expected = app.own(json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "state": "open",
        "offset": 100, "damage": damage(&[("deleted", 100..300), ("skipped", 300..900)]),
    }));
    let [loss] = hub.assert_alarms([expected.clone()]);
    swapped.hub("").assert_alarms([expected]);
    let (id, bootstrap) = (loss["id"].as_str().unwrap(), KAFKA.bootstrap());
    let replay = format!("replay --incident {id} --url http://{} --bootstrap {bootstrap} --execute", hub.admin);
    let printed = Outcome::of(&replay).expect(0, &[]).stdout;
    let offsets = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["offset"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(offsets), Vec::from_iter(300..900));
}

#[test]
#[ignore = "needs Kafka and faketime: run scripts/test"]
fn offsets_that_expire_after_a_week_are_still_remembered() {
    let app = App::new(1, 500);
    with_proxy_on_a_clock(PROBING, |proxy, clock| {
        app.consume(&proxy.address, "librdkafka", 0..500);
        proxy.await_position(app.own(json!({"committed_offset": 500, "assigned": false})));
        app.admin("produce TOPIC 0 700");
        for hours in [48, 7 * 24 + 1] {
            clock.set_hours_ahead(hours);
            throughout(Duration::from_secs(2), || assert_eq!(proxy.alarms(), [] as [Value; 0]));
        }
        // The broker's clock is real. On the wire, a deleted group is the same as an expired one.
        app.admin("delete-group GROUP");
        let _reader = app.resume_at_the_end(proxy, 1200);

        let [loss] = proxy.assert_alarms([app.own(json!({
            "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "offset": 500,
            "damage": damage(&[("skipped", 500..1200)]),
        }))]);
        assert_says(&loss, "expir", &["not fit"]);
    });
}

for_clients!(a_member_at_latest_with_nothing_to_commit_skips_what_comes_while_it_is_down:
    java_kip_848 = "java protocol=consumer",
    librdkafka = "librdkafka",
);
fn a_member_at_latest_with_nothing_to_commit_skips_what_comes_while_it_is_down(client: &str) {
    let (app, proxy) = (App::new(1, 700), proxy(""));
    let mut first = app.reader(&proxy.address, client, "reset=latest commit=auto");
    proxy.await_position(app.own(json!({"fetch_offset": 700})));
    app.stop(&mut first);
    app.admin("produce TOPIC 0 100");
    let mut second = app.reader(&proxy.address, client, "reset=latest commit=auto");
    proxy.await_position(app.own(json!({"fetch_offset": 800})));
    app.admin("produce TOPIC 0 1");
    second.await_record(0, 800);
    assert_eq!([first.records(0), second.records(0)].concat(), [800]);

    proxy.assert_alarms([app.own(json!({
        "kind": "started_without_offset", "cause": "never_committed", "severity": "warning", "state": "open",
        "damage": damage(&[("skipped", 700..800)]),
    }))]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_probe_tells_a_stopped_group_what_was_deleted_before_it_starts() {
    let (app, proxy) = (App::new(1, 1000), proxy(PROBING));
    app.consume(&proxy.address, "librdkafka", 0..100);
    app.admin("delete-records TOPIC 0 400");
    proxy.await_position(app.own(json!({"committed_offset": 100, "log_start_offset": 400})));

    let mut expected = app.own(json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "severity": "critical", "state": "open",
        "offset": 100, "damage": damage(&[("deleted", 100..400)]),
    }));
    let [loss] = proxy.assert_alarms([expected.clone()]);

    let _reader = app.resume_at_the_end(&proxy, 1000);
    expected["id"] = loss["id"].clone();
    expected["damage"] = damage(&[("deleted", 100..400), ("skipped", 400..1000)]);
    proxy.assert_alarms([expected]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_commit_that_goes_back_just_before_sigterm_is_still_told() {
    let (app, mut proxy) = (App::new(1, 1000), proxy("--set proxy.drain_timeout=0s"));
    let mut reader = app.reader(&proxy.address, "librdkafka", "");
    reader.await_record(0, 999);
    reader.ask("commit 0 900");
    reader.ask("commit 0 300");
    proxy.process.signal(Signal::TERM);
    assert_eq!(proxy.process.await_exit().code(), Some(0));

    let expected = app.own(json!({
        "kind": "commit_rewind", "cause": "went_back", "severity": "warning", "offset": 300,
        "damage": damage(&[("at_risk", 300..900)]),
    }));
    let told = ever_above_info(proxy.printed_incidents());
    assert!(matches!(&told[..], [only] if has_fields(only, &expected)), "it told {:#}", Value::from(told));
}
