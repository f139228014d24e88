//! What a hub finds across pods, none of which could have told.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::for_clients;
use crate::out_of_range::really_missing;
use crate::replay::assert_copied;
use crate::restore::Plan;
use crate::support::journal::{Journal, with_clock_off_by};
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, command};
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::scene::{assert_mentions, damage};
use crate::support::{ensure, eventually, throughout, unique};

/// Longer than a hub holds back a start, or a pod's note on one.
const HUB_DELAY: Duration = Duration::from_millis(4500);
const QUICK: &str = "librdkafka heartbeat.interval.ms=100 session.timeout.ms=3000";

struct App {
    topic: String,
    group: String,
}

impl App {
    fn new(partitions: i32) -> Self {
        Self { topic: KAFKA.topic(partitions, 1000), group: unique("group") }
    }

    fn reader(&self, pod: &Offsetwatch, client: &str, settings: &str) -> Process {
        consumer(client, &pod.address, &self.topic, &format!("group={} reset=earliest {settings}", self.group))
    }

    /// Gives what it processed.
    fn commit_600(&self, pod: &Offsetwatch, client: &str) -> Vec<i64> {
        let unread = 600 - KAFKA.committed(&self.group, &self.topic, 0).unwrap_or(0);
        let mut reader = self.reader(pod, client, &format!("limit={unread}"));
        reader.await_record(0, 599);
        reader.ask("commit 0 600");
        reader.close();
        reader.records(0)
    }

    fn await_no_members(&self) {
        eventually(|| ensure(KAFKA.admin(&format!("members {}", self.group)) == "0", || "it has members".into()));
    }

    fn delete_group(&self) {
        self.await_no_members();
        KAFKA.admin(&format!("delete-group {}", self.group));
    }

    fn polled(&self) -> String {
        format!("--bootstrap {} --set hub.poll_groups={} --set probe.interval=300ms", KAFKA.bootstrap(), self.group)
    }

    fn await_loss(&self, hub: &Offsetwatch) -> Value {
        hub.await_incident(json!({
            "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "offset": 600,
            "group": self.group, "topic": self.topic, "damage": damage(&[("skipped", 600..1000)]),
        }))
    }
}

