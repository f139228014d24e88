//! Time as the inner layers get it: handed in, never read from a clock.

use std::num::NonZeroI64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A moment, in microseconds. It reads as the wall clock did when the process began, and runs on steadily from
/// there, so a wall clock that jumps changes no order and no duration. See [`Clock::jump`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Time(NonZeroI64);

impl Default for Time {
    fn default() -> Self {
        Self::of_micros(0)
    }
}

impl Time {
    /// Never zero, so that an optional time takes no more room.
    pub fn of_micros(micros: i64) -> Self {
        Self(NonZeroI64::new(micros.clamp(1, Timestamp::MAX.as_microsecond())).unwrap_or(NonZeroI64::MAX))
    }

    pub fn micros(self) -> i64 {
        self.0.get()
    }

    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros((self.0.get() - earlier.0.get()).max(0).unsigned_abs())
    }

    pub fn shifted(self, by: SignedDuration) -> Self {
        Self::of_micros((i128::from(self.0.get()) + by.as_micros()).clamp(0, i64::MAX.into()) as i64)
    }

    /// To the millisecond, like every time that is shown.
    pub fn wall(self) -> Timestamp {
        Timestamp::from_millisecond(self.0.get() / 1000).unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(wall: Timestamp) -> Self {
        Self::of_micros(wall.as_microsecond())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self::from_microsecond(time.0.get()).unwrap_or_default()
    }
}

impl std::ops::Add<Duration> for Time {
    type Output = Time;

    fn add(self, later: Duration) -> Time {
        self.shifted(later.try_into().unwrap_or(SignedDuration::MAX))
    }
}

/// The source of [`Time`].
#[derive(Clone, Copy)]
pub struct Clock(Instant, Time);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now(), Timestamp::now().into())
    }

    pub fn wall() -> Timestamp {
        Self::start().1.wall()
    }

    pub fn now(self) -> Time {
        self.1 + self.0.elapsed()
    }

    /// How far the wall clock has been set since this one started.
    pub fn jump(self) -> SignedDuration {
        Timestamp::now().duration_since(self.now().into())
    }
}

/// What dates records and blind spots: this host's clocks, or else the packets of a capture.
#[derive(Clone, Default)]
pub struct TimeSource(Option<Arc<(Clock, ArcSwap<PacketTime>)>>);

struct PacketTime {
    now: Time,
    jump: SignedDuration,
    is_live: bool,
}

impl TimeSource {
    pub fn of_packets(first: Time) -> Self {
        let time = PacketTime { now: first, jump: SignedDuration::ZERO, is_live: false };
        Self(Some(Arc::new((Clock(Instant::now(), first), ArcSwap::from_pointee(time)))))
    }

    /// `jump` is as in [`Clock::jump`]. The packets are live if they have only just been captured.
    pub fn set(&self, now: Time, jump: SignedDuration, is_live: bool) {
        self.0.as_deref().inspect(|(_, time)| time.store(Arc::new(PacketTime { now, jump, is_live })));
    }

    pub fn wall(&self) -> Timestamp {
        let time = self.0.as_deref().map(|(_, time)| time.load());
        time.map_or_else(Timestamp::now, |time| time.now.shifted(time.jump).into())
    }

    /// To the millisecond, like every time that is shown.
    pub fn shown(&self) -> Timestamp {
        Time::from(self.wall()).wall()
    }

    pub fn steady(&self) -> Instant {
        self.0
            .as_deref()
            .map_or_else(Instant::now, |(Clock(start, first), time)| *start + time.load().now.since(*first))
    }

    /// Such time can be held up, so nothing need be dropped for an output that is slow.
    pub fn is_past(&self) -> bool {
        self.0.as_deref().is_some_and(|(_, time)| !time.load().is_live)
    }
}
