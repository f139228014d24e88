//! The state folder: numbered files of records, each of which begins with a snapshot of the latest state.
//!
//! So the newest file is all that a restart needs, and no older one holds the only copy of a latest
//! position or an open incident. Files appear and are replaced by renaming, so readers need no lock.

pub mod progress;
mod room;
mod segment;
mod thin;
mod upkeep;
mod writer;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
pub(super) use segment::Segment;
pub use upkeep::{Limits, Upkeep};
pub use writer::Writer;

use super::lines::{self, MAX_LINE_BYTES, Skipped, Visit};
use super::record::{Flaw, Record};
use super::{Error, Latest, Reach};
use crate::coverage::Coverage;
use crate::model::{BlindSpot, Reason};

const LOCK: &str = "lock";
/// How often a reader starts over because the writer replaced a file as it looked.
const MAX_LISTINGS: usize = 20;

/// A folder that this process alone may change, for as long as it holds this.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates the folder if need be, and reads how things stood when it was last written.
    pub fn open(path: &Path, coverage: &Coverage) -> Result<(Self, Latest), Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io("create the folder", path))?;
        refuse_newer_files(path)?;
        let lock_path = path.join(LOCK);
        let lock = private_file().truncate(false).open(&lock_path).map_err(Error::io("create", &lock_path))?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive).map_err(|error| match io::Error::from(error) {
            error if error.kind() == io::ErrorKind::WouldBlock => Error::Locked(path.display().to_string()),
            error => Error::io("lock", &lock_path)(error),
        })?;
        let (mut latest, mut skipped) = (Latest::default(), Skipped::default());
        read(path, Reach::Latest, &mut skipped, &mut |record| latest.add(record))?;
        if let Some(report) = skipped.report() {
            coverage.report(BlindSpot::new(Reason::StateDir, report));
        }
        Ok((Self { path: path.to_owned(), _lock: lock }, latest))
    }
}

/// Visits the records in the order in which they were written. Returns how many files there are.
pub(super) fn read(path: &Path, reach: Reach, skipped: &mut Skipped, visit: Visit) -> Result<usize, Error> {
    refuse_newer_files(path)?;
    // First, since the owner deletes one only after it has written what that says.
    progress::read(path, skipped, visit)?;
    let files = open_all(path)?;
    let count = files.len();
    // Older files stand in for whatever has been cut out of a snapshot.
    let first = match reach {
        Reach::Latest => files.iter().rposition(|(segment, _)| has_whole_snapshot(segment)).unwrap_or(0),
        Reach::Incidents | Reach::CommitsOf(_) => 0,
    };
    for (segment, file) in files.into_iter().skip(first) {
        lines::read_records(BufReader::new(file), &segment.path.display().to_string(), skipped, visit)?;
    }
    Ok(count)
}

/// A snapshot ends with a coverage record.
fn has_whole_snapshot(segment: &Segment) -> bool {
    let Ok(mut file) = File::open(&segment.path).map(BufReader::new) else { return false };
    loop {
        match Record::type_of(&next_line(&mut file)) {
            Some(r#type) if r#type == "coverage" => return true,
            Some(_) => {}
            None => return false,
        }
    }
}

/// Empty at the end, and after an error.
fn next_line(input: impl BufRead) -> String {
    let mut line = String::new();
    _ = input.take(MAX_LINE_BYTES as u64).read_line(&mut line);
    line
}

/// Once open, a file can be read to its end whatever the writer does with its name.
fn open_all(path: &Path) -> Result<Vec<(Segment, File)>, Error> {
    let paths = |segments: &[Segment]| segments.iter().map(|segment| segment.path.clone()).collect::<Vec<_>>();
    for _ in 0..MAX_LISTINGS {
        let segments = Segment::list(path)?;
        let open = |segment: &Segment| File::open(&segment.path).map_err(Error::io("read", &segment.path));
        let files: Result<Vec<File>, Error> = segments.iter().map(open).collect();
        if paths(&Segment::list(path)?) == paths(&segments) {
            return Ok(segments.into_iter().zip(files?).collect());
        }
    }
    Err(Error::io("read", path)(io::Error::other("its files keep changing")))
}

/// Looks at the first line of every JSON-lines file, since a later release may name its files otherwise.
fn refuse_newer_files(path: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(path).map_err(Error::io("read the folder", path))?.flatten() {
        let path = entry.path();
        let is_lines = path.extension().is_some_and(|extension| extension == "jsonl") && path.is_file();
        let Some(file) = is_lines.then(|| File::open(&path).ok()).flatten() else { continue };
        if let Err(Flaw::Newer(found)) = Record::parse(&next_line(BufReader::new(file))) {
            return Err(lines::newer_format(&path.display().to_string(), 1, found));
        }
    }
    Ok(())
}

/// The writer and the upkeep both delete, so a file may be gone already.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600);
    options
}
