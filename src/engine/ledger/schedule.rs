//! Which accounts are to be judged and published, and when.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{Key, Ledger, Reader};
use crate::model::{Name, Time};

impl Ledger {
    /// The account is judged and published at the next tick.
    pub fn touch(&mut self, key: &Key) {
        if self.slot_mut(key).is_some_and(|slot| !std::mem::replace(&mut slot.is_outdated, true)) {
            self.outdated.push_back(key.clone());
        }
    }

    pub fn touch_group(&mut self, group: &Name) {
        self.keys_of(&Reader::Group(group.clone())).iter().for_each(|key| self.touch(key));
    }

    /// The account is touched at `due`, or sooner.
    pub fn schedule(&mut self, key: &Key, due: Time) {
        let Some(slot) = self.slot_mut(key).filter(|it| it.due.is_none_or(|known| due < known)) else { return };
        slot.due = Some(due);
        // Deadlines that were moved forward, and those of accounts that are gone, have stayed behind.
        if self.deadlines.len() > self.positions + self.positions / 4 + 64 {
            let mut all = std::mem::take(&mut self.deadlines);
            all.retain(|Reverse((due, key))| self.slot(key).is_some_and(|it| it.due == Some(*due)));
            self.deadlines = all;
        }
        self.deadlines.push(Reverse((due, key.clone())));
    }

    pub fn has_outdated(&self) -> bool {
        !self.outdated.is_empty()
    }

    pub fn take_urgent(&mut self) -> Vec<Key> {
        let mut seen = HashSet::new();
        self.urgent.drain(..).filter(|key| seen.insert(key.clone())).collect()
    }

    /// A verdict must not wait behind positions that only have to be published, so these are urgent.
    pub fn touch_due(&mut self, now: Time) {
        while self.deadlines.peek().is_some_and(|Reverse((due, _))| *due <= now)
            && let Some(Reverse((due, key))) = self.deadlines.pop()
        {
            if self.slot_mut(&key).is_some_and(|slot| slot.due.take_if(|own| *own == due).is_some()) {
                self.touch(&key);
                self.urgent.push(key);
            }
        }
    }

    /// The account that has waited longest to be published.
    pub fn take_outdated(&mut self) -> Option<Key> {
        loop {
            if self.outdated.capacity() > 4 * self.outdated.len() + 4_096 {
                self.outdated.shrink_to(2 * self.outdated.len());
            }
            let key = self.outdated.pop_front()?;
            if self.slot_mut(&key).is_some_and(|slot| std::mem::take(&mut slot.is_outdated)) {
                // With the name that all of its group's positions share.
                return self.groups.get_key_value(&key.reader).map(|(it, _)| Key { reader: it.clone(), ..key });
            }
        }
    }
}
