//! Spring Kafka, Flink, Connect and MirrorMaker 2: a healthy run pages nobody, and a loss is what the application missed.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::out_of_range::{really_missing, reported_missing};
use crate::own_offsets::{assert_offers_no_reset, replayed_offsets};
use crate::support::journal::Journal;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::{IMPATIENT, Offsetwatch};
use crate::support::process::Process;
use crate::support::scene::{Scene, assert_mentions, damage};
use crate::support::{ensure, eventually, unique};

/// The thresholds of [`IMPATIENT`] would take a JVM that is starting for one that is stuck.
const PROBING: &str = "--set probe.interval=1s";

fn start(scene: &Scene, program: &str, settings: &str) -> Process {
    Process::lab(&format!(
        "{program} bootstrap={} topic={} group={} {settings}",
        scene.proxy.address, scene.topic, scene.group
    ))
}

/// Writes up to `end`, and waits until the application has it and has committed it.
#[track_caller]
fn feed(scene: &Scene, application: &mut Process, end: i64) {
    KAFKA.produce(&scene.topic, 0, end - KAFKA.end(&scene.topic, 0));
    application.await_record(0, end - 1);
    scene.await_position(json!({"committed_offset": end}));
}

fn missed_by(applications: &[&Process]) -> Vec<i64> {
    really_missing(0, &Vec::from_iter(applications.iter().flat_map(|each| each.records(0))))
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn spring_retries_pauses_and_restarts_and_is_then_overtaken() {
    let scene = Scene::on(KAFKA.topic(1, 0), PROBING);
    scene.admin("set-committed GROUP TOPIC 0 0");
    let mut first = start(&scene, "spring", "retry=10,50,150");
    feed(&scene, &mut first, 100);
    first.ask("pause");
    scene.admin("produce TOPIC 0 100");
    first.ask("resume");
    feed(&scene, &mut first, 200);
    scene.close(&mut first);
    let mut second = start(&scene, "spring", "retry=250");
    feed(&scene, &mut second, 300);
    scene.close(&mut second);
    scene.proxy.assert_stays_quiet();

    scene.admin("produce TOPIC 0 700");
    scene.admin("delete-records TOPIC 0 400");
    let mut third = start(&scene, "spring", "");
    let loss = scene.await_incident(json!({"severity": "critical", "damage": {"skipped": {"from": 400, "to": 1000}}}));
    feed(&scene, &mut third, 1001);
    assert_eq!(reported_missing(&loss), missed_by(&[&first, &second, &third]));
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn a_spring_listener_that_seeks_to_the_end_does_not_page_when_its_commit_is_overtaken() {
    for reset in ["latest", "earliest"] {
        let scene = Scene::on(KAFKA.topic(1, 100), PROBING);
        scene.admin("set-committed GROUP TOPIC 0 50");
        for end in [100, 1000] {
            let mut listener = start(&scene, "spring", &format!("start=end reset={reset}"));
            scene.await_position(json!({"fetch_offset": end}));
            feed(&scene, &mut listener, end + 10);
            scene.close(&mut listener);
            scene.admin("produce TOPIC 0 890");
            scene.admin(&format!("delete-records TOPIC 0 {}", end + 300));
            let note =
                scene.await_incident(json!({"kind": "offset_out_of_range", "offset": end + 10, "severity": "info"}));
            assert_mentions(&note, "advice", "does not use the commit");
        }
        scene.proxy.assert_only_alarms(&[]);
    }
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn flink_fails_over_and_is_restored_and_is_then_redeployed_without_its_state() {
    let (scene, folder) = (Scene::on(KAFKA.topic(1, 0), PROBING), TempDir::new().unwrap());
    let savepoint = |job: &mut Process| job.ask(&format!("savepoint {}", folder.path().display()));
    let mut first = start(&scene, "flink", "");
    feed(&scene, &mut first, 100);
    let older = savepoint(&mut first);
    first.ask("fail");
    feed(&scene, &mut first, 200);
    let latest = savepoint(&mut first);
    scene.close(&mut first);
    let mut second = start(&scene, "flink", &format!("restore={latest}"));
    feed(&scene, &mut second, 300);
    scene.close(&mut second);
    scene.assert_no("position_jump");

    let mut third = start(&scene, "flink", &format!("restore={older}"));
    let replayed = damage(&[("replayed", 100..300)]);
    scene.await_incident(json!({"cause": "backward", "severity": "info", "damage": replayed}));
    feed(&scene, &mut third, 400);
    assert_eq!(third.records(0), Vec::from_iter(100..400));
    scene.close(&mut third);
    scene.proxy.assert_stays_quiet();

    scene.admin("produce TOPIC 0 167");
    let mut fourth = start(&scene, "flink", "start=latest");
    let loss = scene.await_incident(json!({"cause": "restarted_ahead", "severity": "warning"}));
    feed(&scene, &mut fourth, 600);
    let missed = missed_by(&[&first, &second, &third, &fourth]);
    assert_eq!((reported_missing(&loss), missed.len()), (missed.clone(), 167));
    assert_eq!(replayed_offsets(&scene.proxy, &format!("--group {}", scene.group)), missed);
    assert_offers_no_reset(&loss);
    scene.proxy.assert_only_alarms(&[&loss]);
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn flink_that_is_redeployed_behind_a_new_sidecar_has_its_loss_at_the_hub() {
    let journal = Journal::new(&KAFKA);
    let (hub, topic, group) = (journal.hub(""), KAFKA.topic(1, 100), unique("flink"));
    let mut jobs = Vec::new();
    for (name, settings, end) in [("pod-1", "", 200), ("pod-2", "start=latest", 400)] {
        let mut scene = Scene { topic: topic.clone(), group: group.clone(), proxy: journal.sidecar(name, "") };
        let mut job = start(&scene, "flink", settings);
        scene.await_position(json!({"committed_offset": KAFKA.end(&topic, 0)}));
        feed(&scene, &mut job, end);
        scene.close(&mut job);
        scene.proxy.stop();
        scene.admin("produce TOPIC 0 167");
        jobs.push(job);
    }
    let loss = hub.await_incident(json!({"group": group, "cause": "restarted_ahead", "severity": "warning"}));
    assert_eq!(reported_missing(&loss), missed_by(&[&jobs[0], &jobs[1]]));
    assert_offers_no_reset(&loss);
    hub.assert_only_alarms(&[&loss]);
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn flink_with_checkpoints_further_apart_than_the_threshold_is_not_stalled() {
    let scene = Scene::on(KAFKA.topic(1, 1), IMPATIENT);
    let _job = start(&scene, "flink", "checkpoint=5000");
    let mut commits = std::collections::BTreeSet::new();
    eventually(|| {
        scene.admin("produce TOPIC 0 2");
        commits
            .extend(scene.proxy.list("positions").iter().filter_map(|position| position["committed_offset"].as_i64()));
        ensure(commits.len() > 4, || format!("it has committed only {commits:?}"))
    });
    assert_eq!(scene.proxy.alarms(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn a_connect_sink_retries_and_restarts_and_is_then_overtaken() {
    let (name, state) = (unique("sink"), TempDir::new().unwrap());
    let scene = Scene { group: format!("connect-{name}"), ..Scene::on(KAFKA.topic(1, 0), PROBING) };
    let worker = |settings: &str| {
        let (address, topic, state) = (&scene.proxy.address, &scene.topic, state.path().display());
        Process::lab(&format!("connect bootstrap={address} topic={topic} name={name} state={state} {settings}"))
    };
    let mut first = worker("retry=150");
    [100, 200].into_iter().for_each(|end| feed(&scene, &mut first, end));
    scene.close(&mut first);
    let mut second = worker("");
    feed(&scene, &mut second, 300);
    scene.close(&mut second);
    scene.proxy.assert_stays_quiet();

    scene.admin("produce TOPIC 0 700");
    scene.admin("delete-records TOPIC 0 400");
    let mut third = worker("");
    feed(&scene, &mut third, 1001);
    let loss = scene.await_incident(json!({"kind": "offset_out_of_range", "severity": "critical"}));
    assert_eq!(reported_missing(&loss), missed_by(&[&first, &second, &third]));
}

#[test]
#[ignore = "needs the frameworks: run scripts/test --frameworks"]
fn mirror_maker_restarts_and_is_then_overtaken() {
    let (topic, state) = (KAFKA.topic(1, 100), TempDir::new().unwrap());
    let (proxy, copy) = (Offsetwatch::gateway(&KAFKA.bootstrap(), PROBING), format!("source.{topic}"));
    KAFKA.admin(&format!("create {copy} 1"));
    let mirror = |end: i64, copies: i64| {
        let (address, target, state) = (&proxy.address, KAFKA.bootstrap(), state.path().display());
        let mut worker = Process::lab(&format!(
            "connect bootstrap={address} topic={topic} name=mirror state={state} mirror-to={target}"
        ));
        proxy.await_position(json!({"topic": topic, "group": null, "read_offset": end, "lag": 0, "assigned": true}));
        eventually(|| ensure(KAFKA.end(&copy, 0) == copies, || format!("{copy} has {}", KAFKA.end(&copy, 0))));
        worker.close();
        proxy.await_position(json!({"topic": topic, "assigned": false}));
    };
    mirror(100, 100);
    KAFKA.produce(&topic, 0, 100);
    proxy.await_position(json!({"topic": topic, "read_offset": 100, "lag": 100}));
    mirror(200, 200);
    proxy.assert_only_alarms(&[]);

    KAFKA.produce(&topic, 0, 800);
    KAFKA.admin(&format!("delete-records {topic} 0 500"));
    mirror(1000, 700);
    let loss = proxy.await_incident(json!({"kind": "offset_out_of_range", "severity": "critical"}));
    assert_eq!(reported_missing(&loss), Vec::from_iter(200..500));
}
