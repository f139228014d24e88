//! Checkpoints, and the state folder through kills, damage and a disk that fills.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::support::history::{REFUSED, StateDir, await_line, commit_through, proxy_to_coordinator};
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, has_fields};
use crate::support::outcome::Outcome;
use crate::support::{ensure, eventually, free_address, unique};

const OFTEN: &str = "--set checkpoint.interval=100ms";
const NEVER: &str = "--set checkpoint.interval=1d";

/// A hub exits. A proxy forwards, and says the same as a blind spot.
#[track_caller]
fn assert_is_kept_out_of(folder: &StateDir, said: &str) -> Offsetwatch {
    let [broker, admin] = [(); 2].map(|()| free_address());
    Outcome::of(&format!("hub --bootstrap {broker} --admin {admin} --state-dir {folder}")).expect(1, &[said]);
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} {OFTEN}"));
    commit_through(&proxy, "billing", 9);
    proxy.await_position(json!({"group": "billing", "committed_offset": 9}));
    let spot = proxy.await_blind_spot(json!({"reason": "state_dir"}));
    assert!(spot["detail"].as_str().unwrap().contains(said), "{spot}");
    proxy
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_position_is_written_at_revocation_and_at_exit_without_waiting_for_the_interval() {
    let (folder, topic, group) = (StateDir::new(), KAFKA.topic(1, 1000), unique("group"));
    let more = format!("--state-dir {folder} {NEVER} --set proxy.drain_timeout=0s");
    let mut proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), &more);
    let start_and_commit = |offset: i64| {
        let mut reader = consumer("librdkafka", &proxy.address, &topic, &format!("group={group} reset=earliest"));
        reader.await_record(0, 999);
        reader.ask(&format!("commit 0 {offset}"));
        reader
    };
    start_and_commit(300).close();
    let revoked = json!({"group": group, "committed_offset": 300, "assigned": false, "lag": 700});
    folder.await_written(revoked.clone());
    await_line(|| proxy.process.stdout().join("\n"), &revoked);

    let _reader = start_and_commit(800);
    proxy.await_position(json!({"committed_offset": 800}));
    assert!(!folder.text().contains(r#""committed_offset":800"#));
    proxy.process.signal(Signal::TERM);
    assert!(proxy.process.await_exit().success());
    folder.await_written(json!({"committed_offset": 800}));
    await_line(|| proxy.process.stdout().join("\n"), &json!({"committed_offset": 800}));
}

#[test]
fn an_incident_and_the_commit_before_it_are_written_at_once_to_private_files() {
    let folder = StateDir::new();
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} {NEVER}"));
    let _client = commit_through(&proxy, "billing", 5);
    proxy.await_position(json!({"committed_offset": 5}));
    commit_through(&proxy, "billing", REFUSED);
    folder.await_written(json!({"format": 1, "type": "incident", "count": 1}));
    folder.await_written(json!({"committed_offset": 5}));
    commit_through(&proxy, "billing", REFUSED);
    folder.await_written(json!({"type": "incident", "count": 2}));

    let mode = |path| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([folder.path(), folder.files().remove(0), folder.path().join("lock")].map(mode), [0o700, 0o600, 0o600]);
}

#[test]
fn a_second_writer_gets_the_folder_only_after_the_first_and_keeps_the_newer_commits() {
    let folder = StateDir::new();
    let mut first = proxy_to_coordinator(&format!("--state-dir {folder} {OFTEN}"));
    for (group, offset) in [("billing", 5), ("shipping", 7)] {
        commit_through(&first, group, offset);
        folder.await_written(json!({"group": group, "committed_offset": offset}));
    }
    let _second = assert_is_kept_out_of(&folder, &format!("another offsetwatch is writing to {folder}"));
    assert!(!folder.text().contains(r#""committed_offset":9"#));

    first.process.kill();
    folder.await_written(json!({"group": "billing", "committed_offset": 9}));
    for (group, offset) in [("billing", 9), ("shipping", 7)] {
        let exported = Outcome::of(&format!("export --group {group} --state-dir {folder}")).stdout;
        assert_eq!(exported, format!("{group},orders,0,{offset}"));
    }
}

#[test]
fn a_torn_line_is_skipped_and_reported() {
    let folder = StateDir::new();
    let mut proxy = proxy_to_coordinator(&format!("--state-dir {folder} {OFTEN}"));
    commit_through(&proxy, "billing", 5);
    folder.await_written(json!({"committed_offset": 5}));
    proxy.process.kill();
    let torn = folder.append(r#"{"format":1,"type":"checkpoint","at":"20"#);

    proxy.kill_and_restart();
    let spot = proxy.await_blind_spot(json!({"reason": "state_dir"}));
    assert!(spot["detail"].as_str().unwrap().contains(&format!("torn or damaged line: {}", torn.display())), "{spot}");
    eventually(|| ensure(folder.files().len() == 2, || "no new file".into()));
    await_line(|| std::fs::read_to_string(&folder.files()[1]).unwrap(), &json!({"committed_offset": 5}));
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_intact() {
    let folder = StateDir::new();
    let mut proxy = proxy_to_coordinator(&format!("--state-dir {folder}"));
    folder.await_written(json!({"type": "coverage"}));
    proxy.process.kill();
    let file = folder.append("{\"format\":2,\"kind\":\"new\"}\n");
    let before = (folder.files(), folder.text());
    assert_is_kept_out_of(&folder, &format!("{}, line 2, is in format 2", file.display()));
    assert_eq!((folder.files(), folder.text()), before);
}

#[test]
fn a_disk_that_takes_no_more_is_a_blind_spot_and_is_caught_up_with_afterwards() {
    let folder = StateDir::new();
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} {OFTEN}"));
    folder.await_written(json!({"type": "coverage"}));
    let limit_files = |current| {
        prlimit(Pid::from_raw(proxy.process.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    limit_files(Some(100));
    proxy.await_blind_spot(json!({"reason": "state_dir"}));
    commit_through(&proxy, "billing", 5);
    commit_through(&proxy, "billing", REFUSED);
    await_line(|| proxy.process.stdout().join("\n"), &json!({"type": "incident"}));
    assert!(!folder.text().contains("billing"));

    limit_files(None);
    folder.await_written(json!({"type": "incident", "group": "billing"}));
    folder.await_written(json!({"committed_offset": 5}));
}

#[test]
fn a_folder_in_format_1_opens_whole() {
    let folder = StateDir::copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1"));
    let read = |command: &str| {
        let outcome = Outcome::of(&format!("{command} --state-dir {folder}")).expect(0, &[]);
        assert!(!outcome.stderr.contains("skipped"), "{}", outcome.stderr);
        outcome
    };
    let loss = json!({"id": "7d82f585afc5", "damage": {"deleted": {"from": 100, "to": 400}, "skipped": {"from": 400, "to": 1000}}});
    assert!(has_fields(&read("incidents 7d82f585afc5 --output json").json(), &loss));
    assert_eq!(read("incidents --output json").json()["incidents"].as_array().unwrap().len(), 2);
    assert_eq!(read("export --group billing").stdout, "billing,orders,0,1000\nbilling,orders,1,900");
    assert_eq!(read("export --before-incident 7d82f585afc5").stdout, "billing,orders,0,100\nbilling,orders,1,700");

    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} --set history.max_age=36500d"));
    proxy.await_incident(loss);
    proxy.await_position(
        json!({"group": "billing", "partition": 0, "committed_offset": 1000, "committed_metadata": "mmmm\0"}),
    );
}
