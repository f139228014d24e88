//! Makes a plan of a group's offsets as they were at some moment.
//!
//! A commit counts from when it was seen, not from the checkpoint that holds it. Commits between two
//! checkpoints are not all kept, so the one given may be an earlier one, and is never a later one.

mod doubts;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::plan::{Plan, Row};
use crate::engine::{Incident, Kind, Position};
use crate::history::{Latest, Order, Record};
use crate::model::Name;
use crate::report::words::{count, list};

pub enum Moment {
    Now,
    At(Timestamp),
    /// The incidents of one event.
    Before(Vec<Arc<Incident>>),
}

pub struct Export {
    pub plan: Plan,
    /// When the oldest and the newest of its commits were seen.
    pub seen: Option<(Timestamp, Timestamp)>,
    /// What the plan is known to lack.
    pub gaps: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("no position of that group is known")]
    UnknownGroup,
    #[error("the group has been seen reading, but no commit of it has")]
    NoCommit,
    #[error("that is a share group, whose offsets only kafka-share-groups.sh can set")]
    ShareGroup,
    #[error("no commit of that group is known from so early; the first is from {0}")]
    TooEarly(Timestamp),
    #[error("the group is in several clusters ({0}); choose one with --cluster")]
    SeveralClusters(String),
}

/// Takes records, and keeps what an export needs of them.
pub struct Collector {
    group: Name,
    cluster_id: Option<Name>,
    moment: Moment,
    /// The group's last commits up to the moment.
    then: Latest,
    /// Its positions and incidents as they last stood.
    now: Latest,
    first_commit: Option<Timestamp>,
}

impl Moment {
    fn includes(&self, at: Option<Timestamp>) -> bool {
        match self {
            Self::Now => true,
            Self::At(moment) => at.is_some_and(|at| at <= *moment),
            Self::Before(event) => at.is_some_and(|at| event.iter().all(|incident| at < incident.first_seen)),
        }
    }
}

impl Collector {
    pub fn new(group: Name, cluster_id: Option<Name>, moment: Moment, order: Order) -> Self {
        Self { group, cluster_id, moment, then: Latest::new(order), now: Latest::new(order), first_commit: None }
    }

    pub fn add(&mut self, record: Record) {
        match record {
            Record::Checkpoint(mut checkpoint) => {
                checkpoint.positions.retain(|position| self.concerns(&position.group, &position.cluster_id));
                self.now.add(Record::Checkpoint(checkpoint.clone()));
                checkpoint.positions.retain(|position| position.committed_offset.is_some_and(|offset| offset >= 0));
                // A commit that was found already made is dated by when it was found.
                checkpoint.positions.iter_mut().for_each(|it| Arc::make_mut(it).committed_at = it.committed_by());
                let times = checkpoint.positions.iter().filter_map(|position| position.committed_at);
                self.first_commit = times.chain(self.first_commit).min();
                checkpoint.positions.retain(|position| self.moment.includes(position.committed_at));
                // Between instances, the later commit must win over the later fetch.
                checkpoint.positions.iter_mut().for_each(|position| Arc::make_mut(position).fetched_at = None);
                self.then.add(Record::Checkpoint(checkpoint));
            }
            Record::Incident { ref incident, .. } if self.concerns(&incident.group, &incident.cluster_id) => {
                self.now.add(record);
            }
            Record::Incident { .. } | Record::Coverage(_) | Record::Recovery { .. } => {}
        }
    }

