//! Keeps the folder within its size and age: older files are thinned, and the oldest deleted.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use jiff::Timestamp;

use super::room::Room;
use super::segment::{Grain, Segment};
use super::{Folder, thin};
use crate::coverage::Coverage;
use crate::history::Error;
use crate::model::{BlindSpot, Reason};

const HOUR: Duration = Duration::from_secs(3600);
/// From when a file is due to end until the next has begun.
const ROTATION_DELAY: Duration = Duration::from_secs(2);
/// A file moves on to the next grain at this age, or once its grain takes more than one part in so
/// many of the room.
const THINNING: [(Grain, Grain, Duration, u64); 2] = [
    (Grain::Full, Grain::Minutes, Duration::from_secs(6 * 3600), 2),
    (Grain::Minutes, Grain::Hours, Duration::from_secs(48 * 3600), 4),
];
/// Every start begins a file, and a crash loop starts often.
const MAX_FILES_PER_GRAIN: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_bytes: u64,
    pub max_age: Duration,
}

impl Limits {
    pub(super) fn file_bytes(self) -> u64 {
        self.max_bytes / 16
    }

    pub(super) fn file_age(self) -> Duration {
        self.file_span().min(HOUR)
    }

    /// Files are deleted whole, so none may cover much of the time that is kept.
    fn file_span(self) -> Duration {
        self.max_age / 8
    }

    /// How large a file may grow, so that the next snapshot still fits beside it.
    pub(super) fn ceiling(self, snapshot_bytes: u64) -> u64 {
        let beside_next = self.max_bytes.saturating_sub(snapshot_bytes).saturating_sub(self.file_bytes());
        beside_next.max(snapshot_bytes + self.file_bytes() / 2)
    }

    /// What is left once the newest file has grown to its full size.
    fn room_beside(self, newest: &Segment) -> u64 {
        self.max_bytes.saturating_sub(newest.bytes.max(self.file_bytes()).saturating_mul(2))
    }
}

pub struct Upkeep {
    pub(super) folder: Arc<Folder>,
    pub(super) room: Arc<Room>,
    pub(super) limits: Limits,
    pub(super) coverage: Coverage,
    pub(super) wake: Receiver<()>,
}

enum Chore<'a> {
    Delete(&'a Segment),
    /// Into one file.
    Thin(&'a [Segment], Grain),
}

impl Upkeep {
    /// Works after each new file, until the writer ends.
    pub fn run(self) {
        while self.wake.recv().is_ok() {
            if let Err(error) = self.tidy(self.coverage.time.wall()) {
                self.report(error);
            }
        }
    }

    pub(in crate::history) fn tidy(&self, now: Timestamp) -> Result<(), Error> {
        let mut can_thin = true;
        loop {
            let segments = Segment::list(&self.folder.path)?;
            match next_chore(&segments, self.limits, now, can_thin) {
                Some(Chore::Delete(old)) => super::remove(&old.path).map_err(Error::io("delete", &old.path))?,
                Some(Chore::Thin(inputs, grain)) => match thin::thin(&self.folder.path, &self.room, inputs, grain) {
                    // The writer needed its room.
                    Err(_) if inputs.iter().any(|input| !input.path.exists()) => {}
                    // Thinning needs room, and deleting does not.
                    Err(error @ Error::Io { .. }) => {
                        can_thin = false;
                        self.report(error);
                    }
                    outcome => outcome?,
                },
                None => {
                    self.room.limit_to(self.limits.max_bytes);
                    if segments.last().is_some_and(|newest| self.limits.room_beside(newest) == 0) {
                        self.report(
                            "history.max_size leaves room for the latest state only, and for no history; \
                             the folder takes twice the size of that state while it is replaced",
                        );
                    }
                    return Ok(());
                }
            }
        }
    }

    fn report(&self, problem: impl ToString) {
        self.coverage.report(BlindSpot::new(Reason::StateDir, problem.to_string()));
    }
}

/// Never touches the newest file.
fn next_chore(segments: &[Segment], limits: Limits, now: Timestamp, can_thin: bool) -> Option<Chore<'_>> {
    let (newest, closed) = segments.split_last()?;
    let oldest = closed.first()?;
    // A file ends where the next begins.
    let age = |index: usize| time_watched(&segments[index + 1..], limits, now);
    if age(0) > limits.max_age {
        return Some(Chore::Delete(oldest));
    }
    let room = limits.room_beside(newest);
    for (grain, coarser, after, share) in THINNING.into_iter().filter(|_| can_thin) {
        let sizes: Vec<u64> = closed.iter().filter(|s| s.grain == grain).map(|segment| segment.bytes).collect();
        let Some(index) = closed.iter().position(|segment| segment.grain == grain) else { continue };
        if age(index) > after || sizes.iter().sum::<u64>() > room / share || sizes.len() > MAX_FILES_PER_GRAIN {
            let has_room = |before: &Segment| {
                before.bytes < limits.file_bytes()
                    && between(before.started, closed[index].started) < limits.file_span()
            };
            let joins = closed[..index].last().is_some_and(|before| before.grain == coarser && has_room(before));
            return Some(Chore::Thin(&closed[index - usize::from(joins)..=index], coarser));
        }
    }
    (closed.iter().map(|segment| segment.bytes).sum::<u64>() > room).then_some(Chore::Delete(oldest))
}

/// How long it took to write these files. A clock may jump, so that alone is not believed: each number
/// stands for one file as it was first written, and none is written to for longer than [`Limits::file_age`].
fn time_watched(segments: &[Segment], limits: Limits, now: Timestamp) -> Duration {
    let ends = segments.iter().skip(1).map(|next| (next.started, Some(next.number))).chain([(now, None)]);
    let span = |(segment, (end, next_number)): (&Segment, (Timestamp, Option<u64>))| {
        let files = next_number.map_or(1, |next| next - segment.number).try_into().unwrap_or(u32::MAX);
        between(segment.started, end).min((limits.file_age() + ROTATION_DELAY).saturating_mul(files))
    };
    segments.iter().zip(ends).map(span).sum()
}

fn between(from: Timestamp, to: Timestamp) -> Duration {
    Duration::try_from(to.duration_since(from)).unwrap_or_default()
}
