//! What happens to a replay that is under way. An open transaction holds each at a known offset.

use rustix::process::Signal;

use crate::replay::{Replay, assert_copied, producer};
use crate::support::guarded::GUARDED;
use crate::support::kafka::{Kafka, PASSWORD};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually};

/// A topic whose last 100 records are in an open transaction, and an empty one to replay it to.
pub struct Held {
    pub source: String,
    pub target: String,
    pub replay: Replay,
    pub end: i64,
    transaction: Process,
}

impl Held {
    pub fn new(kafka: &Kafka, bootstrap: &str, source: String) -> Self {
        let settings = format!("transactional.id={source} transaction.timeout.ms=600000");
        let mut transaction = producer("producer", kafka, &source, &settings);
        transaction.ask("begin");
        transaction.ask("send 0 100");
        let end = kafka.end(&source, 0);
        Self { replay: Replay::new(bootstrap, &source, 0..end), source, target: kafka.topic(1, 0), end, transaction }
    }

    pub fn flags(&self) -> String {
        format!("--to-topic {} --execute", self.target)
    }

    /// Returns once it has noted that everything before the transaction is delivered.
    pub fn start(&self, more: &str) -> Process {
        let process = self.replay.start(&format!("{} {more}", self.flags()));
        eventually(|| {
            let files = self.replay.state_home.path().join("offsetwatch").read_dir().into_iter().flatten().flatten();
            let noted = files
                .filter_map(|file| std::fs::read_to_string(file.path()).ok()?.split(' ').next()?.parse().ok())
                .next();
            ensure(noted == Some(self.end - 100), || format!("it is at {noted:?}"))
        });
        process
    }

    pub fn release(&mut self) {
        self.transaction.ask("commit");
    }
}

fn held() -> Held {
    let kafka = &GUARDED.kafka;
    Held::new(kafka, &kafka.bootstrap(), kafka.topic(1, 500))
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_same_command_goes_on_after_a_kill_and_never_delivers_twice() {
    let (kafka, mut held) = (&GUARDED.kafka, held());
    let mut first = held.start("");
    held.replay.run(&held.flags()).expect(1, &["running already"]);
    first.kill();
    held.release();
    held.replay.run(&held.flags()).expect(0, &["delivered up to offset 500", "Delivered 100 records"]);
    held.replay.run(&held.flags()).expect(0, &["delivered all of it", "--resume-from 0"]);
    assert_eq!(assert_copied(kafka, &held.source, 0..600, &held.target), 600);

    held.replay.run(&format!("{} --resume-from 0", held.flags())).expect(0, &["Delivered 600 records"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_signal_or_a_lasting_transaction_says_where_to_go_on() {
    let mut held = held();
    let mut printing = held.replay.start("--execute");
    printing.await_line(&format!(r#"{{"topic":"{}","partition":0,"offset":499,"#, held.source));
    printing.signal(Signal::TERM);
    Outcome::awaiting(printing).expect(1, &["A transaction is open at offset 500", "interrupted", "--resume-from 500"]);

    let impatient = Saved::new("default.api.timeout.ms=500");
    let rest = format!("--execute --resume-from 500 --command-config {impatient}");
    held.replay.run(&rest).expect(1, &["the transaction at offset 500 is still open"]);
    held.release();
    assert_eq!(held.replay.run("--execute --resume-from 500").expect(0, &[]).stdout.lines().count(), 100);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn it_outlasts_its_session_and_being_overtaken_by_retention() {
    let kafka = &GUARDED.kafka;
    let mut held = Held::new(kafka, &GUARDED.sasl, kafka.topic(1, 500));
    let login = Saved::new(format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=alice\nsasl.password={PASSWORD}"
    ));
    let running = held.start(&format!("--command-config {login}"));
    // The first report comes after two seconds, and a session lasts one.
    running.await_log("83%: 500 records, next offset 500");
    kafka.admin(&format!("delete-records {} 0 530", held.source));
    held.release();
    Outcome::awaiting(running).expect(3, &["deleted 30 offsets (500 to 530)", "Delivered 570 records"]);
    assert_eq!(kafka.end(&held.target, 0), 570);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn another_topic_of_the_same_name_is_never_read() {
    let (kafka, held) = (&GUARDED.kafka, held());
    let impatient = Saved::new("default.api.timeout.ms=2000");
    let running = held.start(&format!("--command-config {impatient}"));
    running.signal(Signal::STOP);
    kafka.admin(&format!("delete-topic {}", held.source));
    kafka.admin(&format!("create {} 1", held.source));
    kafka.produce(&held.source, 0, 1000);
    running.signal(Signal::CONT);
    Outcome::awaiting(running).expect(1, &["Delivered 500 records"]);
    assert_eq!(kafka.end(&held.target, 0), 500);
}

/// `REPLAY_MB=1024` gives the figure in the docs.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn memory_does_not_depend_on_the_size_of_the_range() {
    let megabytes: i64 = std::env::var("REPLAY_MB").map_or(100, |given| given.parse().unwrap());
    let (kafka, records) = (&GUARDED.kafka, megabytes * 256);
    let source = kafka.topic(1, 0);
    kafka.admin(&format!("produce {source} 0 {records} 4096 1000000"));
    let mut held = Held::new(kafka, &kafka.bootstrap(), source);
    let running = held.start("");
    let peak = running.peak_heap_bytes();
    held.release();
    Outcome::awaiting(running).expect(0, &[&format!("Delivered {} records", records + 100)]);
    println!("{megabytes} MiB took {:.1} MB", peak as f64 / 1e6);
    assert!(peak < 10_000_000, "{peak} bytes");
    for topic in [&held.source, &held.target] {
        kafka.admin(&format!("delete-topic {topic}"));
    }
}
