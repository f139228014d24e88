//! What became of every offset that a group passed, and what stands in the way of saying so.
//!
//! The [`Collector`] takes records from any source. For each partition, [`statuses`] joins the ranges that the
//! checkpoints gave, and [`passage`] turns the times into offsets. Whatever they leave open is `unwatched`, or a gap.

mod collector;
mod gaps;
mod passage;
mod statuses;
#[cfg(test)]
mod tests;
pub mod text;

pub use collector::{Collector, Origin};
use jiff::Timestamp;
use serde::Serialize;

use crate::engine::Status;
use crate::model::Name;

#[derive(Clone, Default)]
pub struct Question {
    pub group: Name,
    pub topic: Option<Name>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Audit {
    pub group: Name,
    /// There is no gap, and every range is accounted for.
    pub complete: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// When the last record was written.
    pub as_of: Option<Timestamp>,
    pub totals: Totals,
    /// What no range can express: partitions and times of which nothing is known.
    pub gaps: Vec<Gap>,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Serialize)]
pub struct Partition {
    pub cluster_id: Option<Name>,
    pub topic: Name,
    pub partition: i32,
    pub ranges: Vec<Span>,
    /// The last range is unwatched while a reader is at work, so a sidecar may yet explain it.
    #[serde(skip)]
    pub is_pending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Span {
    pub from: i64,
    pub to: i64,
    pub status: Status,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub consumed: u64,
    pub recovered: u64,
    pub skipped: u64,
    pub deleted: u64,
    pub unwatched: u64,
    /// The part of `skipped` and `deleted` that a person has accepted.
    pub accepted: u64,
}

#[derive(Debug, Serialize)]
pub struct Gap {
    pub reason: &'static str,
    pub detail: String,
}

impl Question {
    pub fn of(group: Name) -> Self {
        Self { group, ..Self::default() }
    }

    pub fn check(&self) -> Result<(), String> {
        match (self.since, self.until) {
            (Some(since), Some(until)) if until < since => {
                Err(format!("`since` ({since:.0}) is later than `until` ({until:.0})"))
            }
            (Some(since), _) if Timestamp::now() < since => Err(format!("`since` ({since:.0}) lies in the future")),
            _ => Ok(()),
        }
    }

    fn covers(&self, at: Timestamp) -> bool {
        self.since <= Some(at) && self.until.is_none_or(|until| at <= until)
    }
}

impl Partition {
    /// "orders/3".
    pub fn place(&self) -> String {
        format!("{}/{}", self.topic, self.partition)
    }

    pub fn is_accounted_for(&self) -> bool {
        self.ranges.iter().all(Span::is_accounted_for)
    }
}

impl Span {
    pub fn count(&self) -> u64 {
        self.to.abs_diff(self.from)
    }

    pub fn is_accounted_for(&self) -> bool {
        matches!(self.status, Status::Consumed | Status::Recovered)
    }

    pub fn name(&self) -> &'static str {
        match self.status {
            Status::Consumed => "consumed",
            Status::Recovered => "recovered",
            Status::Skipped => "skipped",
            Status::Deleted => "deleted",
            Status::Unwatched => "unwatched",
        }
    }

    fn within(self, from: i64, to: i64) -> Option<Self> {
        Some(Self { from: self.from.max(from), to: self.to.min(to), ..self }).filter(|span| span.from < span.to)
    }
}

impl Totals {
    pub fn of<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Self {
        let mut totals = Self::default();
        for span in spans {
            let total = match span.status {
                Status::Consumed => &mut totals.consumed,
                Status::Recovered => &mut totals.recovered,
                Status::Skipped => &mut totals.skipped,
                Status::Deleted => &mut totals.deleted,
                Status::Unwatched => &mut totals.unwatched,
            };
            *total = total.saturating_add(span.count());
        }
        totals
    }

    pub fn by_name(&self) -> [(&'static str, u64); 5] {
        [
            ("consumed", self.consumed),
            ("recovered", self.recovered),
            ("skipped", self.skipped),
            ("deleted", self.deleted),
            ("unwatched", self.unwatched),
        ]
    }
}
