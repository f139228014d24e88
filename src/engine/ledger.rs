//! The facts about one cluster. It judges none of them.
//!
//! ```text
//! ledger ─┬ topics               ids and names
//!         ├ logs                 the ends of each partition
//!         └ group ─┬ members     progress and departures
//!                  └ account ─┬ runs      one for each unbroken pass over the partition
//!                             ├ reports   what the coordinator said that it has stored
//!                             ├ shares    what the members of a share group accepted, and what it missed
//!                             └ settled   the ranges that older facts came to
//! ```

mod account;
mod entry;
mod group;
mod key;
mod log;
mod logs;
mod packing;
mod ranges;
mod rhythm;
mod run;
mod schedule;
mod shares;
mod slot;
mod topics;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};
use std::time::Duration;

pub use account::{
    Account, Attribution, Fact, Failure, Fetches, MAX_FACTS, Members, Recalled, Report, Retries, Source,
};
pub use entry::{Entry, Fetch, Who};
pub use group::Group;
pub use key::{Doubt, Key, Partition, Reader};
pub use log::Log;
use logs::Logs;
pub(super) use packing::{Pack, Stream, pack_by_field};
pub use ranges::{Ranges, Status};
pub use run::*;
pub use shares::{Miss, MissedBy, Shares};
pub use slot::Slot;
pub use topics::{Current, Learned, Topics, tag_of};

use crate::model::{Name, Row, Time, TopicRef, beyond_usual, bytes_of};

/// How soon positions show the bounds that another reader's fetches have brought. It takes as long again for every so
/// many readers, since each of them brings bounds, and each must be shown them.
const SHARE_BOUNDS_AFTER: Duration = Duration::from_secs(1);
const MANY_READERS: usize = 32;
/// How soon a position shows a fetch that has changed nothing but its times.
const SHOW_IDLE_FETCHES_AFTER: Duration = Duration::from_secs(10);
/// With more open than this, accounts are packed. Tests pack them all the time.
const MAX_OPEN: usize = if cfg!(test) { 0 } else { 300 };
/// What each costs beyond its own fields: its places in the tables here, and the outputs' copies and replies.
const POSITION_BYTES: usize = 450;
const GROUP_BYTES: usize = 1_400;

#[derive(Default)]
pub struct Ledger {
    pub topics: Topics,
    /// The one that was last reached, for advised commands.
    pub broker: Option<Name>,
    /// At least what it has grown by since this was last cleared.
    pub growth: usize,
    logs: Logs,
    groups: HashMap<Reader, Group>,
    positions: usize,
    next_run: RunId,
    /// Accounts that are to be packed, those that have been open longest first, and room to do that in.
    open: RefCell<VecDeque<Key>>,
    buffer: Vec<u8>,
    /// Accounts that have passed a milestone, and must be judged at once.
    urgent: Vec<Key>,
    /// Accounts that have changed in any way, those that have waited longest first.
    outdated: VecDeque<Key>,
    deadlines: BinaryHeap<Reverse<(Time, Key)>>,
}

