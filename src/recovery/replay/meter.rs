//! One line of progress for all the ranges of a replay.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crate::recovery::{show_status, tell};
use crate::report::words::count;

const LINE_EVERY: Duration = Duration::from_secs(2);
const DRAW_EVERY: Duration = Duration::from_millis(100);
const BAR_WIDTH: usize = 24;

pub struct Meter {
    total: u64,
    pub offsets: u64,
    pub records: u64,
    /// It redraws a bar. Otherwise it adds a line each time.
    is_drawing: bool,
    shown_at: Instant,
}

impl Meter {
    pub fn new(total: u64, prints_records: bool) -> Self {
        let is_drawing = io::stderr().is_terminal() && !(prints_records && io::stdout().is_terminal());
        Self { total, offsets: 0, records: 0, is_drawing, shown_at: Instant::now() }
    }

    /// `detail` follows the figures.
    pub fn show(&mut self, detail: impl FnOnce() -> String) {
        if self.shown_at.elapsed() < if self.is_drawing { DRAW_EVERY } else { LINE_EVERY } {
            return;
        }
        self.shown_at = Instant::now();
        let share = (self.offsets as f64 / self.total.max(1) as f64).min(1.0);
        let line = format!("{:.0}%: {}{}", (100.0 * share).floor(), count(self.records, "record"), detail());
        match self.is_drawing {
            true => show_status(&format!("[{:-<BAR_WIDTH$}] {line}", "#".repeat((share * BAR_WIDTH as f64) as usize))),
            false => tell(&line),
        }
    }
}
