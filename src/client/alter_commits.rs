//! Sets and removes a group's committed offsets, from outside the group.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest};

use super::partition::by_topic;
use super::routing::{Outcomes, Question};
use super::{Client, Commit, Error, Operation, TopicPartition, text};
use crate::model::{HostPort, Name};

type Refusals = BTreeMap<TopicPartition, Error>;

impl Client {
    /// `None` removes a partition's offset. Gives the partitions that the broker refused.
    ///
    /// The broker takes offsets only while the group has no members, and does not compare them with the log.
    pub async fn alter_commits(
        &self,
        group: Name,
        commits: BTreeMap<TopicPartition, Option<Commit>>,
    ) -> Result<Refusals, Error> {
        let mut alter = Alter::default();
        for (partition, commit) in commits {
            match commit {
                Some(commit) => _ = alter.set.insert(partition, commit),
                None => alter.remove.push(partition),
            }
        }
        self.route_one(alter, group).await
    }
}

#[derive(Default)]
struct Alter {
    set: BTreeMap<TopicPartition, Commit>,
    remove: Vec<TopicPartition>,
}

impl Question for Alter {
    type Key = Name;
    type Answer = Refusals;
    const API: &'static str = "OffsetCommit";

    async fn ask(
        &self,
        client: &Client,
        broker: &HostPort,
        groups: &[Name],
    ) -> Result<Outcomes<Name, Refusals>, Error> {
        let mut outcomes = Outcomes::new();
        for group in groups {
            let mut refusals = Refusals::new();
            // Removals first: they take an ACL of their own, and without it nothing has changed yet.
            if !self.remove.is_empty() {
                refusals.extend(match self.remove(client, broker, group).await {
                    // Before Kafka 2.4 nothing removes an offset, but -1 is how a coordinator says that it has none.
                    Err(Error::Unsupported { .. }) => {
                        let none = Commit { offset: -1, leader_epoch: None, metadata: String::new() };
                        let blanks = self.remove.iter().map(|partition| (partition.clone(), none.clone()));
                        Self::set(client, broker, group, &blanks.collect()).await?
                    }
                    refused => refused?,
                });
            }
            if !self.set.is_empty() {
                refusals.extend(Self::set(client, broker, group, &self.set).await?);
            }
            // Repeating the others does no harm.
            let passing = refusals.values().find(|error| error.is_retriable()).cloned();
            outcomes.insert(group.clone(), passing.map_or(Ok(refusals), Err));
        }
        Ok(outcomes)
    }
}

impl Alter {
    async fn set(
        client: &Client,
        broker: &HostPort,
        group: &str,
        commits: &BTreeMap<TopicPartition, Commit>,
    ) -> Result<Refusals, Error> {
        let entry = |partition: &TopicPartition| {
            let commit = &commits[partition];
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(commit.offset)
                .with_committed_leader_epoch(commit.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(text(&commit.metadata)))
        };
        let topic = |name, partitions| OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions);
        let topics = by_topic(commits.keys(), entry, topic);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics);
        let mut refusals = Refusals::new();
        for topic in client.pool.call(broker, &request).await?.topics {
            let answers = topic.partitions.iter().map(|answer| (answer.partition_index, answer.error_code));
            refusals.extend(answers.filter_map(|answer| refusal(Self::API, group, &topic.name, answer)));
        }
        Ok(refusals)
    }

    async fn remove(&self, client: &Client, broker: &HostPort, group: &str) -> Result<Refusals, Error> {
        const API: &str = "OffsetDelete";
        let topics = by_topic(
            &self.remove,
            |each| OffsetDeleteRequestPartition::default().with_partition_index(each.partition),
            |name, partitions| OffsetDeleteRequestTopic::default().with_name(name).with_partitions(partitions),
        );
        let reply = client
            .pool
            .call(broker, &OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics))
            .await?;
        if reply.error_code != ResponseError::GroupIdNotFound.code() {
            Error::check(API, reply.error_code, || Operation::Delete.on_group(group))?;
        }
        let mut refusals = Refusals::new();
        for topic in reply.topics {
            let answers = topic.partitions.iter().map(|answer| (answer.partition_index, answer.error_code));
            refusals.extend(answers.filter_map(|answer| refusal(API, group, &topic.name, answer)));
        }
        Ok(refusals)
    }
}

fn refusal(
    api: &'static str,
    group: &str,
    topic: &str,
    (partition, code): (i32, i16),
) -> Option<(TopicPartition, Error)> {
    let is_about_group = code == ResponseError::GroupAuthorizationFailed.code();
    let needs = || if is_about_group { Operation::Read.on_group(group) } else { Operation::Read.on_topic(topic) };
    Error::check(api, code, needs).err().map(|error| (TopicPartition::new(topic, partition), error))
}