    pub fn finish(self) -> Result<Export, Refusal> {
        if self.now.positions().any(|sighted| sighted.position.unpack().share_group) {
            return Err(Refusal::ShareGroup);
        }
        let mut commits: Vec<Position> = self.then.positions().map(|sighted| sighted.position.unpack()).collect();
        let mut clusters: BTreeSet<_> = commits.iter().filter_map(|commit| commit.cluster_id.clone()).collect();
        clusters.extend(self.cluster_id.clone());
        if clusters.len() > 1 {
            return Err(Refusal::SeveralClusters(list(clusters)));
        }
        commits.sort_by_key(|commit| commit.committed_at);
        let mut chosen: BTreeMap<(Name, i32), Position> = BTreeMap::new();
        chosen.extend(commits.iter().filter_map(|c| Some(((c.topic.clone()?, c.partition), c.clone()))));
        if let Moment::Before(event) = &self.moment {
            event.iter().for_each(|incident| take_offset_of(incident, &mut chosen));
        }
        drop_deleted_topics(&mut chosen);
        if chosen.is_empty() {
            return Err(match self.first_commit {
                Some(first) if !self.moment.includes(Some(first)) => Refusal::TooEarly(first),
                _ if self.now.positions().next().is_some() => Refusal::NoCommit,
                _ => Refusal::UnknownGroup,
            });
        }
        let times = || chosen.values().filter_map(|commit| commit.committed_at);
        let rows: Vec<Row> = chosen.iter().filter_map(|(place, commit)| self.row(place, commit)).collect();
        let (mut gaps, warnings) = doubts::about(&rows, &self.now, &self.moment);
        if let dropped @ 1.. = self.then.dropped {
            gaps.push(format!("{} did not fit in memory", count(dropped, "partition")));
        }
        Ok(Export {
            plan: Plan::new(clusters.pop_first(), rows),
            seen: times().min().zip(times().max()),
            gaps,
            warnings,
        })
    }

    /// What was seen before any Metadata reply has no cluster id, and may be of any cluster.
    fn concerns(&self, group: &Option<Name>, cluster_id: &Option<Name>) -> bool {
        group.as_ref() == Some(&self.group)
            && (cluster_id.is_none() || self.cluster_id.is_none() || *cluster_id == self.cluster_id)
    }

    fn row(&self, (topic, partition): &(Name, i32), commit: &Position) -> Option<Row> {
        Some(Row {
            group: self.group.clone(),
            topic: topic.clone(),
            topic_id: commit.topic_id,
            partition: *partition,
            offset: commit.committed_offset?,
            leader_epoch: commit.committed_leader_epoch.filter(|epoch| *epoch >= 0),
            metadata: commit.committed_metadata.as_deref().map(str::to_owned),
        })
    }
}

/// A lost offset is the very last commit, which no checkpoint may have caught. A refused fetch is only
/// where the reader stood, which is better than nothing.
fn take_offset_of(incident: &Incident, chosen: &mut BTreeMap<(Name, i32), Position>) {
    let (Some(topic), Some(offset @ 0..)) = (incident.topic.clone(), incident.offset) else { return };
    let place = (topic, incident.partition);
    let is_better = match (incident.kind, chosen.get(&place)) {
        (Kind::OffsetLost, Some(known)) => known.committed_offset != Some(offset),
        (Kind::OffsetLost | Kind::OffsetOutOfRange, None) => true,
        _ => false,
    };
    if is_better {
        // Another commit's epoch would make the consumer suspect a truncation.
        chosen.insert(
            place,
            Position { topic_id: incident.topic_id, committed_offset: Some(offset), ..Position::default() },
        );
    }
}

/// Offsets in a topic that was deleted mean nothing in the one that took its name.
fn drop_deleted_topics(chosen: &mut BTreeMap<(Name, i32), Position>) {
    let mut by_time: Vec<_> = chosen.iter().collect();
    by_time.sort_by_key(|(_, commit)| (commit.committed_at.is_none(), commit.committed_at));
    let newest_ids: BTreeMap<_, _> =
        by_time.into_iter().filter_map(|((topic, _), commit)| Some((topic.clone(), commit.topic_id?))).collect();
    chosen.retain(|(topic, _), commit| commit.topic_id.is_none() || commit.topic_id.as_ref() == newest_ids.get(topic));
}
