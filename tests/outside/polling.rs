//! A hub with no proxy at all.

use serde_json::{Value, json};

use crate::support::guarded::GUARDED;
use crate::support::history::StateDir;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::Outcome;
use crate::support::scene::{assert_mentions, damage};
use crate::support::{free_address, unique};

/// Tests share the broker, so each hub polls only the groups that begin with `prefix`.
fn hub(prefix: &str, more: &str) -> Offsetwatch {
    Offsetwatch::hub(&format!(
        "--bootstrap {} --set probe.interval=200ms --set hub.poll_groups={prefix}.* {more}",
        KAFKA.bootstrap()
    ))
}

fn group_at(prefix: &str, name: &str, topic: &str, offset: i64) -> String {
    KAFKA.admin(&format!("set-committed {prefix}.{name} {topic} 0 {offset}"));
    format!("{prefix}.{name}")
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_stopped_group_is_warned_and_then_told_what_was_deleted() {
    let (prefix, topic) = (unique("team"), KAFKA.topic(1, 2000));
    let (group, ignored) = (group_at(&prefix, "billing", &topic, 1000), group_at(&prefix, "scratch", &topic, 1000));
    let mut hub = hub(&prefix, "--set hub.ignore_groups=*.scr?tch --set detect.loss_open_for=1s");
    hub.await_position(json!({"group": group, "committed_offset": 1000, "lag": 1000, "assigned": false}));
    for start in [300, 600, 900] {
        KAFKA.admin(&format!("delete-records {topic} 0 {start}"));
        hub.await_position(json!({"log_start_offset": start}));
    }
    let warning = hub.await_incident(
        json!({"kind": "retention_risk", "group": group, "severity": "warning", "found_by": "polling"}),
    );

    KAFKA.admin(&format!("delete-records {topic} 0 1200"));
    let mut expected = json!({
        "kind": "offset_out_of_range", "cause": "below_log_start", "group": group, "severity": "critical", "state": "open",
        "found_by": "polling", "offset": 1000, "error": null, "damage": damage(&[("deleted", 1000..1200)]),
    });
    let loss = hub.await_incident(expected.clone());
    assert_mentions(&loss, "advice", "polling");
    hub.await_incident(json!({"id": warning["id"], "state": "resolved"}));
    let note = hub.await_incident(json!({"kind": "offset_out_of_range", "group": ignored, "severity": "info"}));
    assert_mentions(&note, "advice", "hub.ignore_groups");
    hub.assert_only_alarms(&[&warning, &loss]);

    hub.kill_and_restart();
    expected["id"] = loss["id"].clone();
    hub.await_incident(expected.clone());
    group_at(&prefix, "billing", &topic, 2000);
    expected["state"] = json!("resolved");
    hub.await_incident(expected);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_state_folder_is_a_backup_that_finds_what_was_lost_while_the_hub_was_down() {
    let (prefix, topic, state) = (unique("team"), KAFKA.topic(1, 1000), StateDir::new());
    let (group, rewound) = (group_at(&prefix, "billing", &topic, 600), group_at(&prefix, "audit", &topic, 900));
    let mut first = hub(&prefix, &format!("--state-dir {state}"));
    first.await_position(json!({"group": group, "committed_offset": 600}));
    first.await_position(json!({"group": rewound, "committed_offset": 900}));
    first.stop();
    KAFKA.admin(&format!("delete-group {group}"));
    group_at(&prefix, "audit", &topic, 200);

    let mut hub = hub(&prefix, &format!("--state-dir {state}"));
    let lost = json!({"kind": "offset_lost", "cause": "missing", "severity": "warning", "group": group, "offset": 600, "found_by": "polling"});
    let loss = hub.await_incident(lost.clone());
    let rewind = hub.await_incident(json!({
        "kind": "commit_rewind", "severity": "info", "group": rewound, "damage": damage(&[("at_risk", 200..900)]),
    }));
    state.await_written(lost);
    hub.kill_and_restart();
    hub.assert_only_alarms(&[&loss]);
    let export = format!("export --before-incident {} --url http://{}", loss["id"].as_str().unwrap(), hub.admin);
    Outcome::of(&export).expect(0, &[&format!("{group},{topic},0,600")]);

    // Putting it back ends it.
    group_at(&prefix, "billing", &topic, 600);
    hub.await_incident(json!({"id": loss["id"], "state": "resolved"}));
    hub.await_incident(json!({"id": rewind["id"], "severity": "info"}));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_group_seen_idle_for_as_long_as_is_set_a_running_one_and_a_deleted_topic_page_nobody() {
    let (prefix, old, busy, doomed) =
        (unique("team"), KAFKA.topic_with(&["retention.ms=-1"]), KAFKA.topic(1, 1000), KAFKA.topic(1, 10));
    KAFKA.produce(&old, 0, 200);
    let given_up = group_at(&prefix, "given-up", &old, 50);
    let orphan = group_at(&prefix, "orphan", &doomed, 10);
    let (hub, running) = (hub(&prefix, "--set hub.dormant_after=100ms"), format!("{prefix}.running"));
    let _reader =
        consumer("librdkafka", &KAFKA.bootstrap(), &busy, &format!("group={running} reset=earliest commit=auto"));

    hub.await_position(json!({"group": given_up, "committed_offset": 50}));
    KAFKA.admin(&format!("delete-records {old} 0 100"));
    let note =
        hub.await_incident(json!({"group": given_up, "severity": "info", "damage": damage(&[("deleted", 50..100)])}));
    assert_mentions(&note, "advice", "hub.dormant_after");
    hub.await_position(json!({"group": running, "committed_offset": 1000, "assigned": true}));
    hub.await_position(json!({"group": orphan, "committed_offset": 10}));
    assert_eq!(hub.metric("lag", &[("consumergroup", &running)]), Some(0.0));
    KAFKA.admin(&format!("delete-records {busy} 0 1000"));
    KAFKA.admin(&format!("delete-topic {doomed}"));
    KAFKA.admin(&format!("delete-group {given_up}"));
    hub.await_incident(json!({"kind": "offset_lost", "group": given_up, "severity": "info"}));
    hub.assert_only_alarms(&[]);
    assert_eq!(hub.list(&format!("incidents?group={orphan}")), [] as [Value; 0]);
    hub.assert_all_is_well();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_cluster_that_cannot_be_polled_is_a_blind_spot() {
    Offsetwatch::hub(&format!("--bootstrap {}", GUARDED.sasl)).await_blind_spot(json!({"reason": "probe_refused"}));
    Offsetwatch::hub(&format!("--bootstrap {}", free_address())).await_blind_spot(json!({"reason": "probe_failed"}));
}
