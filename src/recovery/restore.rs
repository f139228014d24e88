//! `restore`: compares a plan with the cluster, and then carries it out.

pub mod members;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;

use super::plan::{Plan, Removal, Row};
use crate::client::{Bounds, Client, Commit, Error, Metadata, TopicPartition};
use crate::model::{Name, TopicId};

/// What a plan would change, for each group and partition.
pub struct Preview {
    cluster_id: Option<Name>,
    groups: BTreeMap<Name, BTreeMap<TopicPartition, Step>>,
    /// Those that have no offset at all, also outside the plan.
    unknown_groups: Vec<Name>,
}

struct Step {
    topic_id: Option<TopicId>,
    log: Bounds,
    current: Option<Commit>,
    target: Option<Commit>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Client(#[from] Error),
    #[error("the plan is for cluster {planned}, but this is cluster {found}")]
    OtherCluster { planned: Name, found: Name },
    #[error("the plan is for {topic} with id {planned}, but that topic's id is {found}: it was created again")]
    OtherTopic { topic: Name, planned: TopicId, found: String },
}

impl Preview {
    /// The ids that a plan carries must be this cluster's. Gives the metadata for [`Self::take`].
    pub async fn identify(client: &Client, plan: &Plan) -> Result<Metadata, Refusal> {
        let metadata = client.metadata(&Vec::from_iter(plan.topics().map(|(topic, _)| topic.clone()))).await?;
        if let Some(planned) = plan.cluster_id.clone().filter(|planned| metadata.cluster_id.as_ref() != Some(planned)) {
            return Err(Refusal::OtherCluster { planned, found: metadata.cluster_id.unwrap_or("unknown".into()) });
        }
        for (topic, planned) in plan.topics() {
            let found = metadata.topic(topic)?.id;
            if let Some(planned) = planned.filter(|&planned| found != Some(planned)) {
                let found = found.map_or("unknown".to_owned(), |id| id.to_string());
                return Err(Refusal::OtherTopic { topic: topic.clone(), planned, found });
            }
        }
        Ok(metadata)
    }

    pub async fn take(client: &Client, plan: &Plan) -> Result<Self, Refusal> {
        let metadata = Self::identify(client, plan).await?;
        let keys = || plan.targets().map(|(key, _)| key);
        let logs: BTreeMap<_, _> = client.bounds(keys().map(|(_, partition)| partition)).collect().await;
        let logs = logs
            .into_iter()
            .map(|(partition, log)| Ok((partition, log?)))
            .collect::<Result<BTreeMap<_, _>, Error>>()?;
        let commits = read_commits(client, keys()).await?;

        let mut groups: BTreeMap<Name, BTreeMap<_, Step>> = BTreeMap::new();
        for (key, row) in plan.targets() {
            let (current, (group, partition)) = (commits.get(&key).cloned(), key);
            let step = Step {
                topic_id: metadata.topic(&partition.topic)?.id,
                log: *logs.get(&partition).ok_or_else(|| Error::UnknownPartition(partition.clone()))?,
                target: row.map(|row| target(row, current.as_ref())),
                current,
            };
            groups.entry(group).or_default().insert(partition, step);
        }
        let bare = groups.iter().filter(|(_, steps)| steps.values().all(|step| step.current.is_none()));
        let stored: BTreeMap<_, _> =
            client.committed(bare.map(|(group, _)| (group.clone(), None)).collect()).collect().await;
        let mut unknown_groups = Vec::new();
        for (group, commits) in stored {
            unknown_groups.extend(commits?.values().all(|commit| matches!(commit, Ok(None))).then_some(group));
        }
        Ok(Self { cluster_id: metadata.cluster_id, groups, unknown_groups })
    }

    /// Describes each target that lies outside its log.
    pub fn outside_logs(&self) -> Vec<String> {
        let describe = |(group, partition, step): (_, _, &Step)| {
            let (offset, Bounds { log_start, high_watermark, .. }) = (step.outside_log(&step.target)?, step.log);
            Some(format!("{offset} for {group} on {partition} (log {log_start} to {high_watermark})"))
        };
        self.steps().filter_map(describe).collect()
    }

