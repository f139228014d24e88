//! The fuzz target for journal records: whoever can write the topic chooses every byte.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Hub, Settings};
use crate::engine::{self, Event};
use crate::history::Record;
use crate::journal::Entry;

/// One record a line, after a byte that says how many seconds have passed.
pub fn journal(input: &[u8]) {
    let day = Duration::from_secs(86_400);
    let mut hub = Hub::new(&Settings { engine: engine::Settings::default(), look_back: day, poll_groups: Vec::new() });
    let mut now = Timestamp::constant(1_800_000_000, 0);
    for (seconds, json) in input.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
        let Ok(entry) = Entry::parse(json) else { continue };
        now += SignedDuration::from_secs((*seconds).into());
        hub.advance_to(now);
        hub.read(entry, 0, (seconds % 2 == 0).then_some(now));
    }
    for wait in [SignedDuration::from_secs(10), SignedDuration::from_hours(48)] {
        hub.advance_to(now + wait);
        for event in hub.events.drain(..) {
            if let Event::Incident { incident, .. } = event {
                assert!(Record::Incident { at: hub.now, incident }.write_line(std::io::sink()).is_ok());
            }
        }
    }
}
