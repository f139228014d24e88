//! Follows the sessions of share groups' members, and the records that they hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use kafka_protocol::ResponseError::InvalidRecordState;

use super::Out;
use crate::conversation::{ShareExchange, Shared};
use crate::engine::damage::Range;
use crate::engine::event::{Counter, Event, Labels};
use crate::engine::ledger::{Entry, Key, MissedBy, Partition, Who};
use crate::model::{Time, bytes_of};
use crate::wire::share::Acknowledged;

/// An acknowledgement that rides on a fetch is answered only when that is.
const ANSWERED_WITHIN: Duration = Duration::from_secs(2);
/// For one group on one partition.
const MAX_LOCKS: usize = 1_000;

#[derive(Default)]
pub struct ShareSessions {
    /// By connection: when it began, and what it reads.
    sessions: HashMap<u64, (Time, BTreeSet<Key>)>,
    /// Only for records that are delivered again, since no limit is below 2.
    locks: BTreeMap<Key, Vec<Lock>>,
}

#[derive(Clone, Copy)]
struct Lock {
    range: Range,
    count: i16,
    until: Time,
    connection: u64,
}

impl ShareSessions {
    pub fn exchange(&mut self, connection: u64, who: &Who, exchange: ShareExchange, out: &mut Out) {
        let until = out.now + exchange.lock;
        for row in &exchange.partitions {
            let Some(key) = out.ledger.partition(row).map(|it| Key::of(&exchange.group, &it)) else { continue };
            let (began_at, keys) = self.sessions.entry(connection).or_insert_with(|| (out.now, BTreeSet::new()));
            let (began_at, is_new) = (*began_at, keys.insert(key.clone()));
            let mut locks = self.locks.remove(&key).unwrap_or_default();
            let is_first = out.ledger.enter(&key, who, out.now, |entry| {
                entry.shares().sessions += u32::from(is_new);
                acknowledge(entry, &row.data, &mut locks, until);
                let is_first = entry.shares().delivered.is_none_or(|(_, at)| at < began_at);
                for &(ref offsets, count) in &row.data.acquired {
                    let Some(range) = Range::new(offsets.start, offsets.end) else { continue };
                    entry.deliver(range, count);
                    release(&mut locks, range);
                    locks.extend((count > 1 && locks.len() < MAX_LOCKS).then_some(Lock {
                        range,
                        count,
                        until,
                        connection,
                    }));
                }
                is_first && !row.data.acquired.is_empty()
            });
            // Only the brokers know where the group stands, where the log starts, and the delivery limit.
            if is_new || is_first {
                out.doubts.push(key.partition.clone().into());
            }
            if !row.data.acknowledged.is_empty() && !row.data.answer.is_some_and(|code| code.is_ok()) {
                let error = row.data.answer.map_or_else(|| "NO_RESPONSE".to_owned(), |code| code.to_string());
                out.events.push(Event::Count(Labels::of(out.cluster_id, &key), Counter::CommitFailures { error }, 1));
            }
            self.locks.extend((!locks.is_empty()).then_some((key, locks)));
        }
        if exchange.is_last {
            self.close(connection, out);
        }
    }

    /// What its member held stays locked until its time is up: only then is it sure not to be acknowledged.
    pub fn close(&mut self, connection: u64, out: &mut Out) {
        for key in self.sessions.remove(&connection).into_iter().flat_map(|(_, keys)| keys) {
            if let Some(shares) = out.ledger.account_mut(&key).and_then(|account| account.shares.as_mut()) {
                shares.sessions = shares.sessions.saturating_sub(1);
            }
            out.ledger.touch(&key);
            out.doubts.push(key.partition.into());
        }
    }

    pub fn bytes_of(&self, connection: u64) -> usize {
        let locks = |key: &Key| 2 * size_of::<Key>() + self.locks.get(key).map_or(0, bytes_of);
        self.sessions.get(&connection).map_or(0, |(_, keys)| keys.iter().map(locks).sum())
    }

    /// An acknowledgement may have gone unseen.
    pub fn lose_sight(&mut self, connection: u64) {
        self.locks.values_mut().for_each(|locks| locks.retain(|lock| lock.connection != connection));
    }

    pub fn expire_locks(&mut self, out: &mut Out) {
        let now = out.now;
        self.locks.retain(|key, locks| {
            for lock in locks.extract_if(.., |lock| lock.until + ANSWERED_WITHIN < now) {
                out.ledger.enter(key, &Who::default(), now, |it| it.miss(lock.range, MissedBy::Failure(lock.count)));
            }
            !locks.is_empty()
        });
    }

    pub fn absorb(&mut self, other: Self) {
        self.sessions.extend(other.sessions);
        self.locks.extend(other.locks);
    }

    pub fn rename(&mut self, named: impl Fn(&Partition) -> Partition) {
        let named = |key: Key| Key { partition: named(&key.partition), ..key };
        self.sessions.values_mut().for_each(|(_, keys)| *keys = std::mem::take(keys).into_iter().map(named).collect());
        self.locks = std::mem::take(&mut self.locks).into_iter().map(|(key, locks)| (named(key), locks)).collect();
    }
}

fn acknowledge(entry: &mut Entry, shared: &Shared, locks: &mut Vec<Lock>, until: Time) {
    let ranges = shared.acknowledged.iter().filter_map(|(it, how)| Some((Range::new(it.start, it.end)?, *how)));
    let Some((first, _)) = ranges.clone().next() else { return };
    if !shared.answer.is_some_and(|code| code.is_ok()) {
        // After any other error, a new leader may count the deliveries afresh.
        if shared.answer.and_then(|code| code.error()) != Some(InvalidRecordState) {
            ranges.for_each(|(range, _)| _ = release(locks, range));
        }
        return entry.fail(first.from(), shared.answer);
    }
    entry.account.trouble.iter_mut().for_each(|trouble| trouble.failure = None);
    let mut accepted = Vec::new();
    for (range, how) in ranges {
        let held = release(locks, range);
        match how {
            Acknowledged::Accept => accepted.push(range),
            Acknowledged::Reject => entry.miss(range, MissedBy::Rejection),
            Acknowledged::Release => held.iter().for_each(|lock| entry.miss(lock.range, MissedBy::Failure(lock.count))),
            Acknowledged::Renew => locks.extend(held.into_iter().map(|lock| Lock { until, ..lock })),
        }
    }
    entry.accept(&accepted);
}

/// Takes out the parts of `locks` that lie in `range`.
fn release(locks: &mut Vec<Lock>, range: Range) -> Vec<Lock> {
    let touched = Vec::from_iter(locks.extract_if(.., |lock| lock.range.overlap(range).is_some()));
    for lock in &touched {
        locks.extend(lock.range.without(&[range]).into_iter().map(|range| Lock { range, ..*lock }));
    }
    touched.into_iter().filter_map(|lock| Some(Lock { range: lock.range.overlap(range)?, ..lock })).collect()
}