    /// The plan that puts everything back as it is now.
    pub fn undo(&self) -> Plan {
        let mut plan = Plan::new(self.cluster_id.clone(), Vec::new());
        for (group, TopicPartition { topic, partition }, step) in self.steps() {
            let (group, topic, topic_id, partition) = (group.clone(), topic.clone(), step.topic_id, *partition);
            match step.current.clone() {
                None => plan.remove.push(Removal { group, topic, topic_id, partition }),
                Some(Commit { offset, leader_epoch, metadata }) => {
                    plan.offsets.push(Row {
                        group,
                        topic,
                        topic_id,
                        partition,
                        offset,
                        leader_epoch,
                        metadata: Some(metadata),
                    });
                }
            }
        }
        plan
    }

    pub fn undo_leaves_logs(&self) -> bool {
        self.steps().any(|(_, _, step)| step.outside_log(&step.current).is_some())
    }

    pub fn partitions(&self) -> usize {
        self.steps().count()
    }

    /// Commits, and reads the result back. Gives each cause of a partition not being as planned, with those partitions.
    pub async fn execute(&self, client: &Client) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let mut refusals = BTreeMap::new();
        for (group, steps) in &self.groups {
            let targets = steps.iter().map(|(partition, step)| (partition.clone(), step.target.clone()));
            refusals.insert(group, client.alter_commits(group.clone(), targets.collect()).await);
        }
        let stored =
            read_commits(client, self.steps().map(|(group, partition, _)| (group.clone(), partition.clone()))).await?;
        let mut failures: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (group, partition, step) in self.steps() {
            if offset(stored.get(&(group.clone(), partition.clone()))) == offset(step.target.as_ref()) {
                continue;
            }
            let refusal = refusals
                .get(group)
                .and_then(|refusals| refusals.as_ref().map_or_else(Some, |each| each.get(partition)));
            let overwritten = || "another offset was read back; is a reader with assign() still committing?".to_owned();
            failures
                .entry(refusal.map_or_else(overwritten, Error::to_string))
                .or_default()
                .push(format!("{group} on {partition}"));
        }
        Ok(failures)
    }

    fn steps(&self) -> impl Iterator<Item = (&Name, &TopicPartition, &Step)> {
        self.groups
            .iter()
            .flat_map(|(group, steps)| steps.iter().map(move |(partition, step)| (group, partition, step)))
    }
}

impl Step {
    fn outside_log(&self, commit: &Option<Commit>) -> Option<i64> {
        offset(commit.as_ref()).filter(|offset| !(self.log.log_start..=self.log.high_watermark).contains(offset))
    }
}

fn offset(commit: Option<&Commit>) -> Option<i64> {
    commit.map(|commit| commit.offset)
}

fn target(row: &Row, current: Option<&Commit>) -> Commit {
    match current {
        Some(current) if current.offset == row.offset && row.metadata.is_none() => current.clone(),
        _ => Commit {
            offset: row.offset,
            // An epoch from another topic of this name would make consumers wait for a leader that never comes.
            leader_epoch: row.leader_epoch.filter(|_| row.topic_id.is_some()),
            metadata: row.metadata.clone().unwrap_or_default(),
        },
    }
}

/// Of those that have one. Any error is an error of the whole, since unknown must not pass for none.
async fn read_commits(
    client: &Client,
    keys: impl Iterator<Item = (Name, TopicPartition)>,
) -> Result<BTreeMap<(Name, TopicPartition), Commit>, Error> {
    let mut questions: BTreeMap<Name, Option<Vec<TopicPartition>>> = BTreeMap::new();
    for (group, partition) in BTreeSet::from_iter(keys) {
        questions.entry(group).or_default().get_or_insert_default().push(partition);
    }
    let (mut answers, mut commits) = (client.committed(questions), BTreeMap::new());
    while let Some((group, stored)) = answers.next().await {
        for (partition, commit) in stored? {
            commits.extend(commit?.map(|commit| ((group.clone(), partition), commit)));
        }
    }
    Ok(commits)
}
