//! How `replay --state-dir` tells of its copies: in a file of its own in the folder, which the owner takes in.
//!
//! Readers of the folder read these files too, so it makes no difference whether the owner is running.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::history::lines::{self, Skipped, Visit};
use crate::history::{Error, Record, Recorder};

const PREFIX: &str = "replay-";
const LOCK: &str = "replay.lock";
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// By then the owner has written what a file says to its own.
const KEEP_FOR: Duration = Duration::from_secs(60);

/// `None` while another replay has the folder.
pub fn claim(folder: &Path) -> Result<Option<File>, Error> {
    // It shows whether the folder can be written at all.
    draft(folder).map_err(Error::io("write to", folder))?;
    let path = folder.join(LOCK);
    let lock = File::open(&path).or_else(|_| File::create(&path)).map_err(Error::io("create", &path))?;
    match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Ok(None),
        outcome => outcome.map(|()| Some(lock)).map_err(|error| Error::io("lock", &path)(error.into())),
    }
}

/// Replaces the file of the replay that has this number.
pub fn write(folder: &Path, replay: u64, records: &[Record]) -> Result<(), Error> {
    let path = folder.join(format!("{PREFIX}{replay}.jsonl"));
    let write = || {
        let (mut file, mut text) = (draft(folder)?, Vec::new());
        records.iter().try_for_each(|record| record.write_line(&mut text))?;
        file.write_all(&text)?;
        file.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::io("write", &path))
}

/// The owner may be another user. The folder's own mode keeps out the rest.
fn draft(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644)).map(|()| draft)
}

pub(super) fn read(folder: &Path, skipped: &mut Skipped, visit: Visit) -> Result<(), Error> {
    for path in files(folder) {
        // The owner may just have deleted it.
        let Ok(file) = File::open(&path) else { continue };
        lines::read_records(BufReader::new(file), &path.display().to_string(), skipped, visit)?;
    }
    Ok(())
}

/// For the folder's owner. It never returns.
pub fn take_in(folder: &Path, recorder: &Recorder) {
    let mut tidied_at = std::time::Instant::now();
    loop {
        let is_old = |path: &PathBuf| {
            fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEEP_FOR))
        };
        // Only between replays, and only what an earlier pass has taken in.
        let lock = (tidied_at.elapsed() > KEEP_FOR && !files(folder).is_empty())
            .then(|| claim(folder).ok().flatten())
            .flatten();
        let old = Vec::from_iter(files(folder).into_iter().filter(|path| lock.is_some() && is_old(path)));
        let outcome = read(folder, &mut Skipped::default(), &mut |record| {
            if let Record::Recovery { recovery, .. } = record {
                recorder.note_recovery(&recovery);
            }
        });
        old.iter().filter(|_| outcome.is_ok()).for_each(|path| _ = super::remove(path));
        if lock.is_some() {
            tidied_at = std::time::Instant::now();
        }
        drop(lock);
        std::thread::sleep(LOOK_EVERY);
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(".jsonl");
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_ours)).map(|entry| entry.path()).collect()
}
