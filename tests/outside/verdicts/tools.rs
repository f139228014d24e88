//! What an operator does to a stopped group: resets, rewinds, deletions, and the repairs that offsetwatch advises.

use serde_json::{Value, json};

use super::{App, PROBING, consumer_groups_tool, proxy};
use crate::for_clients;
use crate::restore::Plan;
use crate::support::alarms::SETTLED_AFTER;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::scene::damage;
use crate::support::throughout;

fn skipped_by_tool(app: &App, from: i64, to: i64) -> Value {
    app.own(json!({
        "kind": "commit_ahead", "cause": "reset_by_tool", "severity": "warning", "state": "open",
        "damage": damage(&[("skipped", from..to)]),
    }))
}

fn replayed_by_tool(app: &App, from: i64, to: i64) -> Value {
    app.own(json!({
        "kind": "commit_rewind", "cause": "reset_by_tool", "severity": "info",
        "damage": damage(&[("replayed", from..to)]),
    }))
}

for_clients!(a_direct_reset_to_latest_is_a_skip: java_kip_848 = "java protocol=consumer", librdkafka = "librdkafka",);
fn a_direct_reset_to_latest_is_a_skip(client: &str) {
    // All 500 are sent to the first reader, whose application takes 200.
    let (app, proxy) = (App::new(1, 500), proxy(""));
    app.consume(&proxy.address, client, 0..200);
    app.reset_offsets("--to-latest");
    app.admin("produce TOPIC 0 10");
    app.consume(&proxy.address, client, 500..510);

    proxy.assert_alarms([skipped_by_tool(&app, 200, 500)]);
    proxy.await_ranges(&app.group, &app.topic, &[(0, 200, "consumed"), (200, 500, "skipped"), (500, 510, "consumed")]);
}

