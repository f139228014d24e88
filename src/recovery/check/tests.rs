//! States of the offsets topic that take a real cluster too long to reach.

use super::*;
use crate::client::{Metadata, Partition, Topic};

fn findings(offsets_topic: Result<Topic, Error>) -> Vec<Finding> {
    let metadata = Metadata {
        cluster_id: None,
        brokers: Default::default(),
        topics: [(OFFSETS_TOPIC.into(), offsets_topic)].into(),
    };
    offsets_topic::judge(&Survey::of(metadata), &Tools { bootstrap: "kafka:9092".to_owned() })
}

#[test]
fn a_partition_without_a_leader_is_critical_and_names_its_brokers() {
    let healthy = Partition { leader_epoch: 0, leader: Some(1), replicas: vec![1, 2, 3], in_sync: vec![1, 2, 3] };
    let orphaned = Partition { leader_epoch: 0, leader: None, replicas: vec![4, 5, 6], in_sync: vec![] };
    let found = findings(Ok(Topic { id: None, partitions: [(0, healthy), (7, orphaned)].into() }));
    let [Finding { severity: Severity::Critical, kind: "offsets_leaderless", summary, remedy, .. }] = &found[..] else {
        panic!("{} findings", found.len())
    };
    assert!(summary.contains("1 partition (7)") && remedy.contains("4, 5, 6"), "{summary} {remedy}");
}

#[test]
fn a_cluster_without_the_topic_is_no_alarm() {
    let found = findings(Err(Error::UnknownTopic(OFFSETS_TOPIC.into())));
    assert!(matches!(found[..], [Finding { severity: Severity::Info, kind: "offsets_topic_absent", .. }]));
}

#[test]
fn one_deleted_offset_is_a_record_on_a_cluster_that_has_never_had_a_transaction() {
    let partition = crate::client::TopicPartition::new("orders", 0);
    let mut survey = Survey::of(Metadata { cluster_id: None, brokers: Default::default(), topics: Default::default() });
    survey.commits.insert("billing".into(), [(partition.clone(), 10)].into());
    survey.bounds.insert(partition, crate::client::Bounds { log_start: 11, last_stable: 11, high_watermark: 11 });
    survey.may_have_markers = false;
    let found = commits::judge(&survey, &Tools { bootstrap: "kafka:9092".to_owned() });
    assert!(matches!(found[..], [Finding { severity: Severity::Critical, kind: "commit_below_log_start", .. }]));
}