impl Ledger {
    /// Runs get the ids that follow `first_run`.
    pub fn new(first_run: RunId) -> Self {
        Self { next_run: first_run, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.positions
    }

    /// `None` for a topic that has since been created anew.
    pub fn partition<T>(&self, row: &Row<T>) -> Option<Partition> {
        Some(self.logs.partition(&self.topics.resolve(&row.topic)?, row.partition))
    }

    pub fn log(&self, partition: &Partition) -> Option<&Log> {
        self.logs.get(partition)
    }

    pub fn group(&self, reader: &Reader) -> Option<&Group> {
        self.groups.get(reader)
    }

    pub fn group_mut(&mut self, reader: &Reader) -> Option<&mut Group> {
        self.groups.get_mut(reader)
    }

    pub fn slot(&self, key: &Key) -> Option<&Slot> {
        self.groups.get(&key.reader)?.accounts.get(&key.partition).map(|slot| &**slot)
    }

    pub fn account(&self, key: &Key) -> Option<&Account> {
        self.slot(key).inspect(|slot| note_open(&self.open, key, slot)).map(Slot::account)
    }

    /// For changes that need no new verdict.
    pub fn account_mut(&mut self, key: &Key) -> Option<&mut Account> {
        self.pack();
        let slot = self.groups.get_mut(&key.reader)?.accounts.get_mut(&key.partition)?;
        note_open(&self.open, key, slot);
        Some(slot.account_mut())
    }

    pub fn slots(&self) -> impl Iterator<Item = (&Reader, &Partition, &Slot)> {
        let groups = self.groups.iter();
        groups.flat_map(|(reader, group)| group.accounts.iter().map(move |(partition, it)| (reader, partition, &**it)))
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Reader, &Group)> {
        self.groups.iter()
    }

    /// Of its accounts that have not been read, and of those that have. Each has its part in the logs.
    pub fn bytes_of(&self, reader: &Reader, group: &Group) -> [usize; 2] {
        let (log, mut bytes) = (self.logs.bytes() / self.positions.max(1), [0, 0]);
        for (partition, slot) in &group.accounts {
            bytes[usize::from(slot.has_been_read())] += position_bytes(reader, partition, slot) + log;
        }
        bytes[usize::from(bytes[1] > 0)] += GROUP_BYTES + bytes_of(&group.members) + bytes_of(&group.topics);
        bytes
    }

    pub fn unread_topic_bytes(&self) -> usize {
        self.topics.bytes().saturating_sub(self.logs.topics().count() * Topics::BYTES_EACH)
    }

    pub fn forget_unread_topics(&mut self) {
        let read = HashSet::<_>::from_iter(self.logs.topics());
        self.topics.retain(|name| read.contains(name));
    }

    pub fn keys_of(&self, reader: &Reader) -> Vec<Key> {
        let partitions = self.groups.get(reader).into_iter().flat_map(|group| group.accounts.keys());
        partitions.map(|partition| Key { reader: reader.clone(), partition: partition.clone() }).collect()
    }

    /// In a fixed order, so that the same input always gives the same output.
    pub fn keys(&self, is_match: impl Fn(&Group) -> bool) -> Vec<Key> {
        let mut readers = Vec::from_iter(self.groups.iter().filter(|(_, group)| is_match(group)).map(|(it, _)| it));
        readers.sort_unstable();
        readers.into_iter().flat_map(|reader| self.keys_of(reader)).collect()
    }

    pub fn keys_on(&self, partition: &Partition) -> Vec<Key> {
        let readers = self.logs.get(partition).into_iter().flat_map(|log| &log.readers);
        readers.map(|reader| Key { reader: reader.clone(), partition: partition.clone() }).collect()
    }

    pub fn keys_where(&self, keys: &[Key], is_match: impl Fn(&Slot) -> bool) -> Vec<Key> {
        keys.iter().filter(|key| self.slot(key).is_some_and(&is_match)).cloned().collect()
    }

    /// Those that have readers.
    pub fn partitions_of(&self, topic: &TopicRef) -> impl Iterator<Item = Partition> + use<> {
        self.logs.partitions_of(topic).into_iter()
    }

    pub fn readers_on(&self, partition: &Partition) -> usize {
        self.logs.get(partition).map_or(0, |log| log.readers.len())
    }

    /// The one way to change an account, which it opens if there is none.
    pub fn enter<T>(&mut self, key: &Key, who: &Who, now: Time, change: impl FnOnce(&mut Entry) -> T) -> T {
        self.pack();
        let topic = self.topics.current(&key.partition.of);
        let ((partition, log), group) = (self.logs.get_or_add(&key.partition), self.groups.entry(key.reader.clone()));
        // With the names that its neighbours have.
        let (key, group) = (&Key { reader: group.key().clone(), partition }, group.or_default());
        let mut member = std::mem::take(group.member_mut(who.member));
        if group.accounts.is_empty() {
            (group.since, self.growth) = (now, self.growth + GROUP_BYTES);
        }
        let slot = group.accounts.entry(key.partition.clone()).or_insert_with(|| {
            log.readers.push(key.reader.clone());
            let slot = Slot::new(Account { active_at: now, ..Account::default() });
            self.growth += position_bytes(&key.reader, &key.partition, &slot) + Logs::BYTES_EACH;
            (self.positions, group.holders[0]) = (self.positions + 1, who.holder.unwrap_or(group.holders[0]));
            Box::new(slot)
        });
        note_open(&self.open, key, slot);
        let account = slot.account_mut();
        let (bytes, before) = (account.bytes(), (account.milestones(), member.progressed_at, log.start));
        let (next_run, tag) = (&mut self.next_run, topic.tag());
        let mut entry = Entry { account, log, member: &mut member, who, topic: tag, next_run, now, is_idle: false };
        let (outcome, is_idle) = (change(&mut entry), entry.is_idle);
        account.trouble.take_if(|trouble| trouble.is_empty());
        self.growth += account.bytes().saturating_sub(bytes);
        group.has_commits |= account.runs.last().is_some_and(|run| run.commit.is_some() || run.was_told_an_offset());
        group.runs.note(&account.runs);
        member.note_runs(who.member, &key.partition, &account.runs);
        let has_passed_milestone = account.milestones() != before.0;
        if has_passed_milestone {
            let is_own = |run: &Run| who.member == run.member && (run.member != 0 || who.client_id == run.client_id);
            if account.has_been_read() && account.reader().is_none_or(is_own) {
                group.holders[1] = who.holder.unwrap_or(group.holders[1]);
            }
            account.changed_at = now;
            self.urgent.push(key.clone());
        }
        let is_watched_anew = has_passed_milestone && account.is_watched();
        if !is_idle || has_passed_milestone || now.since(account.shown_at) >= SHOW_IDLE_FETCHES_AFTER {
            account.shown_at = now;
            self.outdated.extend((!std::mem::replace(&mut slot.is_outdated, true)).then(|| key.clone()));
        }
        if is_watched_anew {
            group.note_topic(&key.partition.of, topic.partitions);
        }
        if who.broker.is_some() && group.broker != who.broker {
            (group.broker, self.broker) = (who.broker.clone(), who.broker.clone());
        }
        let has_first_progress = member.progressed_at > before.1 && std::mem::take(&mut member.has_new_runs);
        let without_progress = member.without_progress.take_if(|_| has_first_progress);
        *group.member_mut(who.member) = member;
        without_progress.into_iter().for_each(|ends| self.note_progress(&key.reader, who.member, ends));
        self.share_log(&key.partition, before.2.map(|start| start.offset), false, now);
        outcome
    }

    /// Changes a log that somebody reads.
    pub fn change_log(&mut self, partition: &Partition, now: Time, change: impl FnOnce(&mut Log)) {
        self.change_log_for(&self.keys_on(partition), partition, now, change);
    }

    /// The same, where only some of its readers must hear of that at once.
    pub fn change_log_for(&mut self, keys: &[Key], partition: &Partition, now: Time, change: impl FnOnce(&mut Log)) {
        let Some(log) = self.logs.get_mut(partition) else { return };
        let (start, is_for_all) = (log.start.map(|start| start.offset), log.readers.len() <= keys.len());
        change(log);
        self.share_log(partition, start, is_for_all, now);
        keys.iter().filter(|_| !is_for_all).for_each(|key| self.touch(key));
    }

    /// ListOffsets gave the log's `end`.
    pub fn note_log_end(&mut self, keys: &[Key], end: i64, at: Time) {
        for key in self.keys_where(keys, |slot| slot.stored() > Some(end)) {
            self.account_mut(&key).into_iter().for_each(|account| account.note_log_end(end, at));
        }
    }

    /// A topic has been created anew, so nothing that was known of its logs holds.
    pub fn reset_log(&mut self, partition: &Partition) {
        if let Some(log) = self.logs.get_mut(partition) {
            *log = Log { readers: std::mem::take(&mut log.readers), ..Log::default() };
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<Account> {
        let group = self.groups.get_mut(&key.reader)?;
        let slot = group.accounts.remove(&key.partition)?;
        if group.accounts.is_empty() {
            self.groups.remove(&key.reader);
        }
        self.logs.remove_reader(key);
        self.positions -= 1;
        Some(slot.into_account())
    }

    /// Adds the facts of an account that was filed under another key, or in another ledger.
    pub fn join(&mut self, key: &Key, other: Account, now: Time) {
        self.enter(key, &Who::default(), now, |Entry { account, .. }| {
            account.settled.extend(&other.settled);
            account.runs.reserve_exact(other.runs.len());
            account.runs.extend(other.runs);
            account.runs.sort_by_key(|run| run.began_at);
            other.reports.into_iter().for_each(|report| account.report(report));
            account.fetches = other.fetches.or(account.fetches.take());
            account.shares = other.shares.or(account.shares.take());
            account.trouble = other.trouble.or(account.trouble.take());
        });
    }

    /// The group was seen to read a topic when that had `count` partitions.
    pub fn note_partitions(&mut self, key: &Key, count: u32) {
        self.groups.get_mut(&key.reader).into_iter().for_each(|group| group.note_topic(&key.partition.of, count));
    }

    /// Packs the accounts that have been open longest. Call it now and then while many are being read.
    pub fn pack(&mut self) {
        while self.open.get_mut().len() > MAX_OPEN
            && let Some(Key { reader, partition }) = self.open.get_mut().pop_front()
        {
            if let Some(slot) = self.groups.get_mut(&reader).and_then(|group| group.accounts.get_mut(&partition)) {
                slot.is_listed.set(false);
                slot.pack(&mut self.buffer);
            }
        }
    }

    fn slot_mut(&mut self, key: &Key) -> Option<&mut Slot> {
        self.groups.get_mut(&key.reader)?.accounts.get_mut(&key.partition).map(|slot| &mut **slot)
    }

    /// On the partitions from the first to the last.
    fn note_progress(&mut self, reader: &Reader, member: MemberId, (first, last): (Partition, Partition)) {
        let find = |account: &Account| {
            let index = account.runs.iter().rposition(|run| run.member == member && run.is_reader())?;
            Some(&account.runs[index]).filter(|run| !run.has_progress && (run.end.is_none() || member != 0))?;
            Some(index)
        };
        let slots = self.groups.get(reader).into_iter().flat_map(|group| group.accounts.range(&first..=&last));
        for (partition, index) in Vec::from_iter(slots.filter_map(|(it, slot)| Some((it.clone(), slot.peek(find)?)))) {
            let key = Key { reader: reader.clone(), partition };
            if let Some(run) = self.account_mut(&key).map(|account| &mut account.runs[index]) {
                (run.has_progress, run.version) = (true, run.version.saturating_add(run.sidecar.is_none().into()));
            }
            self.touch(&key);
        }
    }

    /// Every fetch brings bounds, so the other readers hear of them only now and then, unless the start has moved.
    fn share_log(&mut self, partition: &Partition, earlier_start: Option<i64>, is_due: bool, now: Time) {
        let Some(log) = self.logs.get_mut(partition) else { return };
        let step =
            log.steps.last().copied().filter(|step| Some(step.from) == earlier_start && log.starts_after(step.from));
        let pause = SHARE_BOUNDS_AFTER * (1 + log.readers.len() / MANY_READERS) as u32;
        if !is_due && step.is_none() && log.outdated_since.is_none_or(|since| now.since(since) < pause) {
            return;
        }
        log.outdated_since = None;
        let earlier_end = log.steps.iter().rev().nth(1).map_or(0, |earlier| earlier.log_end);
        for key in self.keys_on(partition) {
            if let Some(step) = step
                && let Some(account) = self.account_mut(&key)
            {
                let needed =
                    account.stored().and_then(|(_, stored)| stored).or(account.reader().map(|run| run.position));
                let earlier = account.trouble.as_mut().and_then(|trouble| trouble.chased.take());
                // An application that deletes what it has committed is not overtaken by that.
                if let Some(needed) = needed.filter(|needed| *needed < step.log_end && *needed != step.to) {
                    account.trouble().chased = earlier.filter(|_| needed < earlier_end).or(Some((step.at, needed)));
                }
            }
            self.touch(&key);
        }
    }
}

fn note_open(open: &RefCell<VecDeque<Key>>, key: &Key, slot: &Slot) {
    if !slot.is_listed.replace(true) {
        open.borrow_mut().push_back(key.clone());
    }
}

/// A deadline may hold the names of one that is gone.
fn position_bytes(reader: &Reader, partition: &Partition, slot: &Slot) -> usize {
    POSITION_BYTES + slot.bytes() + 2 * beyond_usual(reader.name().into_iter().chain(partition.topic()))
}