for_clients!(a_direct_reset_between_two_pods_is_a_skip:
    classic = "librdkafka protocol=classic",
    kip_848 = "librdkafka protocol=consumer",
);
fn a_direct_reset_between_two_pods_is_a_skip(client: &str) {
    let app = App::new(1, 200);
    let (journal, hub) = app.fleet();
    let mut pod_a = journal.sidecar("a", "");
    app.consume(&pod_a.address, client, 0..200);
    pod_a.stop();
    app.admin("produce TOPIC 0 310");
    app.admin("set-committed GROUP TOPIC 0 500");
    let pod_b = journal.sidecar("b", "");
    app.consume(&pod_b.address, client, 500..510);

    hub.assert_alarms([skipped_by_tool(&app, 200, 500)]);
    hub.await_ranges(&app.group, &app.topic, &[(0, 200, "consumed"), (200, 500, "skipped"), (500, 510, "consumed")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_member_that_went_around_the_proxy_is_unwatched_and_no_reset() {
    let (app, proxy) = (App::new(1, 510), proxy(""));
    app.consume(&proxy.address, "librdkafka", 0..200);
    app.consume(&KAFKA.bootstrap(), "librdkafka", 200..500);
    app.consume(&proxy.address, "librdkafka", 500..510);

    proxy.assert_alarms([]);
    let ranges = [(0, 200, "consumed"), (200, 500, "unwatched"), (500, 510, "consumed")];
    proxy.await_ranges(&app.group, &app.topic, &ranges);
}

/// `watcher` has been shown a commit of 100 on the empty log.
fn grow_the_log_and_start(app: &App, proxy: &Offsetwatch, watcher: &Offsetwatch) {
    watcher.await_position(app.own(json!({"committed_offset": 100, "high_watermark": 0})));
    app.admin("produce TOPIC 0 300");
    app.consume(&proxy.address, "librdkafka", 100..300);
    watcher.assert_alarms([app.own(json!({
        "kind": "commit_ahead", "cause": "beyond_log_end", "severity": "warning", "state": "open",
        "damage": damage(&[("skipped", 0..100)]),
    }))]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_tool_that_commits_beyond_an_empty_log_skips_what_is_written_there() {
    let (app, proxy) = (App::new(1, 0), proxy(PROBING));
    let mut tool = Process::lab(&format!("admin {} client=tool", proxy.address));
    tool.ask(&app.fill_in("set-committed GROUP TOPIC 0 100"));
    assert_eq!(tool.ask(&app.fill_in("bounds TOPIC 0")), "0 0");
    tool.close();
    grow_the_log_and_start(&app, &proxy, &proxy);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_direct_commit_beyond_an_empty_log_is_found_by_the_hub() {
    let app = App::new(1, 0);
    let (journal, hub) = app.fleet();
    app.admin("set-committed GROUP TOPIC 0 100");
    grow_the_log_and_start(&app, &journal.sidecar("a", ""), &hub);
}

for_clients!(a_direct_rewind_is_a_note_with_the_replayed_range: java = "java", librdkafka = "librdkafka",);
fn a_direct_rewind_is_a_note_with_the_replayed_range(client: &str) {
    // It goes back to an offset that the group once committed, as a real regression would.
    let (app, proxy) = (App::new(1, 1000), proxy(PROBING));
    app.consume(&proxy.address, client, 0..300);
    app.consume(&proxy.address, client, 300..1000);
    app.reset_offsets("--to-offset 300");
    app.consume(&proxy.address, client, 300..1000);

    proxy.assert_alarms([]);
    proxy.await_incident(replayed_by_tool(&app, 300, 1000));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_direct_rewind_between_two_pods_is_a_note() {
    let app = App::new(1, 1000);
    let (journal, hub) = app.fleet();
    let mut pod_a = journal.sidecar("a", "");
    app.consume(&pod_a.address, "librdkafka", 0..1000);
    pod_a.stop();
    hub.await_position(app.own(json!({"committed_offset": 1000})));
    app.admin("set-committed GROUP TOPIC 0 250");
    hub.await_position(app.own(json!({"committed_offset": 250})));
    let pod_b = journal.sidecar("b", "");
    app.consume(&pod_b.address, "librdkafka", 250..1000);

    hub.assert_alarms([]);
    hub.await_incident(replayed_by_tool(&app, 250, 1000));
    assert_eq!(pod_b.alarms_so_far(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_deleted_group_is_not_critical_until_a_reader_is_hurt() {
    let (app, proxy) = (App::new(1, 1000), proxy(PROBING));
    app.consume(&proxy.address, "librdkafka", 0..600);
    app.admin("delete-group GROUP");
    throughout(SETTLED_AFTER, || {
        let printed = proxy.printed_incidents();
        assert!(printed.iter().all(|incident| incident["severity"] != "critical"), "{:#}", Value::from(printed));
    });

    let _reader = app.resume_at_the_end(&proxy, 1000);
    proxy.assert_alarms([app.own(json!({
        "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "offset": 600,
        "damage": damage(&[("skipped", 600..1000)]),
    }))]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_advised_reset_raises_no_new_alarm() {
    let (app, proxy) = (App::new(1, 1000), proxy(PROBING));
    app.admin("set-committed GROUP TOPIC 0 100");
    app.admin("delete-records TOPIC 0 400");
    app.stop(&mut app.resume_at_the_end(&proxy, 1000));
    let damage = damage(&[("deleted", 100..400), ("skipped", 400..1000)]);
    let loss = proxy.await_incident(app.own(json!({"kind": "offset_out_of_range", "damage": damage})));

    let commands = loss["advice"].as_str().unwrap().split('`');
    let mut advised = commands.filter_map(|command| command.strip_prefix("kafka-consumer-groups.sh "));
    consumer_groups_tool(advised.find(|arguments| arguments.contains("--reset-offsets")).expect("no reset is advised"));
    // Here the probe sees the repair before a reader does. After `restore`, below, a reader is first.
    proxy.await_position(app.own(json!({"committed_offset": 400})));
    app.consume(&proxy.address, "librdkafka", 400..1001);

    proxy.assert_alarms([json!({"id": loss["id"]})]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_restore_raises_no_new_alarm() {
    let (app, proxy) = (App::new(1, 1000), proxy(""));
    app.consume(&proxy.address, "librdkafka", 0..600);
    app.admin("delete-group GROUP");
    app.stop(&mut app.resume_at_the_end(&proxy, 1000));
    let loss =
        proxy.await_incident(app.own(json!({"kind": "offset_lost", "damage": damage(&[("skipped", 600..1000)])})));

    let id = loss["id"].as_str().unwrap();
    let export = Outcome::of(&format!("export --before-incident {id} --format json --url http://{}", proxy.admin));
    let plan = Plan::new(export.expect(0, &[]).stdout);
    Outcome::of(&plan.command(&KAFKA.bootstrap(), "--execute")).expect(0, &[]);
    app.consume(&proxy.address, "librdkafka", 600..1001);

    proxy.assert_alarms([json!({"id": id})]);
}
