//! All that changes in a position while its reader simply reads on. Between whole positions, a hub is told only this.

use jiff::Timestamp;

use super::Position;
use crate::engine::ledger::{Pack, RunId, Stage, Stream, pack_by_field};
use crate::model::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Advance {
    pub partition: i32,
    pub run: RunId,
    /// These four are the run's.
    pub position: i64,
    pub records_end: i64,
    pub has_read_on: bool,
    pub commit: Option<(i64, Time)>,
    pub fetch_offset: i64,
    pub fetched_at: Timestamp,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub bounds_seen_at: Timestamp,
    pub lag: Option<i64>,
    pub waiting_since_millis: Option<i64>,
}

pack_by_field! {
    Advance {
        partition run position records_end has_read_on commit fetch_offset high_watermark last_stable_offset lag
        fetched_at bounds_seen_at waiting_since_millis
    };
}

impl Advance {
    pub fn pack_all(all: Vec<Self>) -> Box<[u8]> {
        let mut out = Stream::new(Vec::with_capacity(64 * all.len()), None, None);
        all.pack(&mut out);
        // Thousands of them come and go, and the allocator is slow to search blocks of many sizes.
        out.bytes.resize(out.bytes.len().next_multiple_of(out.bytes.len().next_power_of_two().div_ceil(8)), 0);
        out.bytes[..].into()
    }

    pub fn unpack_all(bytes: &[u8]) -> Vec<Self> {
        Pack::unpack(&mut Stream::new(bytes, None, None))
    }

    /// `None` unless its last run is being served.
    pub fn of(position: &Position) -> Option<Self> {
        let run = position.runs.last().filter(|run| run.stage == Stage::Served && run.end.is_none())?;
        Some(Self {
            partition: position.partition,
            run: run.id,
            position: run.position,
            records_end: run.records_end,
            has_read_on: run.has_read_on,
            commit: run.commit.as_ref().map(|commit| (commit.offset, commit.at)),
            fetch_offset: position.fetch_offset?,
            fetched_at: position.fetched_at?,
            high_watermark: position.high_watermark?,
            last_stable_offset: position.last_stable_offset?,
            bounds_seen_at: position.bounds_seen_at?,
            lag: position.lag,
            waiting_since_millis: position.waiting_since_millis,
        })
    }

    /// To a position whose last run is this one's.
    pub fn apply(&self, to: &mut Position) {
        let Some(run) = to.runs.last_mut() else { return };
        (run.position, run.sent) = (self.position, self.position);
        (run.records_end, run.has_read_on) = (self.records_end, self.has_read_on);
        if let Some((commit, (offset, at))) = run.commit.as_mut().zip(self.commit) {
            (commit.offset, commit.at, run.highest_commit) = (offset, at, offset);
            (to.committed_offset, to.committed_at) = (Some(offset), Some(at.wall()));
        }
        to.delivered_offset = Some(self.position).filter(|position| *position > run.from);
        (to.fetch_offset, to.fetched_at) = (Some(self.fetch_offset), Some(self.fetched_at));
        (to.high_watermark, to.last_stable_offset) = (Some(self.high_watermark), Some(self.last_stable_offset));
        (to.bounds_seen_at, to.lag) = (Some(self.bounds_seen_at), self.lag);
        to.waiting_since_millis = self.waiting_since_millis;
    }

    /// Whether a hub that had `old` would learn all of `new` from its advance. The ranges it works out by itself.
    pub fn leads(old: &Position, new: &Position) -> bool {
        let Some((advance, (last, earlier))) = Self::of(new).zip(new.runs.split_last()) else { return false };
        let mut runs = Vec::from_iter(earlier.iter().filter(|run| old.runs.contains(run)).cloned());
        runs.extend(old.runs.last().map(|run| super::Run { version: last.version, ..run.clone() }));
        let mut expected = Position { runs, ranges: new.ranges.clone(), read_offset: new.read_offset, ..old.clone() };
        advance.apply(&mut expected);
        expected == *new && new.committed_offset >= old.committed_offset
    }
}
