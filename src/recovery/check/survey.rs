//! Gathers what the audit judges. Whatever cannot be had is noted, and the rest goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;

use super::OFFSETS_TOPIC;
use crate::client::{Acl, Bounds, Client, Config, Error, Metadata, Resource, TopicPartition};
use crate::model::Name;
use crate::recovery::retention::{self, Retention};
use crate::report::words::list;

const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const MAX_GROUPS_PER_REQUEST: usize = 100;
const TOPIC_KEYS: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];
const BROKER_KEYS: [&str; 2] = ["offsets.retention.minutes", "offsets.topic.replication.factor"];
/// A record is about to be deleted once it has used up this much of its topic's retention time.
pub const EXPIRING_PERCENT: u32 = 80;

pub struct Survey {
    pub metadata: Metadata,
    pub topic_configs: BTreeMap<Name, Config>,
    broker_configs: Vec<Config>,
    pub commits: BTreeMap<Name, BTreeMap<TopicPartition, i64>>,
    pub bounds: BTreeMap<TopicPartition, Bounds>,
    /// Records below this offset are about to be deleted.
    pub expiring_below: BTreeMap<TopicPartition, i64>,
    /// A cluster on which no transaction has ever begun has none.
    pub may_have_markers: bool,
    pub gaps: Gaps,
}

impl Survey {
    pub async fn take(client: &Client) -> Result<Self, Error> {
        let mut metadata = client.all_metadata().await?;
        // Only when it is asked for by name does a refusal differ from its absence.
        metadata.topics.extend(client.metadata(&[OFFSETS_TOPIC.into()]).await?.topics);
        let mut survey = Self::of(metadata);
        let transactions = client.metadata(&[TRANSACTIONS_TOPIC.into()]).await?;
        survey.may_have_markers = !matches!(transactions.topic(TRANSACTIONS_TOPIC), Err(Error::UnknownTopic(_)));
        survey.read_topics(client).await?;
        let groups = survey.read_brokers(client).await;
        // Commits first: read after the log's end, a healthy one could seem to lie beyond it.
        survey.read_commits(client, &groups).await;
        survey.read_logs(client).await;
        Ok(survey)
    }

    pub fn of(metadata: Metadata) -> Self {
        Self {
            metadata,
            topic_configs: BTreeMap::new(),
            broker_configs: Vec::new(),
            commits: BTreeMap::new(),
            bounds: BTreeMap::new(),
            expiring_below: BTreeMap::new(),
            may_have_markers: true,
            gaps: Gaps::default(),
        }
    }

    pub fn retention(&self, topic: &str) -> Option<Retention> {
        Retention::of(self.topic_configs.get(topic)?)
    }

    /// The lowest value that any broker has.
    pub fn broker_setting(&self, key: &str) -> Option<u32> {
        self.broker_configs.iter().filter_map(|config| config.get(key)).min()
    }

    async fn read_topics(&mut self, client: &Client) -> Result<(), Error> {
        let topics = self.metadata.topics.iter();
        let topics =
            topics.filter_map(|(name, topic)| self.gaps.keep("topic", name, topic.clone()).map(|_| name.clone()));
        let topics: Vec<Name> = topics.collect();
        for (topic, config) in client.topic_configs(&topics, &[&TOPIC_KEYS[..], &retention::KEYS].concat()).await? {
            self.topic_configs.extend(self.gaps.keep("the settings of", &topic, config).map(|config| (topic, config)));
        }
        Ok(())
    }

    /// Gives their groups.
    async fn read_brokers(&mut self, client: &Client) -> Vec<Name> {
        let asked = self.metadata.brokers.iter().map(|(&node, broker)| async move {
            (node, client.groups_of(broker).await, client.broker_config(node, broker, &BROKER_KEYS).await)
        });
        let mut groups = BTreeSet::new();
        for (node, coordinated, config) in join_all(asked).await {
            groups.extend(self.gaps.keep("the groups of broker", node, coordinated).unwrap_or_default());
            self.broker_configs.extend(self.gaps.keep("the settings of broker", node, config));
        }
        groups.into_iter().collect()
    }

    async fn read_commits(&mut self, client: &Client, groups: &[Name]) {
        for groups in groups.chunks(MAX_GROUPS_PER_REQUEST) {
            let mut answers = client.committed(groups.iter().map(|group| (group.clone(), None)).collect());
            while let Some((group, commits)) = answers.next().await {
                let Some(commits) = self.gaps.keep("group", &group, commits) else { continue };
                let offsets = commits.into_iter().filter_map(|(partition, commit)| {
                    Some((partition, self.gaps.keep("group", &group, commit)??.offset))
                });
                self.commits.insert(group.clone(), offsets.collect());
            }
        }
    }

    async fn read_logs(&mut self, client: &Client) {
        let mut answers = client.bounds(self.commits.values().flat_map(BTreeMap::keys).cloned());
        while let Some((partition, bounds)) = answers.next().await {
            self.bounds.extend(self.gaps.keep("the log of", &partition, bounds).map(|bounds| (partition, bounds)));
        }
        let now = Timestamp::now();
        let threshold = |partition: &TopicPartition| {
            let age = self.retention(&partition.topic)?.after? / 100 * EXPIRING_PERCENT;
            Some((partition.clone(), now.checked_sub(age).ok()?))
        };
        let mut answers = client.offsets_at(self.bounds.keys().filter_map(threshold).collect());
        while let Some((partition, found)) = answers.next().await {
            let Some(first_young) = self.gaps.keep("the age of", &partition, found) else { continue };
            let end = self.bounds.get(&partition).map(|bounds| bounds.high_watermark);
            self.expiring_below.extend(first_young.map(|found| found.offset).or(end).map(|offset| (partition, offset)));
        }
    }
}

/// What could not be had, gathered by cause so that one missing ACL is one line.
#[derive(Default)]
pub struct Gaps(BTreeMap<(&'static str, String), BTreeSet<String>>);

impl Gaps {
    fn keep<T>(&mut self, what: &'static str, name: impl Display, outcome: Result<T, Error>) -> Option<T> {
        let cause = match outcome {
            Ok(value) => return Some(value),
            // It was deleted a moment ago, or is the offsets topic of a new cluster.
            Err(Error::UnknownTopic(_)) => return None,
            Err(Error::Denied(Acl { operation, resource: Resource::Topic(_) })) => {
                format!("not authorized: it takes the ACL {operation} on the topic")
            }
            Err(error) => error.to_string(),
        };
        self.0.entry((what, cause)).or_default().insert(name.to_string());
        None
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|((what, cause), names)| format!("{what} {}: {cause}", list(names))).collect()
    }
}
