//! When the records at the ends of an incident's ranges were written. The ledger soon forgets.

use jiff::Timestamp;

use crate::engine::damage::{Damage, Range, RecordTimes, Written};

/// By the offset at which a range begins or ends, and whether it is an end.
#[derive(Default)]
pub struct Dates(Vec<((i64, bool), Timestamp)>);

impl Dates {
    /// Returns whether it learned anything.
    pub fn update(&mut self, damage: &Damage, written_at: impl Fn(i64) -> Option<i64>) -> bool {
        let ranges = || [damage.deleted, damage.skipped, damage.replayed, damage.at_risk].into_iter().flatten();
        let edges = || ranges().flat_map(|range| [(range.from(), false), (range.to(), true)]);
        self.0.retain(|(known, _)| edges().any(|edge| edge == *known));
        let known = self.0.len();
        for edge @ (offset, is_end) in edges() {
            let (inside, outside) = if is_end { (offset - 1, offset) } else { (offset, offset - 1) };
            if self.at(edge).is_none() {
                let millis = written_at(inside).or_else(|| written_at(outside));
                self.0.extend(
                    millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).map(|time| (edge, time)),
                );
            }
        }
        self.0.len() > known
    }

    /// Takes those that a sidecar has found.
    pub fn learn(&mut self, damage: &Damage, times: &RecordTimes) {
        let ranges = [damage.deleted, damage.skipped, damage.replayed, damage.at_risk];
        for (range, written) in ranges.into_iter().zip([times.deleted, times.skipped, times.replayed, times.at_risk]) {
            let Some((range, Written { from, to })) = range.zip(written) else { continue };
            let edges = [((range.from(), false), from), ((range.to(), true), to)];
            let new = Vec::from_iter(
                edges.into_iter().filter_map(|(edge, time)| Some((edge, time?)).filter(|_| self.at(edge).is_none())),
            );
            self.0.extend(new);
        }
    }

    pub fn of(&self, damage: &Damage) -> RecordTimes {
        let written = |range: Option<Range>| {
            let written = Written { from: self.at((range?.from(), false)), to: self.at((range?.to(), true)) };
            (written != Written::default()).then_some(written)
        };
        RecordTimes {
            deleted: written(damage.deleted),
            skipped: written(damage.skipped),
            replayed: written(damage.replayed),
            at_risk: written(damage.at_risk),
        }
    }

    fn at(&self, edge: (i64, bool)) -> Option<Timestamp> {
        self.0.iter().find(|(known, _)| *known == edge).map(|(_, time)| *time)
    }
}
