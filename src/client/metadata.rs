//! The cluster, its topics, and who is in charge of a partition or a group.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, MetadataRequest};

use super::routing::{Outcomes, Routed};
use super::{Client, Error, Operation, TopicPartition, text};
use crate::model::{HostPort, Name, TopicId};

#[derive(Clone, Debug)]
pub struct Metadata {
    pub cluster_id: Option<Name>,
    /// By node id. A broker that is known to be down is not listed.
    pub brokers: BTreeMap<i32, HostPort>,
    pub topics: BTreeMap<Name, Result<Topic, Error>>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub id: Option<TopicId>,
    pub partitions: BTreeMap<i32, Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&Topic, Error> {
        let topic = self.topics.get(name).ok_or_else(|| Error::UnknownTopic(name.into()))?;
        topic.as_ref().map_err(Error::clone)
    }

    pub fn leader(&self, of: &TopicPartition) -> Result<&HostPort, Error> {
        let partition = self.topic(&of.topic)?.partitions.get(&of.partition);
        let leader = partition.ok_or_else(|| Error::UnknownPartition(of.clone()))?.leader;
        leader.and_then(|node| self.brokers.get(&node)).ok_or_else(|| Error::NoLeader(of.clone()))
    }
}

impl Client {
    /// It never creates a topic. With no names, it tells only of the cluster.
    pub async fn metadata(&self, topics: &[Name]) -> Result<Metadata, Error> {
        self.retrying(|| self.try_metadata(Some(topics))).await
    }

    /// With every topic that we may describe.
    pub async fn all_metadata(&self) -> Result<Metadata, Error> {
        self.retrying(|| self.try_metadata(None)).await
    }

    pub(super) async fn try_metadata(&self, topics: Option<&[Name]>) -> Result<Metadata, Error> {
        let named = |name: &Name| MetadataRequestTopic::default().with_name(Some(text(name)));
        let topics = topics.map(|topics| BTreeSet::from_iter(topics).into_iter().map(named).collect());
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let reply = self.pool.call_any(&request).await?;
        let brokers = reply.brokers.iter().filter_map(|node| Some((node.node_id.0, address(&node.host, node.port)?)));
        let metadata = Metadata {
            cluster_id: reply.cluster_id.as_deref().map(Name::from),
            brokers: brokers.collect(),
            topics: reply.topics.iter().filter_map(topic).collect(),
        };
        self.pool.remember(metadata.brokers.values().cloned());
        Ok(metadata)
    }
}

fn topic(reply: &MetadataResponseTopic) -> Option<(Name, Result<Topic, Error>)> {
    let name = Name::from(reply.name.as_ref()?.as_str());
    let outcome = match Error::check("Metadata", reply.error_code, || Operation::Describe.on_topic(&name)) {
        Ok(()) => Ok(Topic {
            id: (!reply.topic_id.is_nil()).then(|| TopicId(reply.topic_id.into_bytes())),
            partitions: reply.partitions.iter().map(partition).collect(),
        }),
        Err(error)
            if error.is(ResponseError::UnknownTopicOrPartition) || error.is(ResponseError::InvalidTopicException) =>
        {
            Err(Error::UnknownTopic(name.clone()))
        }
        Err(error) => Err(error),
    };
    Some((name, outcome))
}

fn partition(reply: &MetadataResponsePartition) -> (i32, Partition) {
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|node| node.0).collect();
    let leader = Some(reply.leader_id.0).filter(|&node| node >= 0);
    (
        reply.partition_index,
        Partition {
            leader,
            leader_epoch: reply.leader_epoch,
            replicas: ids(&reply.replica_nodes),
            in_sync: ids(&reply.isr_nodes),
        },
    )
}

fn address(host: &str, port: i32) -> Option<HostPort> {
    Some(HostPort { host: host.into(), port: port.try_into().ok()? })
}

impl Routed for TopicPartition {
    async fn locate(client: &Client, partitions: &[Self]) -> Result<Outcomes<Self, HostPort>, Error> {
        let topics: Vec<Name> = partitions.iter().map(|partition| partition.topic.clone()).collect();
        let metadata = client.try_metadata(Some(&topics)).await?;
        Ok(partitions.iter().map(|partition| (partition.clone(), metadata.leader(partition).cloned())).collect())
    }
}

/// A name on its own is a group's.
impl Routed for Name {
    async fn locate(client: &Client, groups: &[Self]) -> Result<Outcomes<Self, HostPort>, Error> {
        let keys = groups.iter().map(|group| text(group)).collect();
        let reply = match client.pool.call_any(&FindCoordinatorRequest::default().with_coordinator_keys(keys)).await {
            Err(Error::Unsupported { .. }) => return locate_one_by_one(client, groups).await,
            reply => reply?,
        };
        let found = reply.coordinators.iter();
        Ok(found.map(|found| coordinator(&found.key, found.error_code, &found.host, found.port)).collect())
    }
}

/// Before Kafka 3.0, a request names one group.
async fn locate_one_by_one(client: &Client, groups: &[Name]) -> Result<Outcomes<Name, HostPort>, Error> {
    let mut outcomes = Outcomes::new();
    for group in groups {
        let reply = client.pool.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        outcomes.extend([coordinator(group, reply.error_code, &reply.host, reply.port)]);
    }
    Ok(outcomes)
}

fn coordinator(group: &str, code: i16, host: &str, port: i32) -> (Name, Result<HostPort, Error>) {
    const API: &str = "FindCoordinator";
    let checked = Error::check(API, code, || Operation::Describe.on_group(group));
    (group.into(), checked.and_then(|()| address(host, port).ok_or_else(|| Error::left_out(API))))
}
