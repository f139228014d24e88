//! When a group passed which offsets of one partition, as far as its recorded commits tell.
//!
//! Both ends of a period are the last commit known by then, so periods that follow each other share no consumed
//! offset and leave none out. A loss that may lie on either side of an end counts as inside.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Question, Span};
use crate::engine::Incident;

/// The group stood at `offset` at that time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    pub at: Timestamp,
    pub offset: i64,
    /// The samples just before it have been let go.
    pub is_thinned: bool,
}

#[derive(Default)]
pub struct Passage {
    /// The last one before the period, and the first one after it.
    before: Option<Sample>,
    after: Option<Sample>,
    /// The lowest and the highest offset within the period. A rewind makes them other than the first and the last.
    within: Option<(i64, i64)>,
    pub first: Option<Sample>,
    pub last: Option<Sample>,
}

impl Passage {
    pub fn add(&mut self, sample: Sample, question: &Question) {
        let earliest = |known: Option<Sample>| Some(known.map_or(sample, |known| known.min(sample)));
        (self.first, self.last) = (earliest(self.first), self.last.max(Some(sample)));
        if question.covers(sample.at) {
            let (low, high) = self.within.unwrap_or((sample.offset, sample.offset));
            self.within = Some((low.min(sample.offset), high.max(sample.offset)));
        } else if Some(sample.at) < question.since {
            self.before = self.before.max(Some(sample));
        } else {
            self.after = earliest(self.after);
        }
    }

    /// Whether it is known where the group stood when the period began.
    pub fn reaches_back(&self) -> bool {
        self.before.is_some()
    }

    /// The part of `ranges` that the group passed within the period. `losses` date the holes more exactly.
    pub fn select(&self, ranges: &[Span], question: &Question, losses: &[&Arc<Incident>]) -> Vec<Span> {
        let Some((first, last)) = ranges.first().zip(ranges.last()) else { return Vec::new() };
        let from = self.start(question, losses).unwrap_or(first.from);
        let to = self.end(ranges, from, question, losses).unwrap_or(last.to);
        ranges.iter().filter_map(|span| span.within(from, to)).collect()
    }

    fn start(&self, question: &Question, losses: &[&Arc<Incident>]) -> Option<i64> {
        let (before, now) = (self.before?, self.last?);
        if let Some((low, _)) = self.within.filter(|(low, _)| *low < before.offset) {
            return Some(low);
        }
        // Only a reader passes a hole. The probe also finds some that lie ahead of a stopped group.
        let is_passed = |i: &&&Arc<Incident>| i.damage.skipped.is_some() || i.error.is_some();
        let earlier =
            losses.iter().filter(is_passed).filter(|i| before.at <= i.last_seen && Some(i.last_seen) < question.since);
        let ends = earlier.filter_map(|i| missed(i)).map(|(_, to)| to).filter(|to| *to <= now.offset);
        ends.chain([before.offset]).max()
    }

    fn end(&self, ranges: &[Span], from: i64, question: &Question, losses: &[&Arc<Incident>]) -> Option<i64> {
        let until = question.until?;
        let surely = self.within.map_or(from, |(_, high)| high.max(from));
        let later = losses.iter().filter(|incident| until < incident.first_seen).filter_map(|i| missed(i));
        let later = later.filter(|(_, to)| surely < *to).map(|(from, _)| from);
        let at_most = later.chain(self.after.map(|after| after.offset)).min().unwrap_or(i64::MAX).max(surely);
        if self.after.is_some_and(|after| after.is_thinned) {
            return Some(at_most);
        }
        let doubtful = ranges.iter().filter_map(|span| span.within(surely, at_most)).rfind(|it| !it.is_accounted_for());
        Some(doubtful.map_or(surely, |span| span.to))
    }
}

pub fn missed(incident: &Incident) -> Option<(i64, i64)> {
    incident.damage.missed_span().map(|span| (span.from(), span.to()))
}
