//! Keeps the folder within its size at every moment: whatever is written first takes its room from the oldest file.
//!
//! Thinning makes better use of the room, but may fall behind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::segment::{NEXT_DRAFT, Segment, THIN_DRAFT};

pub struct Room {
    folder: PathBuf,
    /// Held during a write, so that a count of the files misses nothing.
    budget: Mutex<Budget>,
}

struct Budget {
    max_bytes: u64,
    /// At least this much is free.
    free: u64,
}

/// A file of the folder that takes room before it grows.
pub struct Counted {
    pub room: Arc<Room>,
    pub file: File,
}

impl Room {
    /// A folder that is too large already, as after the limit was lowered, gets the room to be thinned first.
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        let found: u64 = Segment::list(&folder).unwrap_or_default().iter().map(|segment| segment.bytes).sum();
        let max_bytes = if found > max_bytes { found + max_bytes / 2 } else { max_bytes };
        Self { folder, budget: Mutex::new(Budget { max_bytes, free: 0 }) }
    }

    pub fn limit_to(&self, max_bytes: u64) {
        *self.budget() = Budget { max_bytes, free: 0 };
    }

    fn budget(&self) -> MutexGuard<'_, Budget> {
        self.budget.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives what is then free. That is less than `bytes` if only the latest state is left, which always stays.
    fn make(&self, bytes: u64, max_bytes: u64) -> io::Result<u64> {
        // The drafts first: one that is published meanwhile is then counted twice, rather than not at all.
        let drafts = [THIN_DRAFT, NEXT_DRAFT].map(|name| self.folder.join(name));
        let [thinned, next] = drafts.map(|path| (fs::metadata(&path).map_or(0, |metadata| metadata.len()), path));
        let mut segments = Segment::list(&self.folder).map_err(io::Error::other)?;
        let newest = segments.pop().map_or(0, |newest| newest.bytes);
        let dispensable = Vec::from_iter(segments.into_iter().map(|old| (old.bytes, old.path)).chain([thinned]));
        let mut used = newest + next.0 + dispensable.iter().map(|(size, _)| size).sum::<u64>();
        for (size, path) in dispensable {
            if used.saturating_add(bytes) <= max_bytes {
                break;
            }
            super::remove(&path)?;
            used -= size;
        }
        Ok(max_bytes.saturating_sub(used))
    }
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut budget, needed) = (self.room.budget(), bytes.len() as u64);
        if budget.free < needed {
            budget.free = self.room.make(needed, budget.max_bytes)?;
        }
        budget.free = budget.free.saturating_sub(needed);
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
