//! Which blind spots are going on now, and since when. A count cannot tell a hiccup from a day of seeing nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jiff::Timestamp;
use serde::Serialize;

use crate::model::{BlindSpot, Reason, TimeSource};

#[derive(Clone, Default)]
pub struct Spells {
    by_reason: Arc<DashMap<Reason, Spell>>,
    pub time: TimeSource,
}

/// A stretch of blindness for one reason. It goes on while it has a [`Lapse`], or while its blind spots recur.
struct Spell {
    detail: String,
    since: Timestamp,
    began_at: Instant,
    seen_at: Instant,
    lapses: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blindness {
    pub reason: &'static str,
    /// The latest.
    pub detail: String,
    pub since: Timestamp,
    /// Up to the latest sign of it.
    #[serde(skip)]
    pub lasted: Duration,
}

/// Keeps a blindness going for as long as it is held. Once dropped, it counts as a blind spot that may recur.
#[must_use]
pub struct Lapse {
    spells: Spells,
    reason: Reason,
    is_mended: bool,
}

impl Spells {
    pub fn on(time: TimeSource) -> Self {
        Self { by_reason: Arc::default(), time }
    }

    pub fn note(&self, spot: &BlindSpot, now: Instant) {
        self.extend(spot, now, 0);
    }

    pub fn hold(&self, spot: &BlindSpot, now: Instant) -> Lapse {
        self.extend(spot, now, 1);
        Lapse { spells: self.clone(), reason: spot.reason, is_mended: false }
    }

    pub fn of(&self, reason: Reason, now: Instant) -> Option<Blindness> {
        let spell = self.by_reason.get(&reason).filter(|spell| spell.goes_on(reason, now))?;
        let lasted = if spell.lapses > 0 { now } else { spell.seen_at }.saturating_duration_since(spell.began_at);
        Some(Blindness { reason: reason.label(), detail: spell.detail.clone(), since: spell.since, lasted })
    }

    fn extend(&self, BlindSpot { reason, detail }: &BlindSpot, now: Instant, lapses: usize) {
        let begin =
            || Spell { detail: String::new(), since: self.time.shown(), began_at: now, seen_at: now, lapses: 0 };
        let mut spell = self.by_reason.entry(*reason).or_insert_with(begin);
        if !spell.goes_on(*reason, now) {
            *spell = begin();
        }
        spell.detail.clone_from(detail);
        (spell.seen_at, spell.lapses) = (spell.seen_at.max(now), spell.lapses + lapses);
    }
}

impl Spell {
    fn goes_on(&self, reason: Reason, now: Instant) -> bool {
        self.lapses > 0 || now.saturating_duration_since(self.seen_at) < reason.recurs_within()
    }
}

impl Lapse {
    /// What failed is known to work again, so there is no need to wait and see whether it recurs.
    pub fn mend(mut self) {
        self.is_mended = true;
    }
}

impl Drop for Lapse {
    fn drop(&mut self) {
        self.spells.by_reason.remove_if_mut(&self.reason, |_, spell| {
            (spell.seen_at, spell.lapses) = (self.spells.time.steady(), spell.lapses - 1);
            self.is_mended && spell.lapses == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lasted(spells: &Spells, reason: Reason, now: Instant) -> Option<u64> {
        spells.of(reason, now).map(|blindness| blindness.lasted.as_secs())
    }

    #[test]
    fn blind_spots_last_for_as_long_as_they_recur() {
        let (spells, start) = (Spells::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for reason in [Reason::QueueFull, Reason::AddressLeak] {
            spells.note(&BlindSpot::new(reason, ""), at(0));
            assert_eq!(lasted(&spells, reason, at(59)), Some(0));
            [50, 100].into_iter().for_each(|seconds| spells.note(&BlindSpot::new(reason, ""), at(seconds)));
            assert_eq!(lasted(&spells, reason, at(159)), Some(100));
        }
        assert_eq!(lasted(&spells, Reason::QueueFull, at(160)), None);
        for (reason, expected) in [(Reason::QueueFull, 0), (Reason::AddressLeak, 400)] {
            spells.note(&BlindSpot::new(reason, ""), at(400));
            assert_eq!(lasted(&spells, reason, at(400)), Some(expected));
        }
    }

    #[test]
    fn it_lasts_while_any_lapse_is_held_and_ends_at_once_when_the_last_is_mended() {
        let (spells, start, spot) = (Spells::default(), Instant::now(), BlindSpot::new(Reason::Tls, ""));
        let tomorrow = start + Duration::from_secs(86_400);
        let [first, second] = [(); 2].map(|()| spells.hold(&spot, start));
        first.mend();
        assert_eq!(lasted(&spells, Reason::Tls, tomorrow), Some(86_400));
        drop(second);
        assert!(spells.of(Reason::Tls, Instant::now()).is_some() && spells.of(Reason::Tls, tomorrow).is_none());
        spells.hold(&spot, Instant::now()).mend();
        assert_eq!(spells.of(Reason::Tls, Instant::now()), None);
    }
}
