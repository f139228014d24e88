//! Remembers how far a replay to a topic has got, so that the same command goes on there even after a kill.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::client::{Metadata, TopicPartition};
use crate::model::TopicId;
use crate::recovery::tell;
use crate::wire::array_at;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// The next offset of the source to deliver.
    pub next: i64,
    /// No copy lies below this offset of the target. `None` while there is no copy.
    pub copies_from: Option<i64>,
}

/// A file that holds a [`Progress`].
pub struct Bookmark {
    path: PathBuf,
    /// What it held when the replay was prepared.
    pub found: Result<Option<Progress>, String>,
    /// Once it is claimed.
    file: Option<File>,
}

impl Bookmark {
    pub fn open(
        state_home: &Path,
        cluster: &Metadata,
        source: &TopicPartition,
        first_offset: i64,
        target: &str,
    ) -> Self {
        let (from, to) = (identity(cluster, &source.topic), identity(cluster, target));
        let path = state_home.join(format!("offsetwatch/replay-{from}-{}-{first_offset}-{to}", source.partition));
        Self { found: read(&path), path, file: None }
    }

    /// Fails only if another run of the same replay is in the way. A read-only disk does not stop a recovery.
    pub fn claim(&mut self) -> Result<(), String> {
        let path = self.path.display();
        match self.create() {
            Ok(file) if flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) => {
                return Err(format!("the same replay is running already: it has locked {path}"));
            }
            Ok(_) if read(&self.path) != self.found => {
                return Err(format!("another run of the same replay has just changed {path}; repeat the command"));
            }
            Ok(file) => self.file = Some(file),
            Err(error) => self.give_up(&error),
        }
        Ok(())
    }

    /// Always the same length and in one write, so that a kill cannot tear it.
    pub fn write(&mut self, Progress { next, copies_from }: Progress) {
        let line = format!("{next:020} {:020}\n", copies_from.unwrap_or(-1));
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.write_all_at(line.as_bytes(), 0)) {
            self.give_up(&error);
        }
    }

    fn create(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path.parent().unwrap_or(&self.path))?;
        File::options().write(true).create(true).truncate(false).open(&self.path)
    }

    fn give_up(&mut self, error: &io::Error) {
        self.file = None;
        tell(&format!(
            "Cannot keep the progress in {}: {error}. After an interruption, use --resume-from.",
            self.path.display()
        ));
    }
}

/// An id tells clusters apart, and a topic from its successor of the same name. Before Kafka 2.8 there is none.
fn identity(cluster: &Metadata, topic: &str) -> TopicId {
    cluster.topic(topic).ok().and_then(|topic| topic.id).unwrap_or_else(|| {
        let name = format!("{}/{topic}", cluster.cluster_id.as_deref().unwrap_or_default());
        TopicId(array_at(digest(&SHA256, name.as_bytes()).as_ref(), 0))
    })
}

fn read(path: &Path) -> Result<Option<Progress>, String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("cannot use {}: {cause}; see --resume-from", path.display());
    let text = match std::fs::read_to_string(path) {
        Err(_) if !path.exists() => return Ok(None),
        text => text.map_err(|error| damaged(&error))?,
    };
    let numbers: Result<Vec<i64>, _> = text.split_whitespace().map(str::parse).collect();
    match numbers.map_err(|error| damaged(&error))?[..] {
        [] => Ok(None),
        // As 0.1.0 wrote it. Its copies may lie anywhere.
        [next] => Ok(Some(Progress { next, copies_from: Some(0) })),
        [next, from] => Ok(Some(Progress { next, copies_from: (from >= 0).then_some(from) })),
        _ => Err(damaged(&"it holds more than a replay's progress")),
    }
}
