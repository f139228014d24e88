//! A reader with a backlog that makes no progress is a warning, whatever the reason.

use serde_json::json;

use super::{App, SHORT_SESSION, assert_says, proxy, repeating};
use crate::for_clients;
use crate::replay::producer;
use crate::support::kafka::KAFKA;
use crate::support::offsetwatch::IMPATIENT;
use crate::support::process::Process;
use crate::support::raw::{Raw, offset_fetch};
use crate::support::{ensure, eventually};

const UNSTABLE_OFFSET_COMMIT: i16 = 88;

/// What an error handler does that never gives up on the record at 100.
fn retry(reader: &mut Process) {
    let before = reader.records(0).len();
    reader.ask("seek 0 100");
    reader.ask("allow 1");
    eventually(|| ensure(reader.records(0).len() > before, || "the record has not come again".into()));
}

for_clients!(an_error_handler_that_seeks_back_for_ever_is_found_by_a_new_sidecar:
    java = "java",
    librdkafka = "librdkafka",
);
fn an_error_handler_that_seeks_back_for_ever_is_found_by_a_new_sidecar(client: &str) {
    let app = App::new(1, 1000);
    let (journal, hub) = app.fleet();
    let mut pod_a = journal.sidecar("a", "");
    let mut first = app.reader(&pod_a.address, SHORT_SESSION, "limit=101");
    first.await_record(0, 100);
    first.ask("commit 0 100");
    retry(&mut first);
    app.stop(&mut first);
    pod_a.stop();

    // This sidecar never sees a commit.
    let pod_b = journal.sidecar("b", "--set detect.commit_stalled_after=2s");
    let mut second = app.reader(&pod_b.address, client, "limit=1");
    second.await_record(0, 100);
    (0..5).for_each(|_| retry(&mut second));
    assert_eq!(second.records(0), [100; 6]);

    let expected = app.own(json!({"severity": "warning", "state": "open", "offset": 100}));
    let alarms = repeating(|| retry(&mut second), || [&pod_b, &hub].map(|each| each.assert_alarms([expected.clone()])));
    for [stuck] in alarms {
        assert!(stuck["kind"] == "replay_loop" || stuck["kind"] == "commit_stalled", "{stuck:#}");
    }
}

for_clients!(a_reader_whose_offsets_hang_in_a_transaction_never_starts: java = "java", librdkafka = "librdkafka",);
fn a_reader_whose_offsets_hang_in_a_transaction_never_starts(client: &str) {
    let (app, proxy) = (App::new(1, 1000), proxy(IMPATIENT));
    app.admin("set-committed GROUP TOPIC 0 100");
    let settings = app.fill_in("transactional.id=GROUP transaction.timeout.ms=600000");
    let mut hanging = producer("producer-librdkafka", &KAFKA, &app.topic, &settings);
    hanging.ask("begin");
    hanging.ask(&app.fill_in("offsets GROUP TOPIC 0 200"));
    let stable = offset_fetch(&app.group, &app.topic).with_require_stable(true);
    let answer = Raw::connect(&KAFKA.bootstrap(), "test").call(7, &stable);
    assert_eq!(answer.topics[0].partitions[0].error_code, UNSTABLE_OFFSET_COMMIT);
    let mut reader = app.reader(&proxy.address, client, "isolation.level=read_committed commit=auto");
    reader.await_line("assigned");

    let [blocked] =
        proxy.assert_alarms([app.own(json!({"kind": "transaction_blocked", "severity": "warning", "state": "open"}))]);
    assert_eq!(reader.records(0), [] as [i64; 0]);
    assert_says(&blocked, "transaction", &["pause()"]);

    hanging.ask("abort");
    reader.await_record(0, 999);
    assert_eq!(reader.records(0), Vec::from_iter(100..1000));
    proxy.assert_alarms([json!({"id": blocked["id"], "state": "resolved"})]);
}
