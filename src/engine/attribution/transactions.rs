//! Offsets that wait for their transaction to end. They count only if it commits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::Out;
use crate::conversation::{Attempt, Commit};
use crate::engine::ledger::{Ledger, Partition};
use crate::model::{Name, Row, Time, name_bytes};
use crate::wire::transaction::Transaction;

/// With its place in the tables.
const OPEN_BYTES: usize = 1_500;
const OFFSET_BYTES: usize = 2 * size_of::<(Row, Attempt)>();
/// The brokers' default limit. They abort a transaction that times out without a word on this wire.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Transactions {
    /// By transactional id.
    open: HashMap<Name, Open>,
}

struct Open {
    transaction: Transaction,
    connection: u64,
    begun_at: Time,
    /// By group and member. A later offset for a partition replaces an earlier one.
    offsets: BTreeMap<(Name, Option<Name>), BTreeMap<Row, Attempt>>,
}

impl Transactions {
    /// Notes the attempts of `commit` that the group's coordinator accepted.
    pub fn add(&mut self, connection: u64, transaction: &Transaction, commit: &Commit, out: &mut Out) {
        if self.open.get(&transaction.id).is_some_and(|open| open.transaction != *transaction) {
            self.end(transaction);
        }
        for row in commit.attempts.iter().filter(|row| row.data.is_accepted()) {
            let new =
                || Open { transaction: transaction.clone(), connection, begun_at: out.now, offsets: BTreeMap::new() };
            let open = self.open.entry(transaction.id.clone()).or_insert_with(new);
            let offsets = open.offsets.entry((commit.group.clone(), commit.member.clone())).or_default();
            offsets.insert(row.key(), row.data.clone());
        }
    }

    /// Takes what the transaction held.
    pub fn end(&mut self, transaction: &Transaction) -> Vec<Commit> {
        let Some(open) = self.open.remove(&transaction.id) else { return Vec::new() };
        let commit = |((group, member), offsets): ((Name, Option<Name>), BTreeMap<Row, Attempt>)| Commit {
            group,
            member,
            transaction: Some(transaction.clone()),
            requested_at: open.begun_at,
            generation: None,
            retention: None,
            attempts: offsets.into_iter().map(|(row, attempt)| row.with(attempt)).collect(),
        };
        open.offsets.into_iter().filter(|_| open.transaction == *transaction).map(commit).collect()
    }

    /// The id of a transaction that holds an offset of this group's.
    pub fn holding(&self, group: &Name, partition: &Partition, ledger: &Ledger) -> Option<Name> {
        let is_it = |row: &Row| ledger.partition(row).as_ref() == Some(partition);
        let holds = |open: &Open| open.offsets.iter().any(|((own, _), rows)| own == group && rows.keys().any(is_it));
        self.open.iter().filter(|(_, open)| holds(open)).map(|(id, _)| id).min().cloned()
    }

    pub fn expire(&mut self, now: Time) {
        self.open.retain(|_, open| now.since(open.begun_at) <= MAX_TRANSACTION_TIME);
    }

    pub fn connections(&self) -> HashSet<u64> {
        self.open.values().map(|open| open.connection).collect()
    }

    /// An abort may have gone unseen, and the next commit must not bring its offsets with it.
    pub fn forget_those_of(&mut self, connections: &[u64]) {
        self.open.retain(|_, open| !connections.contains(&open.connection));
    }

    pub fn absorb(&mut self, other: Self) {
        self.open.extend(other.open);
    }

    pub fn bytes_by_connection(&self) -> HashMap<u64, usize> {
        let mut all = HashMap::new();
        for (id, open) in &self.open {
            let rows = open.offsets.values().flat_map(BTreeMap::values);
            let rows = rows.map(|attempt| OFFSET_BYTES + name_bytes(&attempt.committed.metadata)).sum::<usize>();
            let groups = open.offsets.keys().map(|(group, member)| OPEN_BYTES + group.len() + name_bytes(member));
            *all.entry(open.connection).or_default() += id.len() + rows + groups.sum::<usize>();
        }
        all
    }
}
