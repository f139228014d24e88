//! What became of a partition's offsets, for one reader.

use serde::{Deserialize, Serialize};

use crate::engine::damage::Range;

/// Where two facts cover the same offset, the later variant holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The group passed it where offsetwatch could not see.
    Unwatched,
    Skipped,
    Deleted,
    /// Skipped, and then copied to a topic by `replay`.
    Recovered,
    Consumed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: i64,
    pub to: i64,
    pub status: Status,
}

/// In order, and with like neighbours joined. The order in which they were marked makes no difference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Span>")]
pub struct Ranges(Vec<Span>);

impl From<Vec<Span>> for Ranges {
    fn from(spans: Vec<Span>) -> Self {
        let mut ranges = Self::default();
        spans.iter().rev().take(Self::MAX).for_each(|span| ranges.mark(span.from, span.to, span.status));
        ranges
    }
}

impl Ranges {
    /// Past this the oldest go, and the account begins later.
    pub const MAX: usize = 32;

    /// For spans that came out of another.
    pub fn of_ordered(spans: Vec<Span>) -> Self {
        Self(spans)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Span> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From the first offset to the end of the last range.
    pub fn extent(&self) -> Option<(i64, i64)> {
        Some((self.0.first()?.from, self.0.last()?.to))
    }

    pub fn mark(&mut self, from: i64, to: i64, status: Status) {
        if from < 0 || to <= from {
            return;
        }
        if let Some(last) =
            self.0.last_mut().filter(|last| last.status == status && (last.from..=last.to).contains(&from))
        {
            return last.to = last.to.max(to);
        }
        let all = Vec::from_iter(self.0.drain(..).chain([Span { from, to, status }]));
        let mut edges = Vec::from_iter(all.iter().flat_map(|span| [span.from, span.to]));
        edges.sort_unstable();
        edges.dedup();
        for (&from, &to) in edges.iter().zip(&edges[1..]) {
            let covering = all.iter().filter(|span| span.from <= from && to <= span.to);
            match (covering.map(|span| span.status).max(), self.0.last_mut()) {
                (Some(status), Some(last)) if (last.to, last.status) == (from, status) => last.to = to,
                (Some(status), _) => {
                    self.0.reserve_exact(1);
                    self.0.push(Span { from, to, status });
                }
                (None, _) => {}
            }
        }
        self.0.drain(..self.0.len().saturating_sub(Self::MAX));
    }

    /// The same, but it never makes the account begin sooner or end later.
    pub fn mark_within(&mut self, range: Range, status: Status) {
        if let Some((from, to)) = self.extent() {
            self.mark(range.from().max(from), range.to().min(to), status);
        }
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = Range> {
        self.0.iter().filter(move |span| span.status == status).filter_map(|span| Range::new(span.from, span.to))
    }

    /// Forgets all from `offset` on.
    pub fn cut(&mut self, offset: i64) {
        self.0.retain(|span| span.from < offset);
        self.0.last_mut().into_iter().for_each(|last| last.to = last.to.min(offset));
    }

    /// Where it ends, not counting the holes at its end. Those are still owed until a commit passes them.
    pub fn passed(&self) -> Option<i64> {
        let last = self.0.iter().rfind(|span| matches!(span.status, Status::Consumed | Status::Unwatched));
        last.map(|span| span.to).or(self.0.first().map(|span| span.from))
    }

    /// Somebody has gone from `from` to `to` unseen, and may have read what had been skipped there.
    pub fn doubt_holes(&mut self, from: i64, to: i64) {
        for span in std::mem::take(&mut self.0) {
            let is_doubted = span.status == Status::Skipped && from < to;
            let (from, to) = if is_doubted { (from, to) } else { (span.to, span.to) };
            self.mark(span.from, span.to.min(from), span.status);
            self.mark(span.from.max(from), span.to.min(to), Status::Unwatched);
            self.mark(span.from.max(to), span.to, span.status);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|span| self.mark(span.from, span.to, span.status));
    }

    pub fn holes(&self) -> impl DoubleEndedIterator<Item = &Span> {
        self.0.iter().filter(|span| matches!(span.status, Status::Skipped | Status::Deleted | Status::Recovered))
    }

    /// Narrows `from..to` past the holes at its two ends.
    pub fn without_holes(&self, mut from: i64, mut to: i64) -> (i64, i64) {
        self.holes().for_each(|hole| from = if (hole.from..hole.to).contains(&from) { hole.to } else { from });
        self.holes().rev().for_each(|hole| to = if hole.from < to && to <= hole.to { hole.from } else { to });
        (from, to)
    }
}
