//! What the engine tells the outputs.

use std::sync::Arc;
use std::time::Duration;

use super::incident::{Incident, Kind, Outcome, Severity};
use super::inquiry::Questions;
use super::ledger::Key;
use super::position::Position;
use super::recovery::Recovery;
use crate::model::{BlindSpot, Name, Reason};

#[derive(Debug)]
pub enum Event {
    /// An incident as it now stands. `is_news` is false when only its count or evidence grew.
    Incident {
        incident: Arc<Incident>,
        is_news: bool,
    },
    /// A resolved incident has made room for newer ones.
    IncidentForgotten(Name),
    /// A position as it now stands, or `None` once it is no longer followed.
    Position(PositionKey, Option<Box<Position>>),
    /// A group has read what it had skipped, which other processes may not have seen.
    Recovery(Arc<Recovery>),
    Count(Labels, Counter, u64),
    Took(Timed, Duration),
    /// Whether a group's coordinator answers it. `None` once the group is no longer followed.
    Coordinator(Labels, Option<bool>),
    Probe(Box<Questions>),
    Blind(BlindSpot),
}

#[derive(Clone, Copy, Debug)]
pub enum Timed {
    Commit,
    /// Only for replies with records: an empty one has waited on purpose.
    Fetch,
    CoordinatorChange,
}

/// A position in one of the clusters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PositionKey(pub(super) u64, pub(super) Key);

impl PositionKey {
    /// A key that so many neighbouring partitions share, and the number of its own.
    pub fn in_block_of(mut self, partitions: i32) -> (Self, i32) {
        let index = self.1.partition.index;
        self.1.partition.index = index.div_euclid(partitions);
        (self, index)
    }

    #[cfg(test)]
    pub fn of_group(group: &str) -> Self {
        Self(0, Key::of(&group.into(), &Default::default()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Labels {
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    pub topic: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Counter {
    CommitFailures { error: String },
    FetchesOutOfRange,
    Incidents(Kind, Severity),
    DamagedOffsets(&'static str),
    Closed(Kind, Outcome),
    RecoveredOffsets,
    Rebalances,
    CoordinatorChanges,
}

impl Labels {
    pub(super) fn of(cluster_id: Option<&Name>, key: &Key) -> Self {
        Self {
            cluster_id: cluster_id.cloned(),
            group: key.reader.group().cloned(),
            topic: key.partition.topic().cloned(),
        }
    }
}

impl Event {
    pub(super) fn limit(detail: String) -> Self {
        Self::Blind(BlindSpot::new(Reason::Limit, detail))
    }
}
