//! Decides what the probe should ask, and when.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use super::attribution::Source;
use super::inquiry::Questions;
use super::ledger::{Account, Doubt, Key, Ledger, Partition, Reader};
use crate::conversation::Observation;
use crate::model::{Name, Time};

const MAX_BROKERS: usize = 4;
const MAX_CLOSED: usize = 1_000;
/// Each group costs a request, and each commit memory. Those left out are the first in the next round.
const MAX_GROUPS_A_ROUND: usize = 500;
const MAX_COMMITS_A_ROUND: usize = 50_000;
/// Between two rounds that are out of turn.
const HASTY_ROUNDS_APART: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Probing {
    pub doubts: BTreeSet<Doubt>,
    path: Option<Name>,
    /// The latest first, each with whether a client has been served there without logging in.
    brokers: Vec<(Name, bool)>,
    authenticating: HashSet<u64>,
    /// Those of them that closed last. An answer may still come after a close.
    closed: VecDeque<u64>,
    has_seen_login: bool,
    asked_at: Option<Time>,
    hasty_at: Option<Time>,
}

impl Probing {
    pub fn observe(&mut self, source: &Source, observation: &Observation) {
        let index = self.brokers.iter().position(|(broker, _)| *broker == source.broker).unwrap_or_else(|| {
            self.brokers.insert(0, (source.broker.clone(), false));
            self.brokers.truncate(MAX_BROKERS);
            self.path = Some(source.path.clone());
            0
        });
        match observation {
            Observation::Authenticating => self.has_seen_login |= self.authenticating.insert(source.connection),
            Observation::Metadata { .. } | Observation::FetchAnswered { .. } | Observation::OffsetsFetched(_) => {
                self.brokers[index].1 |= !self.authenticating.contains(&source.connection);
            }
            _ => {}
        }
    }

    /// Gives whether it knew no way before. In transparent mode, a broker's address is also its path.
    pub fn begin_at(&mut self, broker: &Name) -> bool {
        let is_first = self.path.is_none();
        if is_first {
            (self.path, self.brokers) = (Some(broker.clone()), vec![(broker.clone(), false)]);
        }
        is_first
    }

    pub fn close(&mut self, connection: u64) {
        if self.authenticating.contains(&connection) {
            self.closed.push_back(connection);
        }
        if let Some(oldest) = self.closed.len().checked_sub(MAX_CLOSED).and_then(|_| self.closed.pop_front()) {
            self.authenticating.remove(&oldest);
        }
    }

    /// A connection logs in before Metadata shows which cluster it leads to.
    pub fn absorb(&mut self, other: Self) {
        self.has_seen_login |= other.has_seen_login;
        self.authenticating.extend(other.authenticating);
        other.closed.into_iter().for_each(|connection| self.close(connection));
    }

    pub fn ask(&mut self, ledger: &Ledger, interval: Duration, now: Time) -> Option<Questions> {
        let path = self.path.clone()?;
        let is_due = now.since(*self.asked_at.get_or_insert(now)) >= interval;
        if !is_due && (self.doubts.is_empty() || self.hasty_at.is_some_and(|at| now.since(at) < HASTY_ROUNDS_APART)) {
            return None;
        }
        *(if is_due { &mut self.asked_at } else { &mut self.hasty_at }) = Some(now);
        let keys = |Doubt(partition, reader)| match reader {
            Some(reader) => vec![Key { reader, partition }],
            None => ledger.keys_on(&partition),
        };
        let doubted = BTreeSet::from_iter(std::mem::take(&mut self.doubts).into_iter().flat_map(keys));
        let (mut questions, mut bounds, mut commits) = (Questions::default(), BTreeSet::new(), Vec::new());
        let mut add = |reader: &Reader, partition: &Partition, account: &Account| {
            let is_read = account.reader().is_some_and(|run| run.is_live());
            let is_in_doubt = doubted.contains(&Key { reader: reader.clone(), partition: partition.clone() });
            let Some(topic) = partition
                .topic()
                .filter(|_| account.is_watched() && (is_read || is_in_doubt || reader.has_lasting_name()))
            else {
                return;
            };
            // Half an interval, or the answer to the last round would be just too fresh for this one.
            let is_stale = |at: Option<Time>| is_in_doubt || at.is_none_or(|at| now.since(at) >= interval / 2);
            let place = (topic.clone(), partition.index);
            questions.topics.insert(topic.clone());
            if ledger
                .log(partition)
                .is_none_or(|log| [log.start, log.end].iter().any(|seen| is_stale(seen.map(|it| it.at))))
            {
                bounds.insert(place.clone());
            }
            // A partition that nobody holds here may be read elsewhere.
            let is_wanted = account.stored().is_some() && (!is_read || is_stale(Some(account.confirmed_at)));
            let is_wanted = is_wanted || account.shares.is_some();
            questions.share_groups.extend(reader.group().filter(|_| account.shares.is_some()).cloned());
            let turn = if is_in_doubt { Time::default() } else { account.confirmed_at };
            commits.extend(reader.group().filter(|_| is_wanted).map(|group| (turn, group.clone(), place, is_read)));
        };
        if is_due {
            ledger.slots().for_each(|(reader, partition, slot)| slot.peek(|account| add(reader, partition, account)));
        } else {
            for key in &doubted {
                ledger.slot(key).inspect(|slot| slot.peek(|account| add(&key.reader, &key.partition, account)));
            }
        }
        commits.sort();
        for (_, group, place, is_read) in commits.into_iter().take(MAX_COMMITS_A_ROUND) {
            if questions.commits.len() < MAX_GROUPS_A_ROUND || questions.commits.contains_key(&group) {
                questions.members.extend((!is_read).then(|| group.clone()));
                questions.commits.entry(group).or_default().push(place);
            }
        }
        // One client that tries to log in where the others need not proves nothing.
        let is_open = self.brokers.iter().any(|(_, is_open)| *is_open);
        let brokers = self.brokers.iter().filter(|(_, own)| *own || !is_open || !self.has_seen_login);
        let (brokers, bounds) = (brokers.map(|(broker, _)| broker.clone()).collect(), Vec::from_iter(bounds));
        let do_clients_authenticate = self.has_seen_login && !is_open;
        (!questions.topics.is_empty()).then(|| Questions {
            path,
            brokers,
            do_clients_authenticate,
            bounds,
            ..questions
        })
    }
}
