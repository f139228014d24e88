//! What has been read and not yet handed on, in the order of time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Found;
use super::reader::Note;
use crate::engine::Source;
use crate::model::Time;

const MAX_BYTES: usize = 16 << 20;
/// What any entry takes, and a broker in a list.
const ENTRY_BYTES: usize = 200;

pub enum Entry {
    Note(Arc<Source>, Note),
    Other(Box<Found>),
}

#[derive(Default)]
pub struct Backlog {
    entries: BTreeMap<(Time, u64), Entry>,
    pushed: u64,
    bytes: usize,
}

impl Backlog {
    pub fn push(&mut self, at: Time, entry: Entry) {
        (self.pushed, self.bytes) = (self.pushed + 1, self.bytes + entry.bytes());
        self.entries.insert((at, self.pushed), entry);
    }

    pub fn pop(&mut self, until: Time) -> Option<(Time, Entry)> {
        let ((at, _), entry) = self.entries.first_entry().filter(|first| first.key().0 <= until)?.remove_entry();
        self.bytes -= entry.bytes();
        Some((at, entry))
    }

    /// If it is full, the time up to which it should be emptied.
    pub fn overflow(&self) -> Option<Time> {
        (self.bytes > MAX_BYTES).then(|| self.entries.keys().nth(self.entries.len() / 8))?.map(|(at, _)| *at)
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::Note(_, Note::Observed(_, observation)) => ENTRY_BYTES + observation.bytes(),
            Self::Note(_, Note::Brokers(brokers, _)) => ENTRY_BYTES * (1 + brokers.len()),
            _ => ENTRY_BYTES,
        }
    }
}
