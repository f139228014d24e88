//! `audit`, from a process, its folder and its log. `deployment` holds it to a whole fleet's applications.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::alarms::ranges_of;
use crate::support::history::{StateDir, await_line, commit_through, proxy_to_coordinator};
use crate::support::kafka::KAFKA;
use crate::support::outcome::{Outcome, Saved};
use crate::support::process::Process;
use crate::support::scene::Scene;

/// The first partition, as in "0 consumed 100 skipped 400".
fn told(audit: &Value) -> String {
    let ranges = ranges_of(&audit["partitions"][0]);
    let rest = ranges.iter().map(|(_, to, status)| format!(" {status} {to}"));
    ranges.first().map(|first| first.0.to_string()).into_iter().chain(rest).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn every_source_accounts_for_each_offset_and_dates_a_loss() {
    let folder = StateDir::new();
    let scene = Scene::on(KAFKA.topic(1, 100), &format!("--state-dir {folder} --set checkpoint.interval=100ms"));
    let (group, topic, stdout) = (&scene.group, &scene.topic, || scene.proxy.process.stdout().join("\n"));
    let read_to = |reader: &mut Process, offset: i64| {
        reader.await_record(0, offset - 1);
        scene.commit(reader, offset);
        folder.await_written(json!({"committed_offset": offset}));
        await_line(stdout, &json!({"committed_offset": offset}));
        Timestamp::now()
    };
    let mut reader = scene.reader("java", "");
    let before = read_to(&mut reader, 100);
    scene.close(&mut reader);
    KAFKA.produce(topic, 0, 900);
    scene.admin("delete-records TOPIC 0 400");
    let mut reader = scene.reader("java", "reset=latest");
    let id = scene.await_incident(json!({"damage": {"skipped": {"from": 400, "to": 1000}}}))["id"].take();
    KAFKA.produce(topic, 0, 100);
    let after = read_to(&mut reader, 1100);
    KAFKA.produce(topic, 0, 100);
    read_to(&mut reader, 1200);

    let log = Saved::new(stdout());
    for source in [format!("--url {}", scene.proxy.admin), format!("--state-dir {folder}"), format!("--from-log {log}")]
    {
        let run = |flags: &str| Outcome::of(&format!("audit --group {group} {flags} {source}"));
        for (flags, status, ranges) in [
            ("--since 1h".to_owned(), 3, "0 consumed 100 deleted 400 skipped 1000 consumed 1200"),
            (format!("--until {before}"), 0, "0 consumed 100"),
            (format!("--since {before} --until {after}"), 3, "100 deleted 400 skipped 1000 consumed 1100"),
            (format!("--since {after} --topic {topic}"), 0, "1100 consumed 1200"),
        ] {
            let audit = run(&format!("{flags} -o json")).expect(status, &[]).json();
            assert_eq!((&told(&audit)[..], &audit["complete"]), (ranges, &json!(status == 0)), "{flags} {source}");
        }
        run("").expect(3, &[&format!("{topic} 0 400 1000 600 skipped"), "300 consumed, 600 skipped, 300 deleted"]);
        let row = format!("| {topic}/0 | 100 to 400 | 300 | deleted |");
        run("-o markdown").expect(3, &["**Not complete.**", &row]);
        let id = id.as_str().unwrap();
        Outcome::of(&format!("incidents {id} -o markdown {source}")).expect(0, &["## Audit", &row]);
    }
    let served = scene.proxy.get(&format!("/api/v1/audit?group={group}&topic=&since={after}&until="));
    assert_eq!(told(&serde_json::from_str(&served).unwrap()), "1100 consumed 1200");
}

#[test]
fn what_was_not_seen_is_not_vouched_for_and_a_bad_question_is_refused() {
    let proxy = proxy_to_coordinator("");
    for offset in [5, 9] {
        commit_through(&proxy, "billing", offset);
        proxy.await_position(json!({"committed_offset": offset}));
    }
    let run = |arguments: &str| Outcome::of(&format!("{arguments} --url {}", proxy.admin));
    assert_eq!(told(&run("audit --group billing -o json").expect(3, &[]).json()), "5 unwatched 9");
    run("audit --group billing --since 1h").expect(3, &["History does not reach back"]);
    let post_mortem = run("incidents -o markdown").expect(0, &["| orders/0 | 5 to 9 | 4 | unwatched |"]);
    assert!(!post_mortem.stdout.contains("No gap"), "{post_mortem:?}");

    run("audit --group biling").expect(1, &["no group `biling`"]);
    run("audit --group billing --since 1h --until 2h").expect(2, &["is later than"]);
    for (query, status) in
        [("group=biling", 404), ("group=billing&since=noon", 400), ("group=billing&sinse=1h", 400), ("", 400)]
    {
        assert_eq!(proxy.request(&format!("/api/v1/audit?{query}")).unwrap().0, status, "{query}");
    }
}

#[test]
fn a_folder_of_the_first_release_has_no_ranges_and_vouches_for_nothing() {
    for name in ["format-1", "format-1-sidecar", "format-1-hub"] {
        let source = format!("--state-dir {}/tests/fixtures/{name} -o json", env!("CARGO_MANIFEST_DIR"));
        let groups = Outcome::of(&format!("groups {source}")).json();
        let groups = Vec::from_iter(groups["groups"].as_array().unwrap().iter().filter_map(|it| it["group"].as_str()));
        assert!(!groups.is_empty());
        for group in groups {
            let audit = Outcome::of(&format!("audit --group {group} {source}")).expect(3, &[]).json();
            assert_eq!(audit["totals"]["consumed"], 0, "{audit}");
        }
    }
}
