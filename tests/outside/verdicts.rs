//! Recipes whose verdict is easy to get wrong. Each first proves by the application's own output what happened, and
//! then asserts all that is above `info`. "Direct" means around the proxy, as an admin tool goes around a sidecar.

mod advice;
mod brokers;
mod healthy;
mod losses;
mod polling;
mod shown;
mod stuck;
mod tools;

use std::ops::Range;
use std::panic::resume_unwind;
use std::time::Duration;

use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest};
use serde_json::{Value, json};

use crate::support::clock::Clock;
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::raw::{Raw, text};
use crate::support::{ensure, eventually, unique};

const PROBING: &str = "--set probe.interval=500ms";
/// Its group soon notices that it has died.
const SHORT_SESSION: &str = "librdkafka heartbeat.interval.ms=200 session.timeout.ms=5000";

/// A group and its topic on the shared broker. Readers may go through any proxy, or through none.
struct App {
    topic: String,
    group: String,
}

impl App {
    fn new(partitions: i32, records: i64) -> Self {
        Self::on(KAFKA.topic(partitions, records))
    }

    fn on(topic: String) -> Self {
        Self { topic, group: unique("group") }
    }

    /// It resets to `earliest` unless `settings` say otherwise.
    fn reader(&self, address: &str, client: &str, settings: &str) -> Process {
        consumer(client, address, &self.topic, &format!("group={} reset=earliest {settings}", self.group))
    }

    /// A member gets exactly these offsets of partition 0, commits them and leaves.
    #[track_caller]
    fn consume(&self, address: &str, client: &str, offsets: Range<i64>) {
        let mut reader = self.reader(address, client, &format!("limit={} commit=auto", offsets.end - offsets.start));
        reader.await_record(0, offsets.end - 1);
        self.await_committed(offsets.end);
        self.stop(&mut reader);
        assert_eq!(reader.records(0), Vec::from_iter(offsets));
    }

    /// A member at `latest` that goes to `end`, and is handed the one record that is written there.
    #[track_caller]
    fn resume_at_the_end(&self, proxy: &Offsetwatch, end: i64) -> Process {
        let began_at = jiff::Timestamp::now();
        let mut reader = self.reader(&proxy.address, "librdkafka", "reset=latest commit=auto");
        proxy.await_fetch_since(began_at, self.own(json!({"fetch_offset": end, "assigned": true})));
        self.admin("produce TOPIC 0 1");
        reader.await_record(0, end);
        assert_eq!(reader.records(0), [end]);
        self.await_committed(end + 1);
        reader
    }

    #[track_caller]
    fn stop(&self, reader: &mut Process) {
        reader.close();
        self.await_no_members();
    }

    /// A command of the lab's `admin`, direct. `GROUP` and `TOPIC` stand for the application's.
    #[track_caller]
    fn admin(&self, command: &str) -> String {
        KAFKA.admin(&self.fill_in(command))
    }

    /// Kafka's own tool, direct.
    #[track_caller]
    fn reset_offsets(&self, target: &str) {
        let arguments = self.fill_in(&format!("--group GROUP --topic TOPIC --reset-offsets {target} --execute"));
        consumer_groups_tool(&format!("--bootstrap-server {} {arguments}", KAFKA.bootstrap()));
    }

    fn fill_in(&self, command: &str) -> String {
        command.replace("GROUP", &self.group).replace("TOPIC", &self.topic)
    }

    #[track_caller]
    fn await_no_members(&self) {
        eventually(|| ensure(self.admin("members GROUP") == "0", || "the group still has members".into()));
    }

    #[track_caller]
    fn await_committed(&self, offset: i64) {
        eventually(|| {
            let committed = KAFKA.committed(&self.group, &self.topic, 0);
            ensure(committed == Some(offset), || format!("the commit is {committed:?}, and not {offset}"))
        });
    }

    /// A hub's arguments. Tests share the broker, so it polls this group alone.
    fn polled(&self) -> String {
        format!("--bootstrap {} --set hub.poll_groups={} {PROBING}", KAFKA.bootstrap(), self.group)
    }

    /// A journal for its sidecars, and a hub that also polls.
    fn fleet(&self) -> (Journal<'static>, Offsetwatch) {
        let journal = Journal::new(&KAFKA);
        let hub = journal.hub(&self.polled());
        (journal, hub)
    }

    /// `expected`, for this group and topic.
    fn own(&self, mut expected: Value) -> Value {
        (expected["group"], expected["topic"]) = (json!(self.group), json!(self.topic));
        expected
    }
}

fn proxy(more: &str) -> Offsetwatch {
    Offsetwatch::gateway(&KAFKA.bootstrap(), more)
}

/// Runs `test` on a proxy whose clock it can move, with the little traffic that such a proxy needs.
fn with_proxy_on_a_clock(more: &str, test: impl FnOnce(&Offsetwatch, &Clock) + Send) {
    let clock = Clock::new();
    let proxy = Offsetwatch::gateway_with(clock.command(), &KAFKA.bootstrap(), more);
    let mut bystander = Raw::connect(&proxy.address, "bystander");
    repeating(|| drop(bystander.metadata()), || test(&proxy, &clock));
}

/// Takes a `step` ten times a second for as long as `main` runs.
fn repeating<T: Send>(mut step: impl FnMut(), main: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let main = scope.spawn(main);
        while !main.is_finished() {
            step();
            std::thread::sleep(Duration::from_millis(100));
        }
        main.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

#[track_caller]
fn consumer_groups_tool(arguments: &str) {
    let tool = Process::lab(&format!("tool consumer.group.ConsumerGroupCommand {arguments}"));
    Outcome::awaiting(tool).expect(0, &["NEW-OFFSET"]);
}

/// For a commit that no library in the lab can be made to send.
#[track_caller]
fn commit_by_hand(proxy: &Offsetwatch, client_id: &str, version: i16, request: &OffsetCommitRequest) {
    let mut bootstrap = Raw::connect(&proxy.address, client_id);
    bootstrap.metadata();
    let found = bootstrap.call(3, &FindCoordinatorRequest::default().with_key(text(&request.group_id)));
    let mut coordinator = Raw::connect(&format!("{}:{}", found.host.as_str(), found.port), client_id);
    assert_eq!(coordinator.call(version, request).topics[0].partitions[0].error_code, 0);
}

/// Whether the summary or the advice has `words`.
fn says(incident: &Value, words: &str) -> bool {
    ["summary", "advice"].iter().any(|field| incident[field].as_str().unwrap().contains(words))
}

#[track_caller]
fn assert_says(incident: &Value, words: &str, but_not: &[&str]) {
    assert!(says(incident, words), "no `{words}` in {incident:#}");
    but_not.iter().for_each(|words| assert!(!says(incident, words), "`{words}` in {incident:#}"));
}