for_clients!(an_offset_lost_between_two_pods_is_one_incident_at_every_hub: java_kip_848 = "java protocol=consumer", librdkafka = "librdkafka",);
fn an_offset_lost_between_two_pods_is_one_incident_at_every_hub(client: &str) {
    let (journal, app) = (Journal::new(&KAFKA), App::new(1));
    let mut running = journal.hub("");
    let mut pod_a = journal.sidecar("billing-a", "");
    let before = app.commit_600(&pod_a, client);
    pod_a.stop();
    app.delete_group();
    let pod_b = journal.sidecar("billing-b", "");
    let mut reader = app.reader(&pod_b, client, "reset=latest commit=auto");

    let loss = app.await_loss(&running);
    assert_eq!((&loss["found_by"], &loss["instance"]), (&json!("journal"), &json!("billing-b")));
    assert_mentions(&loss, "evidence", "billing-a read here, and left offset 600");
    KAFKA.produce(&app.topic, 0, 1);
    reader.await_record(0, 1000);
    assert_eq!(really_missing(0, &[before, reader.records(0)].concat()), Vec::from_iter(600..1000));

    // All that the pod itself can say is part of it.
    let note = pod_b.await_incident(json!({"kind": "started_without_offset", "severity": "info"}));
    assert_eq!(pod_b.alarms(), [] as [Value; 0]);
    eventually(|| {
        let evidence = app.await_loss(&running)["evidence"].to_string();
        ensure(evidence.contains(note["id"].as_str().unwrap()), || evidence)
    });
    assert_eq!(running.list("incidents?kind=started_without_offset").len(), 1, "only the group's true beginning");
    assert_eq!(running.metric("damaged_offsets_total", &[("damage", "skipped")]), Some(400.0));
    assert_eq!(running.metric("incidents_open", &[("severity", "critical")]), Some(1.0));
    running.await_instance("billing-a", "stopped");
    assert!(running.await_instance("billing-b", "running")["last_heard"].is_string());
    assert!(running.process.stdout().iter().any(|line| line.contains(loss["id"].as_str().unwrap())));

    let later = journal.hub("");
    running.kill_and_restart();
    for hub in [&later, &running] {
        assert_eq!(app.await_loss(hub)["id"], loss["id"]);
        assert_eq!(hub.alarms().len(), 1);
    }
    later.assert_only_alarms(&[&loss]);

    let (id, url) = (loss["id"].as_str().unwrap(), format!("--url http://{}", later.admin));
    let target = KAFKA.topic(1, 0);
    let state = tempfile::tempdir().unwrap();
    let advice = app.await_loss(&later)["advice"].as_str().unwrap().to_owned();
    let advised = advice.split('`').find_map(|command| command.strip_prefix("offsetwatch ")).unwrap();
    let replay = format!("{advised} --to-topic {target}");
    Outcome::awaiting(Process::start(command().args(replay.split(' ')).env("XDG_STATE_HOME", state.path())))
        .expect(0, &[]);
    assert_eq!(assert_copied(&KAFKA, &app.topic, 600..1000, &target), 400);
    reader.close();
    app.await_no_members();
    let plan =
        Plan::new(Outcome::of(&format!("export --before-incident {id} --format json {url}")).expect(0, &[]).stdout);
    Outcome::of(&plan.command(&KAFKA.bootstrap(), "--execute")).expect(0, &["Committed"]);
    assert_eq!(KAFKA.committed(&app.group, &app.topic, 0), Some(600));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_loss_that_two_pods_and_polling_all_see_is_one_incident() {
    let (journal, app) = (Journal::new(&KAFKA), App::new(1));
    let hub = journal.hub(&app.polled());
    let pods = ["a", "b"].map(|name| journal.sidecar(name, "--set probe.interval=300ms"));
    let mut first = app.reader(&pods[0], QUICK, "limit=300");
    first.await_record(0, 299);
    first.ask("commit 0 300");
    first.close();
    app.commit_600(&pods[1], &format!("{QUICK} client=second"));
    app.delete_group();
    let own = pods.each_ref().map(|pod| pod.await_incident(json!({"kind": "offset_lost"})));
    let early = hub.await_incident(json!({"kind": "offset_lost"}));

    let pod_c = journal.sidecar("c", "");
    let _reader = app.reader(&pod_c, QUICK, "reset=latest");
    assert_eq!(app.await_loss(&hub)["id"], early["id"]);
    throughout(HUB_DELAY, || assert_eq!(hub.alarms().len(), 1, "{:#?}", hub.alarms()));
    own.iter().for_each(|own| assert_mentions(&app.await_loss(&hub), "evidence", own["id"].as_str().unwrap()));
    assert_eq!(hub.metric("incidents_total", &[("severity", "critical")]), Some(1.0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_replay_loop_that_moves_between_pods_warns_and_a_renamed_group_names_its_forerunner() {
    let (journal, mut app) = (Journal::new(&KAFKA), App::new(1));
    let hub = journal.hub("");
    KAFKA.admin(&format!("set-committed {} {} 0 100", app.group, app.topic));
    for name in ["billing-7f9c6d-x2k4p", "billing-7f9c6d-m8zq5", "billing-7f9c6d-w7t2n"] {
        let (mut pod, began_at) = (journal.sidecar(name, ""), Timestamp::now());
        let mut reader =
            app.reader(&pod, "librdkafka session.timeout.ms=1000 heartbeat.interval.ms=100", &format!("client={name}"));
        reader.await_record(0, 999);
        hub.await_fetch_since(began_at, json!({"instance": name, "delivered_offset": 1000}));
        assert_eq!(pod.alarms(), [] as [Value; 0]);
        // As when a node is lost: neither says goodbye.
        pod.process.kill();
        reader.kill();
    }
    let warning = hub.await_incident(json!({
        "kind": "replay_loop", "cause": "crashing", "severity": "warning", "found_by": "journal", "offset": 100,
        "damage": damage(&[("replayed", 100..1000)]),
    }));

    let (old, mut pod) = (app.group.clone(), journal.sidecar("billing-7f9c6d-h4v9b", ""));
    app.commit_600(&pod, &format!("{QUICK} client=billing-7f9c6d-h4v9b"));
    pod.stop();
    app.group = unique("renamed");
    let pod = journal.sidecar("billing-55d8b4-r6c2j", "");
    let _reader = app.reader(&pod, QUICK, "reset=latest client=billing-55d8b4-r6c2j");
    let note = hub.await_incident(json!({"kind": "started_without_offset", "group": app.group, "found_by": "journal"}));
    assert_mentions(&note, "summary", &format!("read it as {old} up to 600"));
    hub.assert_only_alarms(&[&warning]);
}

/// These need faketime.
mod matrix {
    use super::*;

    const PARTITIONS: i32 = 6;

    fn skewed_pod(journal: &Journal, minutes: i64) -> Offsetwatch {
        let pod = journal.sidecar_with(with_clock_off_by(minutes), &unique("pod"), "--set checkpoint.interval=500ms");
        let since: Timestamp = pod.coverage()["since"].as_str().unwrap().parse().unwrap();
        assert!((since.duration_since(Timestamp::now()).as_secs() - minutes * 60).abs() < 30, "its clock says {since}");
        pod
    }

    fn twenty_rebalances(journal: &Journal, client: &str) {
        let (hub, app) = (journal.hub(""), App::new(PARTITIONS));
        let polling = journal.hub(&app.polled());
        let pods = [-7, 0, 9].map(|minutes| skewed_pod(journal, minutes));
        let await_members = |count: usize| {
            let is_settled =
                |pods: usize| KAFKA.admin(&format!("members {}", app.group)) == count.to_string() && pods == count;
            let holds = |pod: &&Offsetwatch| {
                pod.list("positions")
                    .iter()
                    .any(|position| position["assigned"] == true && position["fetch_offset"].is_number())
            };
            eventually(|| ensure(is_settled(pods.iter().filter(holds).count()), || format!("not {count} members")));
            (0..PARTITIONS).for_each(|partition| KAFKA.produce(&app.topic, partition, 10));
        };
        let mut readers = Vec::new();
        for (index, pod) in pods.iter().enumerate() {
            readers.push(app.reader(pod, client, "commit=auto"));
            await_members(index + 1);
        }
        for index in (0..3).cycle().take(10) {
            readers[index].close();
            await_members(2);
            readers[index] = app.reader(&pods[index], client, "commit=auto");
            await_members(3);
        }

        let hubs = [hub, polling, journal.hub("")];
        for (hub, partition) in hubs.iter().flat_map(|hub| (0..PARTITIONS).map(move |partition| (hub, partition))) {
            let position = hub
                .await_position(json!({"partition": partition, "assigned": true, "committed_offset": 1230, "lag": 0}));
            let committed_at: Timestamp = position["committed_at"].as_str().unwrap().parse().unwrap();
            assert!(Timestamp::now().duration_since(committed_at).abs().as_mins() < 2, "on a pod's clock: {position}");
        }
        throughout(HUB_DELAY, || hubs.iter().for_each(Offsetwatch::assert_all_is_well));
        let plan = Outcome::of(&format!("export --group {} --url http://{}", app.group, hubs[0].admin)).expect(0, &[]);
        assert_eq!(
            (plan.stdout.matches(",1230").count(), plan.stderr.contains("INCOMPLETE")),
            (PARTITIONS as usize, false)
        );
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn twenty_classic_rebalances_across_skewed_clocks_raise_nothing() {
        twenty_rebalances(&Journal::dated_by_pods(&KAFKA, 3), QUICK);
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn twenty_kip_848_rebalances_across_skewed_clocks_raise_nothing() {
        twenty_rebalances(&Journal::new(&KAFKA), "librdkafka protocol=consumer");
    }

    #[test]
    #[ignore = "needs Kafka: run scripts/test --all"]
    fn a_loss_is_found_though_the_later_pod_has_the_earlier_clock() {
        let (journal, app) = (Journal::dated_by_pods(&KAFKA, 3), App::new(1));
        let mut pod_a = skewed_pod(&journal, 9);
        // So that the group's generation is above the one at which it will begin again.
        app.reader(&pod_a, QUICK, "limit=0").await_line("assigned");
        app.commit_600(&pod_a, QUICK);
        // A journal that is dated by the pods puts only those records in order that were not held up for long.
        journal.hub("").await_position(json!({"group": app.group, "committed_offset": 600, "assigned": false}));
        pod_a.stop();
        app.delete_group();
        let mut pod_b = skewed_pod(&journal, -7);
        eventually(|| ensure(pod_b.coverage()["journal"]["state"] == "current", || "no journal yet".into()));
        let mut reader = app.reader(&pod_b, QUICK, "reset=latest");
        pod_b.await_incident(json!({"kind": "started_without_offset"}));
        reader.close();
        pod_b.stop();

        let hub = journal.hub("");
        hub.assert_only_alarms(&[&app.await_loss(&hub)]);
    }
}
