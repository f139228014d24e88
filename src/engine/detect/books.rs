//! What an account's facts add up to: where the group's reading ends, what the coordinator has, and what became of
//! each offset. [`walk`](super::walk) posts the facts here one by one.

use crate::engine::damage::{Damage, Range};
use crate::engine::ledger::{Commit, Origin, Ranges, Run, Stage, Status, TopicTag};
use crate::model::Time;

#[derive(Default)]
pub struct Books<'a> {
    pub ranges: Ranges,
    /// The first offset that the group has not consumed. A reader that starts anywhere else has damage.
    pub end: Option<i64>,
    /// What the coordinator has, and since when that is known.
    pub stored: Option<Commit>,
    pub stored_at: Time,
    earlier_commit: Option<Commit>,
    /// The last run that fetched.
    pub reader: Option<&'a Run>,
    pub topic: TopicTag,
    /// The group has passed all from the first of these to the second, so it cannot lose them again.
    passed: Option<(i64, i64)>,
    /// What the present reader was sent, and has not committed.
    uncommitted: Ranges,
    /// What a reader does next may change what these facts come to, so they cannot be settled yet.
    pub is_provisional: bool,
    /// The furthest that it was sent.
    pub reached: i64,
    /// Where a reader that does not commit stands.
    pub read_to: Option<i64>,
}

impl<'a> Books<'a> {
    pub fn new(settled: &Ranges) -> Self {
        Self { ranges: settled.clone(), passed: settled.passed().map(|to| (0, to)), ..Self::default() }
    }

    /// The next reader may yet show that nobody read an unwatched end, so that is still owed.
    pub fn recall(&mut self, ranges: &Ranges) {
        self.ranges.extend(ranges);
        let consumed = ranges.with_status(Status::Consumed).last().map_or(0, Range::to);
        self.passed = self.passed.map(|(low, high)| (low, high.max(consumed)));
    }

    pub fn stored_offset(&self) -> Option<i64> {
        self.stored.as_ref().map(|commit| commit.offset)
    }

    /// The commit that the group should have, even if the coordinator has lost it.
    pub fn last_commit(&self) -> Option<Commit> {
        self.stored.clone().or_else(|| self.earlier_commit.clone())
    }

    /// Puts in the place of the stored offset, and gives that.
    pub fn store(&mut self, new: Option<Commit>, at: Time) -> Option<Commit> {
        let old = std::mem::replace(&mut self.stored, new);
        (self.earlier_commit, self.stored_at) = (old.clone().or(self.earlier_commit.take()), at);
        old
    }

    /// What a reader suffers that should have gone on at `from`, and went on at `to` if it has yet.
    pub fn damage(&self, from: i64, to: Option<i64>, log_start: i64, log_end: Option<i64>) -> Damage {
        let (owed, owed_to) = match self.passed {
            // It was sent back to before its first start.
            Some((low, high)) if from < low && to.is_none_or(|to| to <= high) => (from, low),
            Some((_, high)) => (from.max(high), i64::MAX),
            None => (from, i64::MAX),
        };
        let again = to.map(|to| self.ranges.without_holes(to.max(log_start), from.min(log_end.unwrap_or(from))));
        Damage {
            deleted: Range::new(owed, log_start.min(owed_to)),
            skipped: to.and_then(|to| Range::new(owed.max(log_start), to.min(owed_to))),
            replayed: again.and_then(|(from, to)| Range::new(from, to)),
            at_risk: None,
        }
    }

    /// A new reader begins. What the one before did not commit was not consumed, unless it never commits.
    pub fn change_reader(&mut self, does_commit: bool) {
        if !does_commit && let Some(run) = self.reader {
            self.consume(i64::MAX);
            self.pass(run.position);
        }
        (self.uncommitted, self.reached) = (Ranges::default(), 0);
    }

    pub fn read(&mut self, run: &'a Run, expected: Option<i64>) {
        if run.stage < Stage::Located {
            return;
        }
        self.uncommitted.cut(expected.unwrap_or(i64::MAX).min(run.from));
        self.uncommitted.mark(run.from, run.sent, Status::Consumed);
        (self.reader, self.reached) = (Some(run), self.reached.max(run.sent));
        // What lay in the log before the group's first start was never owed to it.
        self.passed.get_or_insert((run.from, self.end.unwrap_or(run.from).min(run.from)));
        self.end.get_or_insert(run.from);
        self.begin_at(run.from);
    }

    /// The reader has committed `offset`. Markers that follow it need no commit of their own.
    pub fn commit(&mut self, offset: i64) {
        let markers = self.reader.filter(|run| (run.records_end..run.sent).contains(&offset));
        let end = markers.map_or(offset, |run| run.sent);
        self.consume(end);
        self.pass(end);
    }

    /// The group has got to `offset`, in whatever way.
    pub fn pass(&mut self, offset: i64) {
        self.end = Some(offset);
        self.passed = Some(self.passed.map_or((0, offset), |(low, high)| (low, high.max(offset))));
        self.begin_at(offset);
    }

    /// The ranges start where the group was first seen, whatever comes to be known of that offset.
    fn begin_at(&mut self, offset: i64) {
        if self.ranges.is_empty() {
            self.ranges.mark(offset, offset.saturating_add(1), Status::Unwatched);
        }
    }

    /// All that the reader was sent below `offset`.
    pub fn consume(&mut self, offset: i64) {
        for span in self.uncommitted.iter() {
            self.ranges.mark(span.from, span.to.min(offset), Status::Consumed);
        }
    }

    pub fn mark_holes(&mut self, damage: &Damage) {
        for (range, status) in [(damage.deleted, Status::Deleted), (damage.skipped, Status::Skipped)] {
            range.into_iter().for_each(|range| self.ranges.mark(range.from(), range.to(), status));
        }
    }

    /// The log has no offsets from `end` on, or will give them to other records.
    pub fn cut(&mut self, end: i64) {
        self.ranges.cut(end);
        self.uncommitted.cut(end);
        self.end = self.end.map(|own| own.min(end));
        self.passed = self.passed.map(|(low, high)| (low.min(end), high.min(end)));
    }

    /// Makes the ranges touch, and reach the commit. What nothing has explained is `unwatched`.
    pub fn close(&mut self, does_commit: bool, log_start: Option<i64>) {
        self.read_to = self.reader.filter(|_| !does_commit).map(|run| run.position);
        let reader = self.reader.filter(|run| matches!(run.origin, Origin::Position(_)));
        // A reader that goes straight on after a refusal or a seek has had what it was sent before.
        self.consume(if does_commit { reader.map_or(0, |run| run.from) } else { i64::MAX });
        let known = self.ranges.iter().rfind(|span| span.status != Status::Unwatched).map(|span| span.to);
        let end = known.max(self.end).unwrap_or(0);
        if let Some((from, _)) = self.ranges.extent() {
            self.ranges.mark(from, end, Status::Unwatched);
        }
        self.ranges.cut(end);
        self.mark_deleted(log_start);
    }

    pub fn mark_deleted(&mut self, log_start: Option<i64>) {
        let skipped = Vec::from_iter(self.ranges.iter().filter(|span| span.status == Status::Skipped).copied());
        skipped
            .iter()
            .for_each(|span| self.ranges.mark(span.from, span.to.min(log_start.unwrap_or(0)), Status::Deleted));
    }
}
