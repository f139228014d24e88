//! What is remembered across a kill, and the plans that `export` makes of it.

use std::fs::File;

use serde_json::json;

use crate::support::history::{StateDir, commit_through, proxy_to_coordinator};
use crate::support::kafka::{KAFKA, consumer};
use crate::support::offsetwatch::{Offsetwatch, command, has_fields};
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::{ensure, eventually, free_address, unique};

/// Reads all of `topic`, which has 1000 records in each partition, and commits the given offsets.
fn read_and_commit(proxy: &Offsetwatch, topic: &str, group: &str, offsets: &[i64]) -> Process {
    let mut reader = consumer("java", &proxy.address, topic, &format!("group={group} reset=earliest"));
    for (partition, offset) in offsets.iter().enumerate() {
        reader.await_record(partition as i32, 999);
        reader.ask(&format!("commit {partition} {offset} 3"));
        proxy.await_position(json!({"group": group, "partition": partition, "committed_offset": offset}));
    }
    reader
}

fn delete_group(group: &str) {
    let tool = format!("tool consumer.group.ConsumerGroupCommand --bootstrap-server {}", KAFKA.bootstrap());
    Outcome::awaiting(Process::lab(&format!("{tool} --delete --group {group}"))).expect(0, &["successful"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn offsets_that_vanish_while_it_is_down_are_lost_and_kafkas_own_tool_puts_them_back() {
    let (folder, topic, group) = (StateDir::new(), KAFKA.topic(2, 1000), unique("group, \"é\"").replace(' ', ""));
    let mut proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), &format!("--state-dir {folder}"));
    read_and_commit(&proxy, &topic, &group, &[600, 700]).close();
    folder.await_written(json!({"partition": 1, "committed_offset": 700, "assigned": false}));
    proxy.process.kill();
    delete_group(&group);

    proxy.kill_and_restart();
    proxy.await_position(json!({"group": group, "committed_offset": 600, "assigned": false}));
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={group} reset=latest"));
    let lost = |partition, from| json!({"kind": "offset_lost", "partition": partition, "offset": from, "damage": {"skipped": {"from": from, "to": 1000}}});
    let incidents = [lost(0, 600), lost(1, 700)].map(|lost| proxy.await_incident(lost));
    reader.ask("commit 0 1000");
    reader.close();
    folder.await_written(lost(1, 700));
    folder.await_written(json!({"committed_offset": 1000}));
    proxy.kill_and_restart();
    for incident in &incidents {
        proxy.await_incident(json!({"id": incident["id"], "state": "open", "damage": incident["damage"]}));
    }

    let id = incidents[0]["id"].as_str().unwrap();
    let export = |more: &str| Outcome::of(&format!("export --group {group} {more}"));
    export(&format!("--state-dir {folder}")).expect(0, &[",0,1000", "--before-incident"]);
    let csv = export(&format!("--before-incident {id} --state-dir {folder}")).expect(0, &["exported 2 offsets"]).stdout;
    assert_eq!(export(&format!("--before-incident {id} --url {}", proxy.admin)).stdout, csv);
    let (csv, servers) = (Saved::new(csv), KAFKA.bootstrap());
    let reset = format!("--bootstrap-server {servers} --group {group} --reset-offsets --from-file {csv} --execute");
    Outcome::awaiting(Process::lab(&format!("tool consumer.group.ConsumerGroupCommand {reset}"))).expect(0, &[]);
    assert_eq!([0, 1].map(|partition| KAFKA.committed(&group, &topic, partition)), [Some(600), Some(700)]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_last_commit_before_a_loss_is_exported_although_no_checkpoint_fell_between() {
    let (topic, group) = (KAFKA.topic(2, 1000), unique("group"));
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "--set checkpoint.interval=1d");
    read_and_commit(&proxy, &topic, &group, &[600, 700]).close();
    delete_group(&group);
    let mut reader = consumer("java", &proxy.address, &topic, &format!("group={group} reset=earliest commit=auto"));
    reader.await_record(1, 999);
    let incident = proxy.await_incident(json!({"kind": "offset_lost", "partition": 1}));

    let log = eventually(|| {
        let mut lines = proxy.process.stdout();
        lines.retain(|line| line.contains(r#""type":"incident""#));
        let is_complete = [600, 700].iter().all(|offset| lines.concat().contains(&format!(r#""offset":{offset}"#)));
        ensure(is_complete, || lines.join("\n")).map(|()| Saved::new(lines.join("\n")))
    });
    let id = incident["id"].as_str().unwrap();
    let mut from_pipe = command();
    from_pipe.args(["export", "--before-incident", id, "--from-log", "-"]).stdin(File::open(log.to_string()).unwrap());
    let csv = String::from_utf8(from_pipe.output().unwrap().stdout).unwrap();
    assert_eq!(csv, format!("{group},{topic},0,600\n{group},{topic},1,700\n"));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_live_group_is_exported_with_ids_epoch_and_metadata_and_what_is_missing_is_named() {
    let (topic, group) = (KAFKA.topic(3, 1000), unique("group"));
    let proxy = Offsetwatch::gateway(&KAFKA.bootstrap(), "");
    let _reader = read_and_commit(&proxy, &topic, &group, &[600]);
    let partial = format!("INCOMPLETE: this holds only 1 of 3 partitions of {topic}, and lacks 1, 2;");
    let export = Outcome::of(&format!("export --group {group} --format json --url {}", proxy.admin));
    let plan = export.expect(3, &[&partial]).json();
    let topic_id = KAFKA.admin(&format!("topic-id {topic}"));
    let row = &plan["offsets"][0];
    assert!(has_fields(row, &json!({"group": group, "topic_id": topic_id, "partition": 0, "offset": 600})), "{plan}");
    assert!(row.get("leader_epoch").is_some() && row["metadata"].as_str().unwrap().len() == 3, "{plan}");
    assert_eq!(plan["cluster_id"], KAFKA.admin("cluster-id"));
}

#[test]
fn every_source_gives_the_offsets_at_a_time() {
    let folder = StateDir::new();
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder} --set checkpoint.interval=100ms"));
    let times = [100, 200, 300].map(|offset| {
        commit_through(&proxy, "billing", offset);
        folder.await_written(json!({"committed_offset": offset}));
        proxy.await_position(json!({"committed_offset": offset}))["committed_at"].as_str().unwrap().to_owned()
    });
    eventually(|| ensure(proxy.process.stdout().concat().contains(":300,"), || "not on stdout".into()));
    let log = Saved::new(
        proxy.process.stdout().iter().rev().map(|line| format!("pod-1 | {line}\nnoise\n")).collect::<String>(),
    );

    for source in [format!("--url {}", proxy.admin), format!("--state-dir {folder}"), format!("--from-log {log}")] {
        let export = |more: &str| Outcome::of(&format!("export --group billing {source} {more}"));
        let offsets = [&format!("--at {}", times[0]), &format!("--at {}", times[1]), ""].map(|at| export(at).stdout);
        assert_eq!(offsets, [100, 200, 300].map(|offset| format!("billing,orders,0,{offset}")), "{source}");
        let hint = if source.starts_with("--url") { "--state-dir" } else { "" };
        export("--at 1h").expect(1, &[&format!("the first is from {}", times[0]), hint]);
    }
}

#[test]
fn a_mistake_gets_one_line_that_names_it_and_no_plan() {
    let (folder, absent, notes) = (StateDir::new(), StateDir::new(), Saved::new("hello"));
    let proxy = proxy_to_coordinator(&format!("--state-dir {folder}"));
    commit_through(&proxy, "=1+1", 5);
    proxy.await_position(json!({"committed_offset": 5}));
    let url = &proxy.admin;
    for (arguments, named) in [
        (format!("--group biling --url {url}"), "no position of that group"),
        (format!("--group =1+1 --url {url}"), "use JSON"),
        (format!("--before-incident abcdef --state-dir {folder}"), "no incident `abcdef`"),
        (format!("--group g --url {}", free_address()), "no offsetwatch answers"),
        (format!("--group g --url {url}/elsewhere"), "404"),
        (format!("--group g --state-dir {absent}"), "cannot read the folder"),
        (format!("--group g --state-dir {notes}"), "use --from-log"),
        (format!("--group g --from-log {folder}"), "use --state-dir"),
        (format!("--group g --from-log {notes}"), "is a record of offsetwatch"),
    ] {
        let outcome = Outcome::of(&format!("export {arguments}")).expect(1, &[named]);
        assert_eq!((outcome.stdout.len(), outcome.stderr.lines().count()), (0, 1), "{outcome:?}");
    }
    Outcome::of(&format!("export --group g --at 2026-12-25T02:10 --url {url}")).expect(2, &["no time zone"]);
    Outcome::of(&format!("export --group g --url {url} --state-dir {folder}")).expect(2, &["cannot be used with"]);
}

#[test]
fn readers_keep_up_with_a_small_folder_that_is_rotated_and_thinned_and_an_idle_group_stays() {
    const MAX_BYTES: usize = 64 << 10;
    let folder = StateDir::new();
    let settings = "--set checkpoint.interval=100ms --set history.max_size=64KiB";
    let mut proxy = proxy_to_coordinator(&format!("--state-dir {folder} {settings}"));
    commit_through(&proxy, "idle", 7);
    folder.await_written(json!({"group": "idle"}));
    let export_idle =
        || Outcome::of(&format!("export --group idle --state-dir {folder}")).expect(0, &["idle,orders,0,7"]);
    let mut offset = 0;
    eventually(|| {
        offset += 1;
        (0..8).for_each(|busy| drop(commit_through(&proxy, &format!("busy-{busy}"), offset)));
        assert!(!export_idle().stderr.contains("skipped"));
        let has_lost_first = !folder.files()[0].to_string_lossy().contains("/00000001-");
        ensure(has_lost_first, || format!("{:?}", folder.files()))
    });
    eventually(|| ensure(folder.text().len() <= MAX_BYTES, || format!("{} bytes", folder.text().len())));
    proxy.kill_and_restart();
    export_idle();
}
