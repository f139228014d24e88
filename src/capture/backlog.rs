//! What has been read and not yet handed on, in the order of time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Found;
use super::reader::Note;
use crate::engine::Source;
use crate::model::Time;

/// A row is one partition of one observation: some 200 bytes.
const MAX_ROWS: usize = 100_000;

pub enum Entry {
    Note(Arc<Source>, Note),
    Other(Box<Found>),
}

#[derive(Default)]
pub struct Backlog {
    entries: BTreeMap<(Time, u64), Entry>,
    pushed: u64,
    rows: usize,
}

impl Backlog {
    pub fn push(&mut self, at: Time, entry: Entry) {
        (self.pushed, self.rows) = (self.pushed + 1, self.rows + entry.rows());
        self.entries.insert((at, self.pushed), entry);
    }

    pub fn pop(&mut self, until: Time) -> Option<(Time, Entry)> {
        let ((at, _), entry) = self.entries.first_entry().filter(|first| first.key().0 <= until)?.remove_entry();
        self.rows -= entry.rows();
        Some((at, entry))
    }

    /// If it is full, the time up to which it should be emptied.
    pub fn overflow(&self) -> Option<Time> {
        (self.rows > MAX_ROWS).then(|| self.entries.keys().nth(self.entries.len() / 8))?.map(|(at, _)| *at)
    }
}

impl Entry {
    fn rows(&self) -> usize {
        match self {
            Self::Note(_, Note::Observed(_, observation)) => 1 + observation.rows(),
            Self::Note(_, Note::Brokers(brokers, _)) => 1 + brokers.len(),
            _ => 1,
        }
    }
}
