//! What the engine wants the probe to ask a cluster, and what comes back.

use std::collections::{BTreeMap, BTreeSet};

use crate::conversation::Listed;
use crate::model::{Committed, Name, Row, Time, Topic};

/// Partitions are given by topic name and index.
#[derive(Debug, Default)]
pub struct Questions {
    /// The way to the cluster, to be repeated in the answers.
    pub path: Name,
    /// Brokers that clients have reached, the latest first.
    pub brokers: Vec<Name>,
    pub do_clients_authenticate: bool,
    /// Whose ids to look up. They include all that are named below.
    pub topics: BTreeSet<Name>,
    pub bounds: Vec<(Name, i32)>,
    /// By group.
    pub commits: BTreeMap<Name, Vec<(Name, i32)>>,
    /// Those of them that are share groups.
    pub share_groups: BTreeSet<Name>,
    /// Groups whose members to look up.
    pub members: BTreeSet<Name>,
}

/// Whatever could not be learned is left out.
#[derive(Debug, Default)]
pub struct Answers {
    pub path: Name,
    pub cluster_id: Option<Name>,
    /// Nothing here is older than this.
    pub requested_at: Time,
    pub topics: Vec<Topic>,
    pub deleted_topics: Vec<Name>,
    pub bounds: Vec<Row<Listed>>,
    /// By group, and only for topics that still existed afterwards: deleting one removes its offsets.
    pub commits: Vec<(Name, Vec<Row<Option<Committed>>>)>,
    pub shares: Vec<ShareAnswer>,
    /// The topics that each group's members are assigned. A group that is not here has not been looked up.
    pub members: BTreeMap<Name, Assigned>,
    /// The leader epoch of each partition of `__consumer_offsets`. It rises when a coordinator changes or restarts.
    pub coordinator_epochs: Vec<i32>,
}

#[derive(Debug)]
pub struct ShareAnswer {
    pub group: Name,
    pub delivery_limit: Option<i16>,
    pub offsets: Vec<Row<Option<ShareOffset>>>,
}

#[derive(Clone, Copy, Debug)]
pub struct ShareOffset {
    /// The brokers store it only now and then, so it trails behind the records that are done with.
    pub start: i64,
    /// The end of the log less the lag. It is too low by what was written between those two answers.
    pub done: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Assigned {
    NoMembers,
    Topics(BTreeSet<Name>),
    /// It has members, whose assignments cannot be told now.
    Unknown,
}

impl Answers {
    pub fn rows(&self) -> usize {
        let offsets = self.commits.iter().map(|(_, rows)| rows.len());
        self.topics.len()
            + self.bounds.len()
            + offsets.chain(self.shares.iter().map(|it| it.offsets.len())).sum::<usize>()
    }
}
