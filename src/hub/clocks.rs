//! Takes each sidecar's times to the hub's clock.
//!
//! A record's time in the journal is its own time, plus the difference between the clocks, plus its time on the way.
//! The last of these can be seconds, which would put one pod's run after the next pod's. It is never negative, so
//! the quickest of the recent records gives the difference.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

/// A clock that was set back a little is followed within twice this.
const PERIOD: SignedDuration = SignedDuration::from_secs(60);
/// No request takes this long, so the clock has been set.
const MAX_DELAY: SignedDuration = SignedDuration::from_secs(30);

/// The least difference for each sidecar's process, in this period and the one before.
#[derive(Default)]
pub struct Clocks {
    since: Timestamp,
    current: HashMap<u64, SignedDuration>,
    previous: HashMap<u64, SignedDuration>,
}

impl Clocks {
    /// When a record with `own_time` was made, if that was `at_latest`.
    pub fn place(&mut self, boot: u64, own_time: Timestamp, at_latest: Timestamp, now: Timestamp) -> Timestamp {
        if now.duration_since(self.since) >= PERIOD {
            (self.since, self.previous) = (now, std::mem::take(&mut self.current));
        }
        let difference = at_latest.duration_since(own_time);
        let is_plausible = |known: &SignedDuration| difference - *known < MAX_DELAY;
        let least = |known: Option<&SignedDuration>| known.copied().filter(is_plausible).unwrap_or(difference);
        let current = least(self.current.get(&boot)).min(difference);
        self.current.insert(boot, current);
        own_time.checked_add(current.min(least(self.previous.get(&boot)))).unwrap_or(at_latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_record_keeps_its_place_and_a_clock_that_is_set_is_followed() {
        let (mut clocks, time) = (Clocks::default(), |seconds: i64| Timestamp::from_second(1000 + seconds).unwrap());
        let mut place = |own, arrival| clocks.place(7, time(own), time(arrival), time(arrival)).as_second() - 1000;
        assert_eq!([place(-600, 0), place(-590, 18), place(-530, 75)], [0, 10, 70]);
        // Forward by ten minutes, back by five, and back by ten seconds.
        assert_eq!([place(80, 80), place(-210, 90)], [80, 90]);
        assert_eq!([place(-210, 100), place(-160, 150), place(-100, 210)], [90, 140, 210]);
    }
}
