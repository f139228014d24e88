//! A reader's accounts, and what is known of it across partitions.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::key::Partition;
use super::run::{MemberId, Run, Sidecar};
use super::slot::Slot;
use crate::engine::rules::Rule;
use crate::model::{Holder, Name, Time, TopicRef};

/// Members that are remembered beyond one for each partition.
const SPARE_MEMBERS: usize = 64;
const START_TOGETHER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Group {
    pub accounts: BTreeMap<Partition, Box<Slot>>,
    pub members: Vec<(MemberId, Member)>,
    /// The fewest partitions that each topic was seen to have while the group read it.
    pub topics: Vec<(TopicRef, u32)>,
    /// A broker that it reached, for advised commands.
    pub broker: Option<Name>,
    /// When its coordinator was last seen to fail or move, and the leader epoch under which that then served.
    pub failover_at: Option<Time>,
    pub coordinator_epoch: Option<i32>,
    /// When it was last seen with members, or with a commit that moved.
    pub active_at: Time,
    pub has_commits: bool,
    pub runs: RunsSeen,
    /// When it was first heard of.
    pub since: Time,
    /// The client that last added an account, and the one that last read.
    pub(super) holders: [Holder; 2],
    /// What the rules say of it, once they have been searched.
    pub rule: OnceCell<Box<Rule>>,
}

/// What holds for all the runs that a group has had, which spares a look at each of its accounts.
#[derive(Default)]
pub struct RunsSeen {
    /// When the first began that was told an offset.
    first_told_at: Option<Time>,
    /// Its readers put leader epochs into their commits, as tools do not.
    pub commits_epochs: bool,
    sidecars: Vec<Weak<Sidecar>>,
}

#[derive(Default)]
pub struct Member {
    pub fetched_at: Time,
    /// When it last moved a commit forward, and when the latest records that it has committed were sent.
    pub progressed_at: Time,
    pub worked_through: Time,
    /// It has runs that have not seen it make progress.
    pub(super) has_new_runs: bool,
    /// The first and the last partition on which it has those.
    pub(super) without_progress: Option<(Partition, Partition)>,
    /// The first generation in which it had partitions, and when that was.
    pub arrival: Option<(i32, Time)>,
    /// The generation in which it left, and the size of the group then.
    pub departure: Option<(i32, u16)>,
}

impl RunsSeen {
    /// Of an account that has just changed.
    pub(super) fn note(&mut self, runs: &[Run]) {
        for run in runs {
            self.commits_epochs |= run.is_reader() && run.commit.as_ref().is_some_and(|commit| commit.epoch >= 0);
            if run.was_told_an_offset() {
                self.first_told_at = Some(self.first_told_at.map_or(run.began_at, |at| at.min(run.began_at)));
            }
            if let Some(sidecar) = run.sidecar.as_ref().filter(|sidecar| !self.has_any_of(sidecar)) {
                self.sidecars.retain(|known| known.strong_count() > 0);
                self.sidecars.push(Arc::downgrade(sidecar));
            }
        }
    }

    pub fn has_any_of(&self, sidecar: &Arc<Sidecar>) -> bool {
        self.sidecars.iter().rev().any(|known| std::ptr::eq(known.as_ptr(), &**sidecar))
    }
}

impl Member {
    /// Of an account that has just changed.
    pub(super) fn note_runs(&mut self, id: MemberId, partition: &Partition, runs: &[Run]) {
        if !runs.iter().any(|run| run.member == id && run.is_reader() && !run.has_progress) {
            return;
        }
        match self.without_progress.get_or_insert_with(|| (partition.clone(), partition.clone())) {
            (first, _) if *partition < *first => first.clone_from(partition),
            (_, last) if *partition > *last => last.clone_from(partition),
            _ => {}
        }
    }
}

impl Group {
    /// Whose share its accounts count against: those that have been read, or the others.
    pub fn holder(&self, are_read: bool) -> Holder {
        self.holders[usize::from(are_read)]
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().rfind(|(own, _)| *own == id).map(|(_, member)| member)
    }

    pub(super) fn member_mut(&mut self, id: MemberId) -> &mut Member {
        let index = self.members.iter().rposition(|(own, _)| *own == id).unwrap_or_else(|| {
            if self.members.len() >= self.accounts.len() + SPARE_MEMBERS {
                self.members.remove(self.members.iter().position(|(_, it)| it.departure.is_some()).unwrap_or(0));
            }
            self.members.reserve_exact(1);
            self.members.push((id, Member::default()));
            self.members.len() - 1
        });
        &mut self.members[index].1
    }

    /// Whether generations show that no other member had the partition between two runs. Each change of members
    /// makes one generation, so there is room for another only if one is left unexplained. `was_empty` is other
    /// proof that the group had no members in between.
    pub fn hands_over(&self, earlier: &Run, later: &Run, was_empty: bool) -> bool {
        let (last, next) = (earlier.generations.1, later.generations.0);
        let departures = || self.members.iter().filter_map(|(_, member)| member.departure);
        let left = departures().filter(|(generation, _)| (last..next).contains(generation)).count() as i64;
        let size = departures().filter(|(generation, _)| *generation == last).map(|(_, size)| i64::from(size)).max();
        let was_empty = was_empty || size.is_some_and(|size| (1..=left).contains(&size));
        // Members that start together may each have made one before any of them had partitions.
        let is_fellow = |(first, at): &(i32, Time)| *first > last && at.since(later.began_at) < START_TOGETHER_WITHIN;
        let came = self.members.iter().filter_map(|(_, member)| member.arrival).filter(is_fellow).count() as i64;
        let steps = i64::from(next) - i64::from(last);
        last > 0 && (0..=if was_empty { left + came.max(1) } else { 1 }).contains(&steps)
    }

    /// Whether the partition was added to a topic that the group was already reading.
    pub fn is_added(&self, partition: &Partition) -> bool {
        self.topics.iter().any(|(topic, count)| *topic == *partition.of && i64::from(*count) <= partition.index.into())
    }

    pub(super) fn note_topic(&mut self, topic: &TopicRef, partitions: u32) {
        match self.topics.iter_mut().find(|(known, _)| known == topic) {
            _ if partitions == 0 => {}
            Some((_, count)) => *count = partitions.min(*count),
            None => self.topics.push((topic.clone(), partitions)),
        }
    }

    /// Whether another partition of the topic has such a run, which had begun and been told an offset `by` then.
    pub fn was_told_beside(&self, of: &Partition, by: Time, is_match: impl Fn(&Run) -> bool) -> bool {
        let (before, after) = (self.accounts.range(..of).rev(), self.accounts.range(of..).skip(1));
        let is_sibling = |(other, _): &(&Partition, _)| other.of == of.of;
        let is_told = |run: &Run| run.was_told_an_offset() && run.began_at <= by && is_match(run);
        // Or each partition of a new group would be compared with all the others.
        self.runs.first_told_at.is_some_and(|at| at <= by)
            && (before.take_while(is_sibling).chain(after.take_while(is_sibling)))
                .any(|(_, slot)| slot.peek(|account| account.runs.iter().any(is_told)))
    }
}
