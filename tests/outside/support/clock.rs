//! Lets days pass for a running offsetwatch.

use std::process::Command;

use super::offsetwatch::command_with_fake_clock;
use super::outcome::Saved;

/// It moves the monotonic clock along with the wall clock, as real time does.
///
/// libfaketime does not translate the deadlines of Rust's timed waits, so those end only when they are woken. A
/// proxy on this clock therefore needs some traffic to notice the time. A hub has its polling.
pub struct Clock(Saved);

impl Clock {
    pub fn new() -> Self {
        Self(Saved::new("+0\n"))
    }

    pub fn command(&self) -> Command {
        let mut command = command_with_fake_clock();
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "0");
        command.env("FAKETIME_TIMESTAMP_FILE", self.0.to_string()).env("FAKETIME_NO_CACHE", "1");
        command
    }

    pub fn set_hours_ahead(&self, hours: u32) {
        let next = format!("{}.next", self.0);
        std::fs::write(&next, format!("+{hours}h\n"))
            .and_then(|()| std::fs::rename(&next, self.0.to_string()))
            .unwrap();
    }
}
