//! Copies recover nothing until an application reads them. This finds who reads the target, and sets a group's start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;

use super::{Error, bounds};
use crate::client::{self, Client, Commit, Membership, TopicPartition};
use crate::model::Name;
use crate::report::words::{count, list, quoted};

/// A broker that is down must not hold up a recovery for a remark.
const ASK_FOR: Duration = Duration::from_secs(10);
const MAX_TOLD: usize = 10;

/// Where the copies begin, or will, in each partition of the target that gets any.
pub struct Starts {
    pub topic: Name,
    offsets: BTreeMap<TopicPartition, i64>,
}

type Offsets = BTreeMap<TopicPartition, i64>;

impl Starts {
    /// A partition may be named many times, each with its first copy if there is one yet.
    pub async fn find(
        client: &Client,
        topic: Name,
        copies: impl IntoIterator<Item = (i32, Option<i64>)>,
    ) -> Result<Self, Error> {
        let mut firsts = BTreeMap::new();
        for (partition, first) in copies {
            let known = firsts.entry(TopicPartition::new(&topic, partition)).or_insert(i64::MAX);
            *known = first.map_or(*known, |first| first.min(*known));
        }
        for (partition, first) in &mut firsts {
            let log = bounds(client, partition).await?;
            *first = (*first).min(log.high_watermark).max(log.log_start);
        }
        Ok(Self { topic, offsets: firsts })
    }

    /// A sentence or two on each group that reads the target.
    pub async fn readers(&self, client: &Client) -> Vec<String> {
        let topic = &self.topic;
        let unknown = |why: &dyn std::fmt::Display| vec![format!("Which groups read {topic} is unknown: {why}.")];
        match tokio::time::timeout(ASK_FOR, self.ask(client)).await {
            _ if self.offsets.is_empty() => Vec::new(),
            Err(_) => unknown(&"a broker does not answer"),
            Ok(Err(error)) => unknown(&error),
            Ok(Ok(lines)) if lines.is_empty() => vec![format!(
                "No group reads {topic}. One that starts there with auto.offset.reset=latest would miss the copies: \
                 while it is stopped, run this with --set-start GROUP."
            )],
            Ok(Ok(mut lines)) => {
                let more = lines.drain(MAX_TOLD.min(lines.len())..).count();
                lines.extend((more > 0).then(|| format!("The same may hold for {}.", count(more, "more group"))));
                lines
            }
        }
    }

    async fn ask(&self, client: &Client) -> Result<Vec<String>, client::Error> {
        let mut groups = BTreeMap::new();
        for broker in client.metadata(&[]).await?.brokers.values() {
            groups.extend(client.groups_in_use(broker).await?);
        }
        let active = groups.iter().filter(|(_, has_members)| **has_members).map(|(group, _)| group.clone());
        let memberships: Vec<_> = client.memberships(active.collect()).collect().await;
        let reading = BTreeSet::from_iter(
            memberships
                .iter()
                .filter(|(_, it)| it.as_ref().is_ok_and(|it| self.is_read_by(it)))
                .map(|(group, _)| group),
        );
        let mut stored = self.stored(client, groups.keys()).await;
        let describe = |(group, has_members): (&Name, &bool)| {
            let stored = stored.remove(group).and_then(Result::ok).unwrap_or_default();
            match reading.contains(group) {
                true => Some(format!("{group} is reading {}.", self.topic)),
                false => (!stored.is_empty()).then(|| self.describe_idle(group, *has_members, &stored)),
            }
        };
        Ok(groups.iter().filter_map(describe).collect())
    }

    fn is_read_by(&self, membership: &Membership) -> bool {
        let Membership::Members(members) = membership else { return false };
        members.iter().flat_map(|member| member.topics.iter().flatten()).any(|topic| *topic == self.topic)
    }

    fn describe_idle(&self, group: &Name, has_members: bool, stored: &Offsets) -> String {
        let state = if has_members { "has no member on" } else { "is stopped, and has offsets on" };
        let mut line = format!("{group} {state} {}. It would start at {}", self.topic, places(stored));
        line += &match stored.iter().filter(|(partition, offset)| self.offsets.get(partition) < Some(offset)).count() {
            0 => ", so it gets the copies.".to_owned(),
            past => format!(", which is past the first copy on {}.", count(past, "partition")),
        };
        if let missing @ 1.. = self.offsets.len().saturating_sub(stored.len()) {
            let (partitions, group) = (count(missing, "partition"), quoted(group));
            line += &format!(
                " On {partitions} it has none, and goes by auto.offset.reset unless you add --set-start {group}."
            );
        }
        line
    }

    async fn stored(
        &self,
        client: &Client,
        groups: impl IntoIterator<Item = &Name>,
    ) -> BTreeMap<Name, Result<Offsets, client::Error>> {
        let asked = groups.into_iter().map(|group| (group.clone(), Some(self.offsets.keys().cloned().collect())));
        let answers = client.committed(asked.collect()).map(|(group, commits)| {
            let offset = |(partition, commit): (_, Result<Option<Commit>, _>)| {
                commit.transpose().map(|commit| commit.map(|commit| (partition, commit.offset)))
            };
            (group, commits.and_then(|commits| commits.into_iter().filter_map(offset).collect()))
        });
        answers.collect().await
    }

    /// Gives `group` the first copy wherever it has no offset, and takes it back to what it is known to have `skipped`.
    /// Any other offset stays, since the group may have read the copies below it. Says what it did, or would do.
    pub async fn set(&self, client: &Client, group: &Name, skipped: &Offsets, execute: bool) -> Result<String, Error> {
        let stored = self.stored(client, [group]).await.remove(group).transpose()?.unwrap_or_default();
        let wanted = |(partition, first): (&TopicPartition, &i64)| {
            let offset = match stored.get(partition) {
                None => *first,
                Some(stored) => skipped.get(partition).map(|from| *from.max(first)).filter(|from| from < stored)?,
            };
            Some((partition.clone(), offset))
        };
        let wanted = Offsets::from_iter(self.offsets.iter().filter_map(wanted));
        if wanted.is_empty() {
            return Ok(format!("{group} needs no start on {}, and is left as it is.", self.topic));
        }
        let is_running = client.membership(group.clone()).await? != Membership::Empty;
        let stop_it = format!("{group} has members, and Kafka takes its offsets only once they have stopped");
        match (execute, is_running) {
            (false, true) => return Ok(format!("Warning: {stop_it}.")),
            (false, false) => return Ok(format!("{group} would be set to start at {}.", places(&wanted))),
            (true, true) => return Err(Error::Other(format!("--set-start: {stop_it}; nothing was delivered"))),
            (true, false) => {}
        }
        let commit = |offset| Some(Commit { offset, leader_epoch: None, metadata: String::new() });
        let commits = wanted.iter().map(|(partition, offset)| (partition.clone(), commit(*offset)));
        match client.alter_commits(group.clone(), commits.collect()).await?.pop_first() {
            Some((partition, error)) => {
                Err(Error::Other(format!("--set-start: cannot set {group} on {partition}: {error}")))
            }
            None => Ok(format!("{group} is set to start at {}.", places(&wanted))),
        }
    }
}

fn places(offsets: &Offsets) -> String {
    list(offsets.iter().map(|(partition, offset)| format!("{partition} offset {offset}")))
}
