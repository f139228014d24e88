//! Brokers really lose offsets and records, under readers that keep running.
//!
//! Stopping and starting brokers is slow, so each test stages two losses, for all its clients at once.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::history::StateDir;
use crate::support::kafka::{Kafka, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::scene::{assert_mentions, damage, really_repeated};
use crate::support::{ensure, eventually, unique};

const JAVA: &str = "java protocol=classic heartbeat.interval.ms=500";
const JAVA_KIP_848: &str = "java protocol=consumer";
/// Its session outlasts a slow restart. Otherwise it would give up its position, and start again from its commit.
const LIBRDKAFKA: &str = "librdkafka heartbeat.interval.ms=500 reconnect.backoff.max.ms=500 session.timeout.ms=290000";

/// The one member of a group, behind a proxy of its own, as with a sidecar.
struct Member {
    client: &'static str,
    topic: String,
    group: String,
    proxy: Offsetwatch,
    reader: Process,
}

impl Member {
    fn start(kafka: &Kafka, client: &'static str, topic: &str, group: String, commit: &str) -> Self {
        let proxy = Offsetwatch::gateway(&kafka.bootstrap(), "");
        let reader = consumer(client, &proxy.address, topic, &format!("group={group} reset=earliest commit={commit}"));
        Self { client, topic: topic.to_owned(), group, proxy, reader }
    }

    #[track_caller]
    fn await_at(&self, fetched: i64, committed: i64) {
        self.proxy.await_position(json!({"group": self.group, "fetch_offset": fetched, "committed_offset": committed}));
    }

    /// The application got exactly these offsets, in this order.
    #[track_caller]
    fn await_received(&self, expected: impl Iterator<Item = i64>) {
        let expected = Vec::from_iter(expected);
        eventually(|| {
            let received = self.reader.records(0);
            ensure(received == expected, || {
                format!("{} got {} records, the last {:?}", self.client, received.len(), received.last())
            })
        });
    }

    /// The log has been cut back to `end`, and has grown by ten records since.
    fn assert_truncated(&self, end: i64) -> Value {
        let resumed_at =
            eventually(|| self.reader.records(0).get(1000).copied().ok_or("it has not gone on".to_owned()));
        // Now and then librdkafka fetches before it has checked the epoch, is refused, and resets.
        if self.client == LIBRDKAFKA && resumed_at < end {
            self.await_received((0..1000).chain(0..end + 10));
            return self.proxy.await_incident(json!({"severity": "critical", "damage": {"replayed": {"from": 0}}}));
        }
        self.await_received((0..1000).chain(end..end + 10));
        self.proxy.await_incident(json!({
            "kind": "log_truncated", "severity": "critical", "state": "open", "group": self.group,
            "damage": damage(&[("deleted", end..1000)]),
        }))
    }

    /// The coordinator had acknowledged 1000, and now holds `stored`.
    fn assert_offset_lost(&mut self, cause: &str, stored: i64) -> Value {
        let mut received = Vec::new();
        if self.client == JAVA_KIP_848 {
            // It fails for good, and never asks for its offset. The incident must not wait for the restart.
            self.reader.await_line("error");
            self.proxy.await_incident(json!({"kind": "offset_lost", "severity": "critical", "offset": 1000}));
            self.reader.kill();
            received = self.reader.records(0);
            let settings = format!("group={} reset=earliest commit=auto", self.group);
            self.reader = consumer(self.client, &self.proxy.address, &self.topic, &settings);
        }
        eventually(|| {
            let repeated = really_repeated(&[received.clone(), self.reader.records(0)].concat());
            ensure(repeated == Vec::from_iter(stored..1000), || format!("{} repeated {}", self.client, repeated.len()))
        });
        let incident = self.proxy.await_incident(json!({
            "kind": "offset_lost", "cause": cause, "severity": "critical", "state": "open", "group": self.group,
            "offset": 1000, "damage": damage(&[("replayed", stored..1000)]),
        }));
        assert_mentions(&incident, "evidence", "coordinator");
        incident
    }
}

/// A group that is down while its offsets are lost, and that would then skip to the end.
struct Stopped {
    topic: String,
    group: String,
    folder: StateDir,
    proxy: Offsetwatch,
}

impl Stopped {
    fn at_600(kafka: &Kafka, topic: &str) -> Self {
        let (folder, group) = (StateDir::new(), unique("group"));
        let proxy = Offsetwatch::gateway(&kafka.bootstrap(), &format!("--state-dir {folder} --set probe.interval=1s"));
        let mut reader = consumer(LIBRDKAFKA, &proxy.address, topic, &format!("group={group} reset=earliest"));
        reader.await_record(0, 599);
        reader.ask("commit 0 600");
        reader.close();
        Self { topic: topic.to_owned(), group, folder, proxy }
    }

    fn assert_restored_with_no_gap(&self, kafka: &Kafka) {
        let Self { topic, group, folder, proxy } = self;
        let lost = json!({"kind": "offset_lost", "cause": "missing", "group": group, "offset": 600});
        let id = proxy.await_incident(lost.clone())["id"].as_str().unwrap().to_owned();
        folder.await_written(lost);
        let export = Outcome::of(&format!("export --before-incident {id} --format json --state-dir {folder}"));
        let plan = Saved::new(export.expect(0, &[]).stdout);
        let undo = folder.path().with_file_name("undo.json");
        let restore =
            format!("restore {plan} --bootstrap {} --undo-file {} --execute", kafka.bootstrap(), undo.display());
        Outcome::of(&restore).expect(0, &[]);

        let mut reader = consumer(LIBRDKAFKA, &proxy.address, topic, &format!("group={group} reset=latest"));
        reader.await_record(0, 999);
        assert_eq!(reader.records(0), Vec::from_iter(600..1000));
        proxy.await_incident(json!({"id": id, "state": "resolved", "damage": damage(&[])}));
    }
}

/// Each member's proxy has one alarm.
fn assert_nothing_else<'a>(members: impl IntoIterator<Item = &'a Member>, incidents: &[Value]) {
    std::thread::scope(|scope| {
        for (Member { proxy, .. }, incident) in members.into_iter().zip(incidents) {
            scope.spawn(move || proxy.assert_only_alarms(&[incident]));
        }
    });
}

