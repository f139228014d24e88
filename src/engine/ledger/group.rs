//! A reader's accounts, and what is known of it across partitions.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::account::Account;
use super::key::Partition;
use super::run::{MemberId, Run};
use crate::engine::rules::Rule;
use crate::model::{Holder, Name, Time, TopicRef};

/// Members that are remembered beyond one for each partition.
const SPARE_MEMBERS: usize = 64;
const START_TOGETHER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Group {
    pub accounts: BTreeMap<Partition, Box<Account>>,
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
    /// When it was first heard of.
    pub since: Time,
    /// The client that last added an account, and the one that last read.
    pub(super) holders: [Holder; 2],
    /// What the rules say of it, once they have been searched.
    pub rule: OnceCell<Box<Rule>>,
}

#[derive(Default)]
pub struct Member {
    pub fetched_at: Time,
    /// When it last moved a commit forward, and when the latest records that it has committed were sent.
    pub progressed_at: Time,
    pub worked_through: Time,
    /// It has runs that have not seen it make progress.
    pub(super) has_new_runs: bool,
    /// The first generation in which it had partitions, and when that was.
    pub arrival: Option<(i32, Time)>,
    /// The generation in which it left, and the size of the group then.
    pub departure: Option<(i32, u16)>,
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
        self.topics
            .iter()
            .any(|(topic, count)| *topic == partition.0.topic && i64::from(*count) <= partition.index().into())
    }

    pub(super) fn note_topic(&mut self, topic: &TopicRef, partitions: u32) {
        match self.topics.iter_mut().find(|(known, _)| known == topic) {
            _ if partitions == 0 => {}
            Some((_, count)) => *count = partitions.min(*count),
            None => self.topics.push((topic.clone(), partitions)),
        }
    }

    /// Its accounts on the other partitions of a topic.
    pub fn siblings<'a>(&'a self, of: &'a Partition) -> impl Iterator<Item = &'a Account> {
        let (before, after) =
            (self.accounts.range::<Partition, _>(..of).rev(), self.accounts.range::<Partition, _>(of..).skip(1));
        let sibling = |other: &Partition, account: &'a Account| (other.0.topic == of.0.topic).then_some(account);
        before
            .map_while(move |(other, it)| sibling(other, it))
            .chain(after.map_while(move |(other, it)| sibling(other, it)))
    }
}
