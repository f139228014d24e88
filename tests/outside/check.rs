//! `check` finds each cause of lost offsets, and says what it could not look at.

use serde_json::{Value, json};

use crate::support::guarded::{GUARDED, Operation, Resource};
use crate::support::kafka::Kafka;
use crate::support::outcome::Outcome;
use crate::support::process::Process;
use crate::support::raw::{Raw, commit};
use crate::support::{ensure, eventually, unique};

pub fn audit(bootstrap: &str) -> Value {
    Outcome::of(&format!("check --output json --bootstrap {bootstrap}")).json()
}

/// Of the findings whose `field` is or holds `name`.
pub fn kinds(report: &Value, field: &str, name: &str) -> Vec<String> {
    let names = |value: &Value| value == name || value.as_array().is_some_and(|all| all.contains(&name.into()));
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| names(&finding[field]));
    findings.map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
}

pub fn group_at(kafka: &Kafka, topic: &str, offset: i64) -> String {
    let group = unique("group");
    kafka.admin(&format!("set-committed {group} {topic} 0 {offset}"));
    group
}

fn assert_commits_are_placed(kafka: &Kafka) {
    let ((trimmed, below), fresh) = (kafka.overtaken_group(), kafka.topic(1, 1000));
    let expected = [
        (below.clone(), vec!["commit_below_log_start"]),
        (group_at(kafka, &trimmed, 400), vec!["commit_near_log_start"]),
        (group_at(kafka, &trimmed, 460), vec![]),
        (group_at(kafka, &trimmed, 1000), vec![]),
        (group_at(kafka, &trimmed, 1001), vec!["commit_beyond_log_end"]),
        (group_at(kafka, &fresh, 0), vec![]),
    ];
    let report = audit(&kafka.bootstrap());
    for (group, expected) in expected {
        assert_eq!(kinds(&report, "group", &group), expected, "{report:#}");
    }
    assert_eq!(kinds(&report, "topics", "__consumer_offsets"), ["offsets_replication"]);
    assert_eq!(report["cluster_id"], kafka.admin("cluster-id"));
    let remedy = format!("--group {below} --topic {trimmed}:0 --reset-offsets --to-earliest");
    Outcome::of(&format!("check --bootstrap {}", kafka.bootstrap()))
        .expect(3, &["(commit 100, log 400 to 1000)", &remedy]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn commits_outside_the_log_or_near_its_start_are_found() {
    assert_commits_are_placed(&GUARDED.kafka);
}

mod matrix {
    use crate::support::kafka::KAFKA_3_9;

    #[test]
    #[ignore = "needs Kafka 3.9: run scripts/test --all"]
    fn the_same_on_kafka_3_9() {
        super::assert_commits_are_placed(&KAFKA_3_9);
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn risky_settings_and_records_about_to_expire_are_found() {
    let kafka = &GUARDED.kafka;
    // Its records are an hour old, which is 95% of this time.
    let expiring = kafka.topic_with(&["retention.ms=3800000"]);
    Process::lab(&format!("producer bootstrap={} topic={expiring}", kafka.bootstrap())).ask("send-varied 0 10");
    let (caught_up, _behind) = (group_at(kafka, &expiring, 10), group_at(kafka, &expiring, 2));
    let expected = [
        (kafka.topic_with(&["unclean.leader.election.enable=true"]), vec!["unclean_election"]),
        (kafka.topic_with(&["retention.ms=2592000000"]), vec!["offsets_retention"]),
        (kafka.topic_with(&["retention.ms=-1"]), vec!["offsets_retention"]),
        (kafka.topic_with(&["cleanup.policy=compact"]), vec![]),
        (kafka.topic_with(&[]), vec![]),
        (expiring, vec!["commit_near_log_start"]),
    ];
    let report = audit(&kafka.bootstrap());
    for (topic, expected) in expected {
        assert_eq!(kinds(&report, "topics", &topic), expected, "{report:#}");
    }
    assert_eq!(kinds(&report, "group", &caught_up), [""; 0]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_deleted_marker_is_no_loss_but_the_reset_that_follows_may_cause_one() {
    let kafka = &GUARDED.kafka;
    let topic = kafka.topic(1, 0);
    let mut writer =
        Process::lab(&format!("producer bootstrap={} topic={topic} transactional.id={topic}", kafka.bootstrap()));
    ["begin", "send 0 10", "commit"].iter().for_each(|command| _ = writer.ask(command));
    eventually(|| ensure(kafka.end(&topic, 0) == 11, || "the marker is not written".into()));
    let groups = [10, 9].map(|offset| group_at(kafka, &topic, offset));
    kafka.admin(&format!("delete-records {topic} 0 11"));
    let severities = || {
        let report = audit(&kafka.bootstrap());
        let of = |group: &String| {
            report["findings"].as_array().unwrap().iter().find(|each| each["group"] == *group).cloned()
        };
        groups.each_ref().map(|group| of(group).unwrap()["severity"].clone())
    };
    assert_eq!(severities(), ["info", "critical"]);
    kafka.produce(&topic, 0, 5);
    assert_eq!(severities(), ["warning", "critical"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_topics_that_streams_purges_are_a_risk_only_to_other_groups() {
    let (kafka, group, state) = (&GUARDED.kafka, unique("group"), tempfile::tempdir().unwrap());
    let (input, output, repartition) = (kafka.topic(1, 100), kafka.topic(1, 0), format!("{group}-keyed-repartition"));
    let settings = format!("application={group} input={input} output={output} state={}", state.path().display());
    let mut application =
        Process::lab(&format!("streams bootstrap={} repartition.purge.interval.ms=100 {settings}", kafka.bootstrap()));
    application.await_record(0, 99);
    eventually(|| {
        kafka.produce(&input, 0, 1);
        ensure(!kafka.admin(&format!("bounds {repartition} 0")).starts_with("0 "), || "nothing is purged".into())
    });
    application.close();
    kafka.produce(&repartition, 0, 1000);
    let report = audit(&kafka.bootstrap());
    assert_eq!([kinds(&report, "group", &group), kinds(&report, "topics", &repartition)], [[""; 0]; 2], "{report:#}");

    group_at(kafka, &repartition, kafka.end(&repartition, 0));
    assert_eq!(kinds(&audit(&kafka.bootstrap()), "topics", &repartition), ["offsets_retention"]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_groups_name_stays_text() {
    let kafka = &GUARDED.kafka;
    let (topic, _) = kafka.overtaken_group();
    let reply = Raw::connect(&kafka.bootstrap(), "app").call(8, &commit("a'; $(id)\u{1b}[2J\nb", &topic, 1));
    assert_eq!(reply.topics[0].partitions[0].error_code, 0);
    let said = [r"a'; $(id)\u{1b}[2J\nb has committed", r"--group $'a\'; $(id)\e[2J\nb' --topic"];
    let outcome = Outcome::of(&format!("check --bootstrap {}", kafka.bootstrap())).expect(3, &said);
    assert!(!outcome.stdout.contains('\u{1b}'));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn missing_acls_are_named_and_never_look_like_health() {
    let (guarded, user) = (&*GUARDED, unique("user"));
    let ((topic, group), login) = (guarded.kafka.overtaken_group(), guarded.login_as(&user));
    let check = format!("check --bootstrap {} --command-config {login}", guarded.sasl);
    Outcome::of(&check)
        .expect(1, &["NOT CHECKED", "DescribeConfigs on the cluster", "__consumer_offsets: not authorized"]);

    guarded.allow(&user, Operation::Describe, Resource::Topic, &topic);
    guarded.allow(&user, Operation::Describe, Resource::Group, &group);
    Outcome::of(&check).expect(3, &["commit_below_log_start", &format!("the settings of {topic}: not authorized")]);

    guarded.allow(&user, Operation::DescribeConfigs, Resource::Cluster, "kafka-cluster");
    guarded.allow(&user, Operation::DescribeConfigs, Resource::Topic, "*");
    guarded.allow(&user, Operation::Describe, Resource::Topic, "*");
    assert_eq!(Outcome::of(&format!("{check} --output json")).json()["unchecked"], json!([]));
}
