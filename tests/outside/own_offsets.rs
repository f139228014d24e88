//! Readers that keep their own offsets, whether or not they also commit.

use serde_json::{Value, json};

use crate::for_clients;
use crate::out_of_range::{really_missing, reported_missing};
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{IMPATIENT, Offsetwatch};
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::scene::{Scene, assert_mentions, damage};
use crate::support::unique;

/// It starts at `from`, and has been sent all up to `to`.
fn read(proxy: &Offsetwatch, client: &str, topic: &str, settings: &str, (from, to): (i64, i64)) -> Process {
    let mut reader = consumer(client, &proxy.address, topic, &format!("assign=0 start={from} {settings}"));
    reader.await_record(0, to - 1);
    proxy.await_position(json!({"topic": topic, "fetch_offset": to, "assigned": true}));
    reader
}

fn stop(proxy: &Offsetwatch, topic: &str, reader: &mut Process) {
    reader.close();
    proxy.await_position(json!({"topic": topic, "assigned": false}));
}

/// `offsetwatch replay` without its `--bootstrap`, which is the proxy's broker.
pub fn replayed_offsets(source: &Offsetwatch, choice: &str) -> Vec<i64> {
    let outcome =
        Outcome::of(&format!("replay {choice} --url {} --bootstrap {} --execute", source.admin, KAFKA.bootstrap()));
    let lines = outcome.expect(0, &[]).stdout;
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["offset"].as_i64().unwrap()).collect()
}

#[track_caller]
pub fn assert_offers_no_reset(incident: &Value) {
    assert!(!incident["advice"].as_str().unwrap().contains("--reset-offsets"), "{incident:#}");
    assert!(!incident["remedies"].to_string().contains("restore"), "{incident:#}");
}

