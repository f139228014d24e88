//! How many incidents there is room for. They share the engine's part of the memory budget with the positions.

use std::collections::{BTreeSet, VecDeque};

use jiff::Timestamp;

use crate::engine::incident::{Incident, Kind, Severity};
use crate::model::{Budget, Holder, Name, Part, Quota};

/// Each in percent of the engine's part. Losses that wait to be closed are counted apart, so that they keep out nothing.
const OPEN: usize = 30;
const UNCLOSED: usize = 30;
/// Once for notes and once for the rest, so that rebalances never push a loss off the list.
const RESOLVED: usize = 4;
/// Where there is plenty of memory, a longer list would only be in the way.
const MAX_RESOLVED: usize = 2_000;

/// Which of the lists an incident is on.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Open,
    /// With the time at which it began.
    Unclosed(Timestamp),
    Resolved {
        is_note: bool,
    },
}

/// An incident's place, and whose share it takes up there.
#[derive(Clone, Copy)]
pub struct Slot {
    list: Option<List>,
    holder: Holder,
    bytes: usize,
}

pub struct Capacity {
    percent: usize,
    open: Quota,
    unclosed: Quota,
    /// With their holders.
    unclosed_by_age: BTreeSet<(Timestamp, Name, Holder)>,
    /// The rest and the notes, oldest first, each with its bytes.
    resolved: [(VecDeque<Name>, usize); 2],
}

impl Slot {
    /// The engine has one copy, and the outputs share another.
    pub fn new(incident: &Incident, holder: Holder) -> Self {
        Self { list: None, holder, bytes: 2 * incident.bytes() }
    }
}

impl Default for Capacity {
    fn default() -> Self {
        Self::new(Budget::default())
    }
}

impl Capacity {
    pub fn new(budget: Budget) -> Self {
        let percent = budget.of(Part::Engine) / 100;
        let (open, unclosed) = (Quota::new(OPEN * percent), Quota::new(UNCLOSED * percent));
        Self { percent, open, unclosed, unclosed_by_age: BTreeSet::new(), resolved: Default::default() }
    }

    pub fn bytes(&self) -> usize {
        self.open.taken() + self.unclosed.taken() + self.resolved.iter().map(|(_, bytes)| bytes).sum::<usize>()
    }

    /// Notes may fill only half of the room, and warnings three quarters, so that neither keeps out a loss.
    pub fn admits(&self, incident: &Incident, Slot { holder, bytes, .. }: Slot) -> bool {
        match incident.severity {
            // It takes the place of an older one, unless it is the older one.
            _ if incident.needs_closing() && incident.outcome.is_none() => {
                self.next_to_expire(holder, bytes).is_none_or(|(since, _)| since < incident.first_seen)
            }
            Severity::Info if incident.kind != Kind::OffsetLost => self.open.allows(holder, bytes, 50),
            Severity::Warning if incident.kind != Kind::OffsetLost => self.open.allows(holder, bytes, 75),
            _ => self.open.allows(holder, bytes, 100),
        }
    }

    /// Moves an incident to a list, or takes it off. Gives whether that is a change.
    pub fn file(&mut self, id: &Name, slot: &mut Slot, list: Option<List>) -> bool {
        let Slot { holder, bytes, .. } = *slot;
        match std::mem::replace(&mut slot.list, list) {
            old if old == list => return false,
            Some(List::Open) => self.open.give_back(holder, bytes),
            Some(List::Unclosed(since)) => {
                self.unclosed.give_back(holder, bytes);
                self.unclosed_by_age.remove(&(since, id.clone(), holder));
            }
            Some(List::Resolved { is_note }) => {
                let (ids, total) = &mut self.resolved[usize::from(is_note)];
                ids.iter().position(|other| other == id).map(|index| ids.remove(index));
                *total -= bytes;
            }
            None => {}
        }
        match list {
            Some(List::Open) => self.open.take(holder, bytes),
            Some(List::Unclosed(since)) => {
                self.unclosed.take(holder, bytes);
                self.unclosed_by_age.insert((since, id.clone(), holder));
            }
            Some(List::Resolved { is_note }) => {
                let (ids, total) = &mut self.resolved[usize::from(is_note)];
                ids.push_back(id.clone());
                *total += bytes;
            }
            None => {}
        }
        true
    }

    /// The loss that must expire now that this one is waiting too.
    pub fn overdue_loss(&self, slot: Slot) -> Option<Name> {
        let Some(List::Unclosed(_)) = slot.list else { return None };
        self.next_to_expire(slot.holder, 0).map(|(_, id)| id.clone())
    }

    /// The resolved incident that there is no more room for.
    pub fn overdue_resolved(&self) -> Option<Name> {
        let is_over =
            |(ids, bytes): &&(VecDeque<Name>, usize)| ids.len() > MAX_RESOLVED || *bytes > RESOLVED * self.percent;
        self.resolved.iter().find(is_over).and_then(|(ids, _)| ids.front().cloned())
    }

    /// Whether some that are no notes may have had to go.
    pub fn has_many_resolved(&self) -> bool {
        let (ids, bytes) = &self.resolved[0];
        ids.len() >= MAX_RESOLVED || *bytes > RESOLVED * self.percent / 4 * 3
    }

    /// If `holder` has no room for `bytes` more: the oldest of its client or else of its address, if that holds much,
    /// and otherwise the oldest of all.
    fn next_to_expire(&self, holder: Holder, bytes: usize) -> Option<(Timestamp, &Name)> {
        if self.unclosed.allows(holder, bytes, 100) {
            return None;
        }
        let [has_greedy_client, has_greedy_address] =
            self.unclosed.held_by(holder).map(|held| held > UNCLOSED * self.percent / 8);
        let is_it = |own: &Holder| {
            (!has_greedy_client || *own == holder) && (!has_greedy_address || own.address == holder.address)
        };
        self.unclosed_by_age.iter().find(|(.., own)| is_it(own)).map(|(since, id, _)| (*since, id))
    }
}
