//! Reads the committed offsets of groups.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::partition::by_topic;
use super::routing::{Outcomes, Question};
use super::{Answers, Client, Error, Operation, TopicPartition, text};
use crate::model::{HostPort, Name};

/// Before Kafka 2.5, a broker cannot be asked to wait for a transaction that has just ended. Its markers take less.
const MARKERS_LAND_WITHIN: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub metadata: String,
}

/// `Ok(None)` is the coordinator's word that it has no offset for the partition.
pub type Commits = BTreeMap<TopicPartition, Result<Option<Commit>, Error>>;

impl Client {
    /// For each group, the named partitions, or with `None` all that it has committed. The broker leaves
    /// topics that we may not describe out of "all" in silence. Offsets in open transactions do not show.
    pub fn committed(&self, groups: BTreeMap<Name, Option<Vec<TopicPartition>>>) -> Answers<Name, Commits> {
        let names = Vec::from_iter(groups.keys().cloned());
        self.route(AskCommits { groups, is_stable: false }, names)
    }

    /// The same, and never out of date, as a new coordinator's answer may otherwise be. A partition whose
    /// offset waits for a transaction is left out.
    pub fn stable_commits(&self, groups: BTreeMap<Name, Option<Vec<TopicPartition>>>) -> Answers<Name, Commits> {
        let names = Vec::from_iter(groups.keys().cloned());
        self.route(AskCommits { groups, is_stable: true }, names)
    }
}

struct AskCommits {
    groups: BTreeMap<Name, Option<Vec<TopicPartition>>>,
    is_stable: bool,
}

impl Question for AskCommits {
    type Key = Name;
    type Answer = Commits;
    const API: &'static str = "OffsetFetch";

    async fn ask(&self, client: &Client, broker: &HostPort, groups: &[Name]) -> Result<Outcomes<Name, Commits>, Error> {
        let question = |group: &Name| {
            let topic =
                |name, indexes| OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes);
            let topics = self.named(group).map(|partitions| by_topic(partitions, |each| each.partition, topic));
            OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics)
        };
        let request = OffsetFetchRequest::default()
            .with_require_stable(self.is_stable)
            .with_groups(groups.iter().map(question).collect());
        let reply = match client.pool.call(broker, &request).await {
            Err(Error::Unsupported { .. }) => return self.ask_one_by_one(client, broker, groups).await,
            reply => reply?,
        };
        Ok(reply.groups.iter().map(|group| (group.group_id.as_str().into(), self.commits(group))).collect())
    }
}

impl AskCommits {
    /// Before Kafka 3.0, a request names one group.
    async fn ask_one_by_one(
        &self,
        client: &Client,
        broker: &HostPort,
        groups: &[Name],
    ) -> Result<Outcomes<Name, Commits>, Error> {
        let (mut outcomes, mut is_stable) = (Outcomes::new(), self.is_stable);
        for group in groups {
            let topic =
                |name, indexes| OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes);
            let topics = self.named(group).map(|partitions| by_topic(partitions, |each| each.partition, topic));
            let request = OffsetFetchRequest::default()
                .with_group_id(text(group))
                .with_topics(topics)
                .with_require_stable(is_stable);
            let reply = match client.pool.call(broker, &request).await {
                Err(Error::Unsupported { .. }) if is_stable => {
                    is_stable = false;
                    tokio::time::sleep(MARKERS_LAND_WITHIN).await;
                    client.pool.call(broker, &request.with_require_stable(false)).await
                }
                reply => reply,
            };
            outcomes.insert(group.clone(), self.commits(&as_group(group, reply?)));
        }
        Ok(outcomes)
    }

    fn named(&self, group: &str) -> Option<&[TopicPartition]> {
        self.groups.get(group)?.as_deref()
    }

    fn commits(&self, group: &OffsetFetchResponseGroup) -> Result<Commits, Error> {
        Error::check(Self::API, group.error_code, || Operation::Describe.on_group(&group.group_id))?;
        let named = self.named(&group.group_id).unwrap_or_default();
        let mut commits: Commits = named.iter().map(|each| (each.clone(), Err(Error::left_out(Self::API)))).collect();
        for topic in &group.topics {
            for stored in &topic.partitions {
                let partition = TopicPartition::new(&topic.name, stored.partition_index);
                if stored.error_code == ResponseError::UnstableOffsetCommit.code() {
                    commits.remove(&partition);
                    continue;
                }
                let commit = (stored.committed_offset >= 0).then(|| Commit {
                    offset: stored.committed_offset,
                    leader_epoch: Some(stored.committed_leader_epoch).filter(|&epoch| epoch >= 0),
                    metadata: stored.metadata.as_deref().unwrap_or_default().to_owned(),
                });
                let checked = Error::check(Self::API, stored.error_code, || Operation::Describe.on_topic(&topic.name));
                commits.insert(partition, checked.map(|()| commit));
            }
        }
        Ok(commits)
    }
}

/// An old reply in the form of a new one.
fn as_group(group: &str, reply: OffsetFetchResponse) -> OffsetFetchResponseGroup {
    let topics = reply.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|stored| {
            OffsetFetchResponsePartitions::default()
                .with_partition_index(stored.partition_index)
                .with_committed_offset(stored.committed_offset)
                .with_committed_leader_epoch(stored.committed_leader_epoch)
                .with_metadata(stored.metadata)
                .with_error_code(stored.error_code)
        });
        OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponseGroup::default()
        .with_group_id(text(group))
        .with_error_code(reply.error_code)
        .with_topics(topics.collect())
}