for_clients!(a_reader_that_never_commits_has_a_lag_an_audit_and_a_loss: java = "java", librdkafka = "librdkafka",);
fn a_reader_that_never_commits_has_a_lag_an_audit_and_a_loss(client: &str) {
    let (topic, id) = (KAFKA.topic(1, 100), unique("exporter"));
    let (proxy, settings) = (Offsetwatch::gateway(&KAFKA.bootstrap(), IMPATIENT), format!("client={id}"));
    let mut first = read(&proxy, client, &topic, &settings, (0, 100));
    proxy.await_metric("retention_margin", &[("client_id", &id)], Some(100.0));
    proxy.await_metric("lag", &[("client_id", &id)], Some(0.0));
    stop(&proxy, &topic, &mut first);
    KAFKA.produce(&topic, 0, 100);
    proxy.await_position(json!({"client_id": id, "group": null, "read_offset": 100, "lag": 100}));

    // It had stored 80, which is no loss.
    let mut second = read(&proxy, client, &topic, &settings, (80, 200));
    stop(&proxy, &topic, &mut second);
    let audit = format!("audit --group {id} --url {} --output json", proxy.admin);
    let ranges = Outcome::of(&audit).expect(0, &[]).json()["partitions"][0]["ranges"].clone();
    assert_eq!(ranges, json!([{"from": 0, "to": 200, "status": "consumed"}]));
    assert_eq!(proxy.list("incidents"), [] as [Value; 0]);

    KAFKA.produce(&topic, 0, 300);
    let third = read(&proxy, client, &topic, &settings, (450, 500));
    let loss = proxy.await_incident(json!({
        "kind": "position_jump", "cause": "restarted_ahead", "severity": "warning", "client_id": id,
        "damage": damage(&[("skipped", 200..450)]),
    }));
    let missing = really_missing(0, &[first.records(0), second.records(0), third.records(0)].concat());
    assert_eq!(replayed_offsets(&proxy, &format!("--incident {}", loss["id"].as_str().unwrap())), missing);
    assert_eq!(Outcome::of(&audit).expect(3, &[]).json()["totals"]["skipped"], 250);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn two_readers_with_a_librarys_default_id_are_not_taken_for_one() {
    let (topic, proxy) = (KAFKA.topic(1, 100), Offsetwatch::gateway(&KAFKA.bootstrap(), ""));
    stop(&proxy, &topic, &mut read(&proxy, "librdkafka", &topic, "", (0, 100)));
    KAFKA.produce(&topic, 0, 400);
    let _other = read(&proxy, "librdkafka", &topic, "", (450, 500));
    proxy.assert_only_alarms(&[]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_hub_follows_a_reader_whose_id_changes_from_pod_to_pod() {
    let (journal, topic, name) = (Journal::new(&KAFKA), KAFKA.topic(1, 10_000), unique("spark"));
    let rule = format!(r#"--set groups=[{{name="{name}",client_id="{name}-*"}}] --set checkpoint.interval=1s"#);
    let hub =
        journal.hub(&format!("--bootstrap {} --set probe.interval=1s --set hub.poll_groups={name}", KAFKA.bootstrap()));
    let mut pod = journal.sidecar("pod-1", &rule);
    let mut first = read(&pod, "librdkafka", &topic, &format!("client={name}-a81f"), (0, 10_000));
    stop(&pod, &topic, &mut first);
    pod.stop();
    KAFKA.produce(&topic, 0, 10_000);
    hub.await_position(json!({"group": name, "read_offset": 10_000, "lag": 10_000, "assigned": false}));
    for start in [3_000, 6_000, 9_000] {
        KAFKA.admin(&format!("delete-records {topic} 0 {start}"));
        hub.await_position(json!({"group": name, "log_start_offset": start}));
    }
    let risk =
        hub.await_incident(json!({"group": name, "kind": "retention_risk", "severity": "warning", "offset": 10_000}));

    let pod = journal.sidecar("pod-2", &rule);
    let second = read(&pod, "librdkafka", &topic, &format!("client={name}-07c2"), (19_900, 20_000));
    let loss = hub.await_incident(json!({"group": name, "cause": "restarted_ahead", "severity": "warning"}));
    assert_eq!(reported_missing(&loss), really_missing(0, &[first.records(0), second.records(0)].concat()));
    assert_offers_no_reset(&loss);
    hub.await_incident(json!({"id": risk["id"], "state": "resolved"}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_reader_that_commits_its_checkpoints_is_one_position_at_the_hub_and_one_loss() {
    let (journal, topic, group) = (Journal::new(&KAFKA), KAFKA.topic(1, 100), unique("job"));
    let (hub, settings) = (journal.hub(""), format!("group={group} client={group}-0"));
    let mut got = Vec::new();
    for (name, from, to) in [("pod-1", 0, 100), ("pod-2", 450, 500)] {
        KAFKA.produce(&topic, 0, if from == 0 { 0 } else { 400 });
        let mut pod = journal.sidecar(name, "");
        let mut reader = read(&pod, "java", &topic, &settings, (from, to));
        hub.await_position(json!({"group": null, "client_id": format!("{group}-0"), "instance": name}));
        reader.ask(&format!("commit 0 {}", to - 10));
        hub.await_position(json!({"group": group, "instance": name}));
        stop(&pod, &topic, &mut reader);
        pod.stop();
        got.extend(reader.records(0));
    }
    let loss = hub.await_incident(json!({"group": group, "cause": "restarted_ahead", "severity": "warning"}));
    assert_eq!(reported_missing(&loss), really_missing(0, &got));
    assert_mentions(&loss, "advice", "offsets 90 to 100");
    hub.assert_only_alarms(&[&loss]);
    assert_eq!(hub.list("positions").len(), 1);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_job_that_comes_back_after_it_has_run_elsewhere_has_skipped_nothing() {
    let scene = Scene::on(KAFKA.topic(1, 100), "");
    let settings = format!("group={0} client={0}-0", scene.group);
    let mut reader = read(&scene.proxy, "java", &scene.topic, &settings, (0, 100));
    scene.commit(&mut reader, 100);
    scene.close(&mut reader);
    scene.admin("produce TOPIC 0 400");
    scene.admin("set-committed GROUP TOPIC 0 450");

    let mut reader = read(&scene.proxy, "java", &scene.topic, &settings, (450, 500));
    scene.await_position(json!({"committed_offset": 450}));
    scene.commit(&mut reader, 500);
    scene.proxy.assert_only_alarms(&[]);
}
