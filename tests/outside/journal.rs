//! What a journal holds and how much of it is read, and one that is missing, refuses, is down or holds rubbish.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::command_line::assert_refused;
use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::history::StateDir;
use crate::support::journal::Journal;
use crate::support::kafka::{KAFKA, Kafka, consumer};
use crate::support::offsetwatch::Offsetwatch;
use crate::support::outcome::{Outcome, Saved};
use crate::support::scene::Scene;
use crate::support::{ensure, eventually, unique};

#[track_caller]
fn await_journal_spot(process: &Offsetwatch, words: &str) {
    let is_it = |spot: &Value| spot["reason"] == "journal" && spot["detail"].as_str().unwrap().contains(words);
    eventually(|| {
        ensure(process.blind_spots().iter().any(is_it), || format!("no `{words}` in {}", process.coverage()))
    });
    assert_eq!(process.metric("journal_up", &[]), Some(0.0));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_journal_with_its_own_credentials_is_never_created_and_takes_just_write_and_read() {
    let (topic, writer, reader) = (unique("journal"), unique("writer"), unique("reader"));
    let logins = [&writer, &reader].map(|user| GUARDED.login_as(user));
    let [to_write, to_read] = logins.each_ref().map(|login| {
        format!(
            "--set journal.bootstrap={} --set journal.topic={topic} --set journal.command_config={login}",
            GUARDED.sasl
        )
    });
    let (scene, hub) = (Scene::new(&to_write), Offsetwatch::hub(&to_read));
    let mut app = scene.reader_at_the_end("librdkafka", "");
    scene.commit(&mut app, 700);
    await_journal_spot(&scene.proxy, "not authorized");
    await_journal_spot(&hub, "not authorized");

    GUARDED.allow(&writer, Operation::Write, Resource::Topic, &topic);
    GUARDED.allow(&reader, Operation::Read, Resource::Topic, &topic);
    // This broker creates whatever topic a client asks it to.
    await_journal_spot(&scene.proxy, "there is no topic");
    GUARDED.kafka.admin(&format!("create {topic} 2"));
    hub.await_position(json!({"group": scene.group, "committed_offset": 700}));
    scene.proxy.await_journal("current");
    assert_eq!(app.records(0), Vec::from_iter(0..1000));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_loss_while_the_journal_is_down_is_found_once_it_is_back() {
    let mut elsewhere = Kafka::single("4.4.0", &[], "");
    let arguments = Journal::new(&elsewhere).arguments();
    let (mut scene, hub) =
        (Scene::new(&format!("{arguments} --set probe.enabled=false")), Offsetwatch::hub(&arguments));
    let mut app = scene.reader_at_the_end("librdkafka", "");
    scene.commit(&mut app, 600);
    hub.await_position(json!({"committed_offset": 600}));
    elsewhere.stop_broker(1, Signal::KILL);

    scene.admin("produce TOPIC 0 1");
    app.await_record(0, 1000);
    scene.close(&mut app);
    await_journal_spot(&scene.proxy, "cannot be written");
    await_journal_spot(&hub, "cannot be read");
    scene.proxy.stop();
    scene.admin("delete-group GROUP");
    scene.proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), &arguments);
    let _app = scene.reader("librdkafka", "reset=latest");
    scene.await_incident(json!({"kind": "started_without_offset"}));

    elsewhere.start_broker(1);
    let loss = hub.await_incident(json!({"kind": "offset_lost", "damage": {"skipped": {"from": 600, "to": 1001}}}));
    assert!(loss["evidence"].to_string().contains("may have committed more"), "{loss:#}");
    hub.await_journal("current");
    hub.assert_only_alarms(&[&loss]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn records_that_are_malformed_repeated_or_newer_are_counted_and_skipped() {
    let journal = Journal::new(&KAFKA);
    let mut scene = Scene::new(&format!("{} --instance pod", journal.arguments()));
    let mut app = scene.reader_at_the_end("librdkafka", "");
    scene.commit(&mut app, 300);
    scene.commit(&mut app, 600);
    // Only the flush at exit can have this one.
    scene.proxy.process.signal(Signal::INT);
    scene.proxy.process.await_exit();
    let records = journal.records();
    let (partition, old) =
        records.iter().find(|(_, record)| record["positions"][0]["committed_offset"] == 300).unwrap();
    let changed = |pointer: &str, value: Value| {
        let mut record = old.clone();
        (record["sequence"], *record.pointer_mut(pointer).unwrap()) = (json!(1_000_000), value);
        record.to_string().into_bytes()
    };
    let rubbish = vec![
        old.to_string().into_bytes(),
        changed("/format", json!(2)),
        changed("/type", json!("of_next_year")),
        changed("/positions/0/log_start_offset", json!(i64::MIN)),
        changed("/positions", json!("none")),
        old.to_string().into_bytes()[..200].to_vec(),
        vec![0xff, 0x00],
        Vec::new(),
    ];
    journal.write(&mut journal.connect(), *partition, 0, rubbish);

    let hub = journal.hub("");
    for (outcome, count) in [("taken", records.len()), ("repeated", 1), ("newer", 2), ("malformed", 5)] {
        hub.await_metric("journal_records_total", &[("outcome", outcome)], Some(count as f64));
    }
    hub.await_position(json!({"committed_offset": 600, "assigned": false, "instance": "pod"}));
    hub.await_blind_spot(json!({"reason": "malformed", "count": 5}));
    assert_eq!(hub.alarms(), [] as [Value; 0]);

    // It is history like any other.
    let dump = Saved::new(records.iter().map(|(_, record)| format!("{record}\n")).collect::<String>());
    Outcome::of(&format!("export --group {} --from-log {dump}", scene.group)).expect(0, &[",0,600"]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    assert_refused("hub", 2, &["nothing to watch", "--bootstrap", "journal.bootstrap"]);
    assert_refused("hub --bootstrap localhost:1 --set probe.enabled=false", 2, &["probe.enabled"]);
    assert_refused("hub --set journal.topic=journal", 2, &["journal.bootstrap"]);
    assert_refused("hub --bootstrap localhost:1 --set journal.topic=a/b", 2, &["journal.topic", "a/b"]);
    assert_refused("hub --bootstrap localhost:1 --set hub.ignore_groups=^test-.*", 2, &["hub.ignore_groups", "test-*"]);
    assert_refused(
        "hub --set journal.bootstrap=localhost:1 --set journal.command_config=/none",
        2,
        &["journal.command_config"],
    );
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn steady_readers_are_published_as_advances_which_a_hub_follows() {
    for client in ["java", "librdkafka"] {
        let (journal, topic, group) = (Journal::new(&KAFKA), KAFKA.topic(1, 10), unique("group"));
        let (pod, hub) = (journal.sidecar("pod", "--set checkpoint.interval=1s"), journal.hub(""));
        let _reader = consumer(client, &pod.address, &topic, &format!("group={group} reset=earliest commit=auto"));
        let mut end = 10;
        // Now and then the whole position is due instead.
        eventually(|| {
            end += 10;
            KAFKA.produce(&topic, 0, 10);
            let ranges = json!([{"from": 0, "to": end, "status": "consumed"}]);
            hub.await_position(
                json!({"committed_offset": end, "high_watermark": end, "lag": 0, "ranges": ranges, "assigned": true}),
            );
            let is_whole = |(_, record): &(i32, Value)| record["positions"][0]["committed_offset"] == end;
            ensure(!journal.records().iter().any(is_whole), || "every commit came in a whole position".into())
        });
        hub.assert_all_is_well();

        let dump = Saved::new(journal.records().iter().map(|(_, record)| format!("{record}\n")).collect::<String>());
        Outcome::of(&format!("export --group {group} --from-log {dump}")).expect(0, &[&format!(",0,{end}")]);
        Outcome::of(&format!("audit --group {group} --from-log {dump}")).expect(0, &[&end.to_string()]);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_hub_with_its_folder_reads_only_the_end_of_the_journal_again() {
    let (journal, folder) = (Journal::dated_by_pods(&KAFKA, 1), StateDir::new());
    let hour_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1);
    journal.write(&mut journal.connect(), 0, hour_ago.as_millisecond(), vec![b"old".to_vec()]);
    let read_again = |journal: &Journal, more: &str| {
        let mut hub = journal.hub(more);
        let count = hub.metric("journal_records_total", &[("outcome", "malformed")]);
        hub.stop();
        count
    };
    let with_folder = format!("--state-dir {folder}");
    assert_eq!(
        [&*with_folder, &with_folder, &with_folder, ""].map(|more| read_again(&journal, more)),
        [Some(1.0), None, None, Some(1.0)]
    );

    let other = Journal::dated_by_pods(&KAFKA, 1);
    other.write(&mut other.connect(), 0, hour_ago.as_millisecond(), vec![b"old".to_vec()]);
    assert_eq!(read_again(&other, &with_folder), Some(1.0));
}
