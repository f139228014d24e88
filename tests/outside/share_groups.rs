//! Share groups, whose members take turns on a partition.

use serde_json::{Value, json};

use crate::own_offsets::{assert_offers_no_reset, replayed_offsets};
use crate::support::journal::Journal;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::{IMPATIENT, Offsetwatch};
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::scene::{Scene, damage};
use crate::support::{ensure, eventually, unique};

fn member(bootstrap: &str, topic: &str, group: &str, settings: &str) -> Process {
    Process::lab(&format!("share-consumer bootstrap={bootstrap} topic={topic} group={group} {settings}"))
}

fn member_of(scene: &Scene, settings: &str) -> Process {
    member(&scene.proxy.address, &scene.topic, &scene.group, settings)
}

/// The offsets below `end` that no member has accepted.
fn missing(members: &[&Process], end: i64) -> Vec<i64> {
    let got = Vec::from_iter(members.iter().flat_map(|member| member.records(0)));
    (0..end).filter(|offset| !got.contains(offset)).collect()
}

fn ranges(spans: &[(i64, i64, &str)]) -> Value {
    spans.iter().map(|(from, to, status)| json!({"from": from, "to": to, "status": status})).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn retries_an_expired_lock_and_a_restart_page_nobody() {
    let scene = Scene::on(KAFKA.topic(1, 100), IMPATIENT);
    let mut first = member_of(&scene, "retry=10,11,50");
    [99, 10, 11, 50].into_iter().for_each(|offset| first.await_record(0, offset));
    scene.await_position(json!({"share_group": true, "committed_offset": 100, "lag": 0, "assigned": true}));
    scene.close(&mut first);
    scene.admin("produce TOPIC 0 1");
    scene.await_position(json!({"committed_offset": 100, "lag": 1}));

    // The second member takes over the record on which the first has sat for too long.
    let mut slow = member_of(&scene, "lock=1000 hang=100");
    slow.await_line("hanging 100");
    // It holds the record meanwhile, since Kafka does not refuse an acknowledgement that lies below the start offset.
    let mut other = member_of(&scene, "lock=20000 hang=100");
    other.await_line("hanging 100");
    slow.ask("go-on");
    scene.await_incident(json!({"kind": "commit_failed", "severity": "info", "error": "INVALID_RECORD_STATE"}));
    other.ask("go-on");
    scene.await_position(json!({"committed_offset": 101, "ranges": ranges(&[(0, 101, "consumed")])}));
    scene.proxy.assert_stays_quiet();
    Outcome::of(&format!("audit --group {} --url {}", scene.group, scene.proxy.admin)).expect(0, &[]);
    Outcome::of(&format!("export --group {} --url {}", scene.group, scene.proxy.admin)).expect(1, &["share group"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_were_rejected_or_used_up_their_attempts_are_replayed() {
    let scene = Scene::on(KAFKA.topic(1, 100), "");
    let mut member = member_of(&scene, "attempts=3 reject=20,21 fail=70");
    member.await_record(0, 99);
    let found = [("rejected", 20..22), ("delivery_limit", 70..71)].map(|(cause, offsets)| {
        let damage = damage(&[("skipped", offsets)]);
        scene
            .await_incident(json!({"kind": "records_dropped", "cause": cause, "severity": "warning", "damage": damage}))
    });
    found.iter().for_each(assert_offers_no_reset);
    scene.proxy.assert_only_alarms(&[&found[0], &found[1]]);
    assert_eq!(replayed_offsets(&scene.proxy, &format!("--group {}", scene.group)), missing(&[&member], 100));

    let (home, target) = (tempfile::tempdir().unwrap(), KAFKA.topic(1, 0));
    let replay = format!(
        "replay --group {} --url {} --bootstrap {} --to-topic {target} --execute",
        scene.group,
        scene.proxy.admin,
        KAFKA.bootstrap()
    );
    let mut command = crate::support::offsetwatch::command();
    Outcome::awaiting(Process::start(command.env("XDG_STATE_HOME", home.path()).args(replay.split(' '))))
        .expect(0, &["Delivered 3"]);
    found.iter().for_each(|loss| _ = scene.await_incident(json!({"id": loss["id"], "outcome": "recovered"})));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_record_on_which_the_last_attempt_hangs_is_dropped() {
    let scene = Scene::on(KAFKA.topic(1, 1), "");
    // The second attempt may go to either, since a member that hangs can still have a fetch under way.
    let members = [0, 1].map(|_| member_of(&scene, "attempts=2 lock=1000 hang=0"));
    scene.await_incident(
        json!({"cause": "delivery_limit", "severity": "warning", "damage": damage(&[("skipped", 0..1)])}),
    );
    assert_eq!(missing(&members.each_ref(), 1), [0]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_retention_took_are_found_although_the_group_is_back_before_the_next_probe() {
    let scene = Scene::on(KAFKA.topic(1, 100), "--set probe.interval=1h");
    let mut first = member_of(&scene, "");
    first.await_record(0, 99);
    scene.close(&mut first);
    scene.await_position(json!({"committed_offset": 100}));
    scene.admin("produce TOPIC 0 900");
    scene.admin("delete-records TOPIC 0 400");
    let mut second = member_of(&scene, "");
    second.await_record(0, 999);

    let loss = scene.await_incident(json!({"kind": "offset_out_of_range", "damage": damage(&[("deleted", 100..400)])}));
    assert_eq!((missing(&[&first, &second], 1000), &loss["severity"]), (Vec::from_iter(100..400), &json!("critical")));
    scene.await_position(
        json!({"ranges": ranges(&[(0, 100, "consumed"), (100, 400, "deleted"), (400, 1000, "consumed")])}),
    );
    scene.proxy.assert_only_alarms(&[&loss]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn polling_alone_gives_the_lag_and_what_retention_took() {
    let (topic, group) = (KAFKA.topic(1, 100), unique("share"));
    let hub = Offsetwatch::hub(&format!(
        "--bootstrap {} --set probe.interval=1s --set hub.poll_groups={group}",
        KAFKA.bootstrap()
    ));
    let mut first = member(&KAFKA.bootstrap(), &topic, &group, "");
    first.await_record(0, 99);
    hub.await_position(
        json!({"group": group, "share_group": true, "committed_offset": 100, "lag": 0, "assigned": true}),
    );
    first.close();

    // The group's stored start offset trails behind, and these records were not lost.
    KAFKA.produce(&topic, 0, 900);
    KAFKA.admin(&format!("delete-records {topic} 0 100"));
    hub.await_position(json!({"group": group, "log_start_offset": 100, "lag": 900, "assigned": false}));
    assert_eq!(hub.list("incidents?kind=offset_out_of_range"), [] as [Value; 0]);
    KAFKA.admin(&format!("delete-records {topic} 0 400"));
    let loss = hub.await_incident(
        json!({"group": group, "severity": "critical", "damage": {"deleted": {"from": 100, "to": 400}}}),
    );
    assert_offers_no_reset(&loss);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn each_sidecar_claims_its_own_part_and_the_hub_has_all() {
    let (journal, topic, group) = (Journal::new(&KAFKA), KAFKA.topic(1, 0), unique("share"));
    let hub = journal
        .hub(&format!("--bootstrap {} --set probe.interval=1s --set hub.poll_groups={group}", KAFKA.bootstrap()));
    let pods =
        ["pod-1", "pod-2"].map(|name| journal.sidecar(name, "--set checkpoint.interval=1s --set probe.interval=1s"));
    let members = [0, 1].map(|pod| member(&pods[pod].address, &topic, &group, "reject=3"));
    let mut end = 0;
    eventually(|| {
        KAFKA.produce(&topic, 0, 5);
        end += 5;
        ensure(members.iter().all(|member| member.records(0).len() > 10), || "one member has got too little".into())
    });
    let all = ranges(&[(0, 3, "consumed"), (3, 4, "skipped"), (4, end, "consumed")]);
    hub.await_position(json!({"group": group, "committed_offset": end, "ranges": all}));
    assert_eq!(missing(&[&members[0], &members[1]], end), [3]);
    let loss = hub.await_incident(json!({"kind": "records_dropped", "damage": damage(&[("skipped", 3..4)])}));
    hub.assert_only_alarms(&[&loss]);

    for (pod, member) in pods.iter().zip(&members) {
        let position = pod.await_position(json!({"group": group, "committed_offset": end}));
        let consumed = position["ranges"].as_array().unwrap().iter().filter(|range| range["status"] == "consumed");
        let mut offsets = consumed.flat_map(|range| range["from"].as_i64().unwrap()..range["to"].as_i64().unwrap());
        let got = member.records(0);
        assert!(offsets.all(|offset| got.contains(&offset)), "{position:#}");
        assert!(pod.alarms().iter().all(|alarm| alarm["kind"] == "records_dropped"));
    }
}
