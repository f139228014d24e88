//! What really became of each offset of a partition, and what no watcher could have known.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Debt {
    #[default]
    NotOwed,
    /// Either view can be defended, as for a partition that was added while the group was stopped.
    Arguable,
    Owed,
}

/// How the group came to be beyond an offset that it had not committed as read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passed {
    /// A tool's commit, from which no reader has started yet.
    OnlyByCommit,
    BySeek,
    ByStart,
    /// It was gone from the log when a reader asked for it.
    ByRefusal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fate {
    pub debt: Debt,
    /// How often an application got it.
    pub got: u8,
    /// When a reader that had got it first committed past it.
    pub committed_at: Option<Time>,
    /// Since when it waits in the buffer of a reader.
    pub buffered_at: Option<Time>,
    /// A reader was sent it and threw it away, and nothing on the wire says so.
    pub is_silently_dropped: bool,
    /// The stored offset has since gone back past it.
    pub is_commit_undone: bool,
    pub passed: Option<Passed>,
    pub unwatched: Option<&'static str>,
}

/// What may justify an alarm that claims no missed offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    OutOfRange,
    OffsetLost,
    Truncated,
    Recreated,
    Stuck,
    RetentionNearBacklog,
    RepeatedStarts,
}

#[derive(Default)]
pub struct Truth {
    pub fates: Vec<Fate>,
    pub harms: BTreeSet<Harm>,
    /// Harm other than a hole that a watched reader met, so that an alarm must follow.
    pub alarms_due: Vec<(Time, Harm)>,
    /// Offsets that were cut and may be used again, of which no watched reader has been told.
    pub cut_unseen: Range<i64>,
    /// The stored offset was lost, and no reader has started since.
    pub has_lost_offset: bool,
    /// The generations no longer show whether a member came since the last watched commit.
    pub are_generations_unclear: bool,
    /// Why the group's progress is out of sight now.
    pub blind: Option<&'static str>,
    /// The debt of records yet to be written.
    debt: Debt,
    /// Where the group was seen to stand, and from when.
    seen: Vec<(Time, i64)>,
    starts: Vec<i64>,
}

impl Truth {
    pub fn each(&mut self, range: Range<i64>, change: impl FnMut(&mut Fate)) {
        self.fates.iter_mut().take(range.end.max(0) as usize).skip(range.start as usize).for_each(change);
    }

    pub fn append(&mut self, count: usize) {
        self.fates.extend(std::iter::repeat_n(Fate { debt: self.debt, ..Fate::default() }, count));
    }

    pub fn has_begun(&self) -> bool {
        self.debt != Debt::NotOwed
    }

    pub fn owe_from(&mut self, offset: i64, debt: Debt) {
        let raised = |old: Debt| if debt > old { debt } else { old };
        self.debt = raised(self.debt);
        self.each(offset..i64::MAX, |fate| fate.debt = raised(fate.debt));
    }

    pub fn pass(&mut self, range: Range<i64>, how: Passed) {
        self.each(range, |fate| {
            if fate.committed_at.is_none() && fate.passed.is_none_or(|it| it == Passed::OnlyByCommit) {
                fate.passed = Some(how).filter(|_| fate.debt != Debt::NotOwed);
            }
        });
    }

    /// A reader begins to fetch at `offset`.
    pub fn start(&mut self, offset: i64, now: Time, is_watched: bool) {
        // To go back before its first start does not clearly make those records owed.
        self.owe_from(offset, if self.debt == Debt::Owed { Debt::Arguable } else { Debt::Owed });
        self.pass(0..offset, Passed::ByStart);
        self.starts.push(offset);
        if self.starts.iter().filter(|start| **start == offset).count() >= 3 {
            self.harms.insert(Harm::RepeatedStarts);
        }
        let is_repeat = self.fates.get(offset as usize).is_some_and(|fate| fate.committed_at.is_some());
        if std::mem::take(&mut self.has_lost_offset)
            && is_repeat
            && is_watched
            && self.blind.is_none()
            && offset < self.last_seen()
        {
            self.alarms_due.push((now, Harm::OffsetLost));
        }
        if is_watched && (self.blind.is_some() || self.seen.is_empty()) {
            self.see(offset, offset, now);
        }
    }

    /// A watched reader is told the stored offset.
    pub fn tell(&mut self, offset: i64, now: Time) {
        if self.are_generations_unclear && offset > self.last_seen() {
            self.blind.get_or_insert("generations");
        }
        if self.blind.is_some() {
            self.see(offset, offset, now);
        }
        self.each(offset..i64::MAX, |fate| fate.is_silently_dropped &= fate.passed == Some(Passed::BySeek));
    }

    /// A watched reader stands at `offset`, and fetches at `fetching`.
    pub fn see(&mut self, offset: i64, fetching: i64, now: Time) {
        if let Some(why) = self.blind.take() {
            self.hide(self.last_seen().min(offset)..offset.max(fetching), why);
        }
        self.are_generations_unclear = false;
        self.seen.push((now, offset));
    }

    /// The group has got as far as `reached` out of sight.
    pub fn lose_sight(&mut self, reached: i64, why: &'static str) {
        self.blind = Some(why);
        self.hide(self.last_seen()..reached, why);
    }

    /// All that was seen after `time` has been lost with its process.
    pub fn forget_since(&mut self, time: Time, reached: i64, why: &'static str) {
        let forgotten = self.seen.split_off(self.seen.partition_point(|(at, _)| *at < time));
        let offsets = || forgotten.iter().map(|(_, offset)| *offset).chain([reached]);
        self.hide(offsets().min().unwrap()..offsets().max().unwrap(), why);
        self.lose_sight(offsets().max().unwrap(), why);
        self.alarms_due.retain(|(at, _)| *at < time);
    }

    pub fn hide(&mut self, range: Range<i64>, why: &'static str) {
        self.each(range, |fate| _ = fate.unwatched.get_or_insert(why));
    }

    pub fn last_seen(&self) -> i64 {
        self.seen.last().map_or(0, |(_, offset)| *offset)
    }

    pub fn cut(&mut self, end: i64) {
        let start = if self.cut_unseen.is_empty() { end } else { self.cut_unseen.start.min(end) };
        self.cut_unseen = start..self.cut_unseen.end.max(self.fates.len() as i64);
        self.fates.truncate(end as usize);
        self.seen.iter_mut().for_each(|(_, offset)| *offset = end.min(*offset));
        self.harms.insert(Harm::Truncated);
    }
}