fn copy_directory(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn one_node_comes_back_with_an_old_log_and_then_without_its_offsets() {
    let mut kafka = Kafka::single("4.4.0", &[], "");
    let (restored, emptied, intact) = (kafka.topic(1, 600), kafka.topic(1, 1000), kafka.topic(1, 1000));
    let backup = tempfile::tempdir().unwrap();
    kafka.stop_broker(1, Signal::TERM);
    copy_directory(&kafka.partition_directory(1, &restored, 0), backup.path());
    kafka.start_broker(1);
    kafka.produce(&restored, 0, 400);
    let start = |(client, topic): (_, &String)| Member::start(&kafka, client, topic, unique("group"), "auto");
    let cut =
        [(JAVA, &restored), (JAVA_KIP_848, &restored), (LIBRDKAFKA, &restored), (LIBRDKAFKA, &emptied)].map(start);
    let mut forgotten = [JAVA, JAVA_KIP_848, LIBRDKAFKA].map(|client| start((client, &intact)));
    cut.iter().chain(&forgotten).for_each(|member| member.await_at(1000, 1000));

    kafka.stop_broker(1, Signal::TERM);
    let directories = [&restored, &emptied].map(|topic| kafka.partition_directory(1, topic, 0));
    directories.iter().for_each(|directory| fs::remove_dir_all(directory).unwrap());
    fs::create_dir(&directories[0]).unwrap();
    copy_directory(backup.path(), &directories[0]);
    kafka.start_broker(1);
    [&restored, &emptied].into_iter().for_each(|topic| kafka.produce(topic, 0, 10));

    let ends = [600, 600, 600, 0];
    let incidents = Vec::from_iter(cut.iter().zip(ends).map(|(member, end)| member.assert_truncated(end)));
    cut.iter().zip(ends).for_each(|(member, end)| member.await_at(end + 10, end + 10));
    assert_nothing_else(&cut, &incidents);
    drop(cut);
    // To these it was a plain restart.
    forgotten.iter().for_each(|member| member.proxy.assert_all_is_well());
    let stopped = Stopped::at_600(&kafka, &intact);

    kafka.stop_broker(1, Signal::TERM);
    (0..3).for_each(|index| fs::remove_dir_all(kafka.partition_directory(1, "__consumer_offsets", index)).unwrap());
    kafka.start_broker(1);
    let incidents = forgotten.each_mut().map(|member| member.assert_offset_lost("missing", 0));
    forgotten.iter().for_each(|member| member.await_at(1000, 1000));
    assert_nothing_else(&forgotten, &incidents);
    stopped.assert_restored_with_no_gap(&kafka);
}

mod matrix {
    use super::*;

    #[test]
    #[ignore = "slow: run scripts/test --all"]
    fn an_unclean_election_takes_back_commits_and_records() {
        let mut kafka = Kafka::three(&[], "offsets.topic.num.partitions=1");
        let (unsafe_topic, intact) = (unique("topic"), unique("topic"));
        let unclean = "2,3 unclean.leader.election.enable=true min.insync.replicas=1";
        kafka.admin(&format!("create-on __consumer_offsets {unclean} cleanup.policy=compact"));
        kafka.admin(&format!("create-on {unsafe_topic} {unclean}"));
        kafka.admin(&format!("create-on {intact} 1 min.insync.replicas=1"));
        kafka.produce(&unsafe_topic, 0, 600);
        kafka.produce(&intact, 0, 1000);
        // These commit only what both brokers hold, so that they lose records and no offset.
        let mut cut =
            [JAVA, LIBRDKAFKA].map(|client| Member::start(&kafka, client, &unsafe_topic, unique("group"), "manual"));
        for member in &mut cut {
            member.reader.await_record(0, 599);
            member.reader.ask("commit 0 600");
        }
        let groups = [JAVA, JAVA_KIP_848, LIBRDKAFKA].map(|client| (client, unique("group")));
        groups.iter().for_each(|(_, group)| _ = kafka.admin(&format!("set-committed {group} {intact} 0 300")));

        kafka.stop_broker(3, Signal::TERM);
        kafka.produce(&unsafe_topic, 0, 400);
        // Broker 3 never hears of these members, so they must join again and ask for their offsets.
        let mut regressed = groups.map(|(client, group)| Member::start(&kafka, client, &intact, group, "auto"));
        cut.iter().for_each(|member| member.await_at(1000, 600));
        regressed.iter().for_each(|member| member.await_at(1000, 1000));
        kafka.stop_broker(2, Signal::TERM);
        kafka.start_broker_while_others_are_down(3);
        eventually(|| ensure(kafka.admin(&format!("leader {unsafe_topic} 0")) == "3", || "no leader".into()));
        kafka.produce(&unsafe_topic, 0, 10);

        let truncations = cut.each_ref().map(|member| member.assert_truncated(600));
        let regressions = regressed.each_mut().map(|member| member.assert_offset_lost("regressed", 300));
        regressed.iter().for_each(|member| member.await_at(1000, 1000));
        assert_nothing_else(cut.iter().chain(&regressed), &[&truncations[..], &regressions].concat());
    }
}
