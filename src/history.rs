//! What outlives the moment: checkpoints and incidents, written out and read back.
//!
//! ```text
//! engine ─ recorder ─┬ outlet ─ stdout ───────── a log ──────┐
//!                    ├ outlet ─ folder/writer ── the folder ─┼ source ─ commands
//!                    ├ outlet ─ the journal ──── a hub       │
//!                    └ recent commits ────────── the API ────┘
//! ```
//!
//! All of them carry [`Record`]s. `docs/reference.md` describes the format and the folder.

mod advances;
mod event;
pub mod folder;
mod key;
mod latest;
mod lines;
pub mod outlet;
mod packed;
mod recent;
mod record;
mod recorder;
mod source;
mod table;
#[cfg(test)]
pub mod tests;
mod tracker;

use std::io;
use std::path::Path;

pub use advances::{Advances, Columns};
pub use event::MAX_EVENT_SPREAD;
pub use key::MAX_POSITIONS;
pub use latest::{Latest, Order, Sighted};
pub use packed::PackedRecord;
pub use record::{Checkpoint, FORMAT, Flaw, Occasion, PositionAt, Record, Watch};
pub use recorder::{Recorder, WHOLE_POSITIONS_EVERY};
pub use source::writing::{Accept, Claim, Copies};
pub use source::{Reach, Source};
#[cfg(test)]
pub use tracker::{Repeats, Tracker};
#[cfg(any(test, fuzzing))]
pub use {
    lines::{Skipped, read_records},
    source::log::read_text,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {what}: {error}")]
    Io { action: &'static str, what: String, error: io::Error },
    #[error(
        "{place} is in format {found}, and this offsetwatch reads only format {}; it is left as it is: use a newer release",
        record::FORMAT
    )]
    NewerFormat { place: String, found: u64 },
    #[error("another offsetwatch is writing to {0}; give each its own --state-dir")]
    Locked(String),
    /// A source was read, and does not hold what was asked for.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Http(String),
}

impl Error {
    /// For `map_err`.
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, what: path.display().to_string(), error }
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { error, .. } if matches!(error.kind(), StorageFull | QuotaExceeded))
    }
}
