//! The commands that prevent and repair a loss, on offsetwatch's own connections.

pub mod check;
pub mod export;
pub mod plan;
pub mod replay;
pub mod restore;
mod retention;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::Printable;

const CLEAR_LINE: &str = "\r\x1b[K";
static SHOWS_STATUS: AtomicBool = AtomicBool::new(false);

/// One line on stderr. Work that is under way goes on even if nobody reads it.
pub fn tell(line: &str) {
    let clear = if SHOWS_STATUS.swap(false, Relaxed) { CLEAR_LINE } else { "" };
    _ = writeln!(std::io::stderr(), "{clear}{}", Printable(line));
}

/// For a terminal: a line that the next one replaces.
fn show_status(line: &str) {
    SHOWS_STATUS.store(true, Relaxed);
    _ = write!(std::io::stderr(), "{CLEAR_LINE}{}", Printable(line));
}
