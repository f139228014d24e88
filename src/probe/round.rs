//! One round of the probe's questions, each kind in one request to each broker.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;

use super::shares;
use crate::client::{Bounds, Client, Commit, Error, Membership, TopicPartition};
use crate::conversation::{Listed, ListedAs};
use crate::engine::{Answers, Assigned, Questions};
use crate::model::{Clock, Committed, Name, Row, Topic, TopicRef};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Gives all that it could learn, and why it could not learn the rest.
pub async fn ask(client: Client, questions: Box<Questions>, clock: Clock) -> (Answers, Vec<Error>) {
    let Questions { path, mut topics, bounds, commits, share_groups, members, .. } = *questions;
    let mut answers = Answers { path, requested_at: clock.now(), ..Answers::default() };
    let mut errors = Vec::new();
    // These two only make a verdict sharper, so what cannot be learned of them is no error.
    let is_offsets_topic_read = commits.is_empty() || !topics.insert(OFFSETS_TOPIC.into());
    let mut memberships = client.memberships(Vec::from_iter(members));
    while let Some((group, membership)) = memberships.next().await {
        answers.members.extend(membership.map(|membership| (group, assigned(membership))));
    }
    // Offsets first: one that went with its topic then meets a topic that is unknown, or has a new id.
    let commits = commits.into_iter().map(|(group, places)| (group, Vec::from_iter(places.into_iter().map(partition))));
    let (shared, commits) = commits.partition(|(group, _)| share_groups.contains(group));
    answers.shares = shares::ask(&client, shared, &mut errors).await;
    let commits = stored_offsets(&client, commits, &mut errors).await;
    let metadata = match client.metadata(&Vec::from_iter(topics)).await {
        Ok(metadata) => metadata,
        Err(error) => return (Answers { shares: Vec::new(), ..answers }, vec![error]),
    };
    let exists =
        |at: &TopicPartition| metadata.topic(&at.topic).is_ok_and(|topic| topic.partitions.contains_key(&at.partition));
    let coordinators = metadata.topic(OFFSETS_TOPIC).into_iter().flat_map(|topic| topic.partitions.values());
    answers.coordinator_epochs = coordinators.map(|partition| partition.leader_epoch).collect();
    for (name, topic) in metadata.topics.iter().filter(|(name, _)| is_offsets_topic_read || &***name != OFFSETS_TOPIC) {
        match topic {
            Err(Error::UnknownTopic(_)) => answers.deleted_topics.push(name.clone()),
            Ok(topic) => answers.topics.extend(topic.id.map(|id| Topic {
                name: name.clone(),
                id,
                partitions: topic.partitions.len() as u32,
            })),
            Err(error) => errors.push(error.clone()),
        }
    }
    for (group, stored) in commits {
        let rows = stored.into_iter().filter(|(at, _)| exists(at)).map(|(at, commit)| row(&at, commit.map(committed)));
        answers.commits.push((group, rows.collect()));
    }
    let mut bounds = client.bounds(bounds.into_iter().map(partition).filter(exists).collect::<Vec<_>>());
    while let Some((at, outcome)) = bounds.next().await {
        match outcome {
            Ok(bounds) => answers.bounds.extend(listed(bounds).map(|listed| row(&at, listed))),
            Err(error) => errors.push(error),
        }
    }
    (Answers { cluster_id: metadata.cluster_id, ..answers }, errors)
}

fn assigned(membership: Membership) -> Assigned {
    match membership {
        Membership::Empty => Assigned::NoMembers,
        Membership::Active { .. } => Assigned::Unknown,
        Membership::Members(members) => {
            let topics: Option<Vec<_>> = members.into_iter().map(|member| member.topics).collect();
            let topics = topics.map(|each| BTreeSet::from_iter(each.into_iter().flatten()));
            topics.filter(|topics| !topics.is_empty()).map_or(Assigned::Unknown, Assigned::Topics)
        }
    }
}

type Stored = Vec<(TopicPartition, Option<Commit>)>;

async fn stored_offsets(
    client: &Client,
    wanted: BTreeMap<Name, Vec<TopicPartition>>,
    errors: &mut Vec<Error>,
) -> Vec<(Name, Stored)> {
    let wanted = wanted.into_iter().map(|(group, places)| (group, Some(places)));
    let (mut answers, mut found) = (client.stable_commits(wanted.collect()), Vec::new());
    while let Some((group, outcome)) = answers.next().await {
        let commits = outcome.map_err(|error| errors.push(error)).into_iter().flatten().collect::<Vec<_>>();
        let stored =
            commits.into_iter().filter_map(|(at, commit)| Some((at, commit.map_err(|error| errors.push(error)).ok()?)));
        found.push((group, stored.collect()));
    }
    found
}

fn partition((topic, partition): (Name, i32)) -> TopicPartition {
    TopicPartition { topic, partition }
}

fn row<T>(at: &TopicPartition, data: T) -> Row<T> {
    Row { topic: TopicRef::Name(at.topic.clone()), partition: at.partition, data }
}

fn committed(Commit { offset, leader_epoch, metadata }: Commit) -> Committed {
    Committed { offset, leader_epoch, metadata: (!metadata.is_empty()).then(|| metadata.into()) }
}

fn listed(Bounds { log_start, last_stable, high_watermark }: Bounds) -> [Listed; 3] {
    [(ListedAs::LogStart, log_start), (ListedAs::LastStable, last_stable), (ListedAs::HighWatermark, high_watermark)]
        .map(|(what, offset)| Listed { what, offset })
}
