//! Which offsets a reader lost or got twice.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Offsets from `from` up to, but not including, `to`. Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Ends")]
pub struct Range {
    from: i64,
    to: i64,
}

#[derive(Deserialize)]
struct Ends {
    from: i64,
    to: i64,
}

impl TryFrom<Ends> for Range {
    type Error = String;

    fn try_from(Ends { from, to }: Ends) -> Result<Self, String> {
        Self::new(from, to).ok_or_else(|| format!("{from} to {to} is no range of offsets"))
    }
}

impl Range {
    /// Negative offsets are markers in some clients, and never stand for records.
    pub fn new(from: i64, to: i64) -> Option<Self> {
        (0 <= from && from < to).then_some(Self { from, to })
    }

    pub fn from(self) -> i64 {
        self.from
    }

    pub fn to(self) -> i64 {
        self.to
    }

    pub fn count(self) -> u64 {
        self.to.abs_diff(self.from)
    }

    /// The offsets that are in both.
    pub fn overlap(self, other: Self) -> Option<Self> {
        Self::new(self.from.max(other.from), self.to.min(other.to))
    }

    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// The parts that none of `others` covers, in order.
    pub fn without(self, others: &[Self]) -> Vec<Self> {
        let (mut parts, mut from) = (Vec::new(), self.from);
        for other in Self::union(others.iter().copied()) {
            parts.extend(Self::new(from, other.from.min(self.to)));
            from = from.max(other.to);
        }
        parts.extend(Self::new(from, self.to));
        parts
    }

    /// In order, with those that overlap or touch joined.
    pub fn union(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            (later.from <= earlier.to).then(|| earlier.to = earlier.to.max(later.to)).is_some()
        });
        ranges
    }

    /// How many offsets they have together.
    pub fn total(ranges: &[Self]) -> u64 {
        ranges.iter().fold(0, |total, range| total.saturating_add(range.count()))
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} to {}", self.from, self.to)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// Gone from the log before this reader got it.
    pub deleted: Option<Range>,
    /// Jumped over, and still in the log.
    pub skipped: Option<Range>,
    /// Delivered again.
    pub replayed: Option<Range>,
    /// Would be skipped or replayed at the next restart.
    pub at_risk: Option<Range>,
}

impl Damage {
    /// The damage that is done, by its name in metrics.
    pub fn done(&self) -> [(&'static str, Option<Range>); 3] {
        [("deleted", self.deleted), ("skipped", self.skipped), ("replayed", self.replayed)]
    }

    /// Gives `count` what is done beyond `counted`, which it then raises.
    pub fn count_beyond(&self, counted: &mut [u64; 3], mut count: impl FnMut(&'static str, u64)) {
        for ((name, range), counted) in self.done().into_iter().zip(counted) {
            let offsets = range.map_or(0, Range::count);
            if offsets > *counted {
                count(name, offsets - std::mem::replace(counted, offsets));
            }
        }
    }

    /// What the reader did not get.
    pub fn missed(&self) -> impl Iterator<Item = Range> + use<> {
        self.deleted.into_iter().chain(self.skipped)
    }

    /// From the first to the last offset that the reader did not get.
    pub fn missed_span(&self) -> Option<Range> {
        Range::new(self.deleted.or(self.skipped)?.from(), self.skipped.or(self.deleted)?.to())
    }

    pub fn is_loss(&self) -> bool {
        self.done().iter().any(|(_, range)| range.is_some())
    }
}

/// For each range of a [`Damage`], when its records were written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordTimes {
    pub deleted: Option<Written>,
    pub skipped: Option<Written>,
    pub replayed: Option<Written>,
    pub at_risk: Option<Written>,
}

/// The times of the batches at the two ends of a range, or of those next to it where nobody was sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}
