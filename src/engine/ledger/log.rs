//! What is known of a partition's log, as its leader has it.

use smallvec::SmallVec;

use super::key::Reader;
use crate::conversation::{Listed, ListedAs};
use crate::model::{Name, Time};
use crate::wire::fetch::Bounds;

/// Enough for a pace, and few enough to forget the distant past.
const MAX_STEPS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seen {
    pub offset: i64,
    pub at: Time,
}

/// A move of the log start.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub at: Time,
    pub from: i64,
    pub to: i64,
    pub log_end: i64,
}

/// The latest word wins, since even a high watermark can go back on a healthy cluster.
#[derive(Debug, Default)]
pub struct Log {
    pub start: Option<Seen>,
    pub end: Option<Seen>,
    pub last_stable: Option<Seen>,
    /// Since when the last stable offset has stood still below the high watermark.
    pub held_back_since: Option<Time>,
    pub steps: Box<[Step]>,
    /// The broker that last gave an answer which only a leader gives.
    pub leader: Option<Name>,
    /// The client whose DeleteRecords last moved the start, and to where.
    pub purge: Option<Box<(Option<Name>, i64)>>,
    pub(super) readers: SmallVec<[Reader; 1]>,
    /// When their positions last showed these bounds, if the bounds have changed since.
    pub(super) outdated_since: Option<Time>,
}

impl Log {
    /// Bounds belong to a replica. A follower's start is its own, and its end lags behind the leader's.
    pub fn fetched(&mut self, mut bounds: Bounds, is_follower: bool, at: Time) {
        if is_follower {
            let is_behind = |offset: &mut i64, known: Option<Seen>| known.is_some_and(|known| *offset < known.offset);
            bounds.log_start = None;
            bounds.high_watermark.take_if(|offset| is_behind(offset, self.end));
            bounds.last_stable.take_if(|offset| is_behind(offset, self.last_stable));
        }
        let ends = [
            (ListedAs::HighWatermark, bounds.high_watermark),
            (ListedAs::LastStable, bounds.last_stable),
            (ListedAs::LogStart, bounds.log_start),
        ];
        for (what, offset) in ends {
            offset.into_iter().for_each(|offset| self.listed(Listed { what, offset }, at));
        }
    }

    pub fn listed(&mut self, Listed { what, offset }: Listed, at: Time) {
        let known = match what {
            ListedAs::LogStart => &mut self.start,
            ListedAs::HighWatermark => &mut self.end,
            ListedAs::LastStable => &mut self.last_stable,
            ListedAs::Other => return,
        };
        // The probe's answers are dated by their question, and a fetch may have overtaken them.
        if offset < 0 || known.is_some_and(|known| known.at > at) {
            return;
        }
        let before = known.replace(Seen { offset, at }).map(|before| before.offset);
        if before != Some(offset) {
            self.outdated_since.get_or_insert(at);
            self.held_back_since.take_if(|_| what == ListedAs::LastStable);
        }
        if let Some(from) = before.filter(|before| what == ListedAs::LogStart && *before < offset) {
            let kept = &self.steps[self.steps.len().saturating_sub(MAX_STEPS - 1)..];
            let step = Step { at, from, to: offset, log_end: self.end.map_or(offset, |end| end.offset) };
            self.steps = [kept, &[step]].concat().into();
        }
        let is_held_back = self.last_stable.zip(self.end).is_some_and(|(stable, end)| stable.offset < end.offset);
        self.held_back_since = is_held_back.then(|| self.held_back_since.unwrap_or(at));
    }

    pub fn seen_at(&self) -> Option<Time> {
        [self.start, self.end, self.last_stable].into_iter().flatten().map(|seen| seen.at).max()
    }

    /// A log start only rises, so an old one is proof enough.
    pub fn starts_after(&self, offset: i64) -> bool {
        self.start.is_some_and(|start| offset < start.offset)
    }

    /// A log grows, so only an end that was seen after `since` is proof.
    pub fn ends_before(&self, offset: i64, since: Time) -> bool {
        self.end.is_some_and(|end| end.at >= since && end.offset < offset)
    }

    /// As far as a reader's isolation level lets it read.
    pub fn readable_end(&self, read_committed: bool) -> Option<i64> {
        if read_committed { self.last_stable } else { self.end }.map(|end| end.offset)
    }
}
