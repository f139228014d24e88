//! One file of the folder: what its name says, and how it comes to be whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tempfile::TempPath;

use super::room::{Counted, Room};
use crate::history::{Error, Record};

pub const NEXT_DRAFT: &str = "next.tmp";
pub const THIN_DRAFT: &str = "thin.tmp";
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%SZ";

/// How far apart the checkpoints of a file are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Hours,
    Minutes,
    Full,
}

impl Grain {
    fn suffix(self) -> &'static str {
        match self {
            Self::Hours => "1h.jsonl",
            Self::Minutes => "5m.jsonl",
            Self::Full => "jsonl",
        }
    }

    pub fn seconds(self) -> i64 {
        match self {
            Self::Hours => 3600,
            Self::Minutes => 300,
            Self::Full => 1,
        }
    }
}

/// Named like `00000012-20261225T120605Z.5m.jsonl`. The number orders them, since clocks can go back.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub number: u64,
    pub started: Timestamp,
    pub grain: Grain,
    pub path: PathBuf,
    pub bytes: u64,
}

impl Segment {
    pub fn new(folder: &Path, number: u64, started: Timestamp, grain: Grain) -> Self {
        let name = format!("{number:08}-{}.{}", started.strftime(TIME_IN_NAME), grain.suffix());
        Self { number, started, grain, path: folder.join(name), bytes: 0 }
    }

    /// Oldest first. Files with other names are not ours, and are left alone.
    pub fn list(folder: &Path) -> Result<Vec<Self>, Error> {
        let entries = fs::read_dir(folder).map_err(Error::io("read the folder", folder))?;
        let mut segments: Vec<Self> = entries.flatten().filter_map(|entry| Self::at(entry.path())).collect();
        segments.sort_by_key(|segment| (segment.number, segment.grain));
        Ok(segments)
    }

    fn at(path: PathBuf) -> Option<Self> {
        let (number, rest) = path.file_name()?.to_str()?.split_once('-')?;
        let (time, suffix) = rest.split_once('.')?;
        Some(Self {
            number: number.parse().ok()?,
            started: TimeZone::UTC.to_timestamp(civil::DateTime::strptime(TIME_IN_NAME, time).ok()?).ok()?,
            grain: [Grain::Hours, Grain::Minutes, Grain::Full].into_iter().find(|grain| grain.suffix() == suffix)?,
            bytes: fs::metadata(&path).map_or(0, |metadata| metadata.len()),
            path,
        })
    }
}

/// A file that is written under a name which readers ignore. Unless it is published, it is removed.
pub struct Draft {
    path: TempPath,
    out: BufWriter<Counted>,
}

impl Draft {
    pub fn create(path: PathBuf, room: &Arc<Room>) -> Result<Self, Error> {
        // A crash may have left one.
        _ = fs::remove_file(&path);
        let file = super::private_file().create_new(true).open(&path).map_err(Error::io("write", &path))?;
        let path = TempPath::try_from_path(&path).map_err(Error::io("write", &path))?;
        Ok(Self { path, out: BufWriter::new(Counted { room: room.clone(), file }) })
    }

    pub fn write(&mut self, records: impl IntoIterator<Item = Record>) -> Result<(), Error> {
        records
            .into_iter()
            .try_for_each(|record| record.write_with_runs(&mut self.out))
            .map_err(Error::io("write", &self.path))
    }

    /// Returns the file, ready for more at its end.
    pub fn publish(self, segment: &Segment) -> Result<File, Error> {
        let failed = Error::io("write", &segment.path);
        let publish = || -> io::Result<File> {
            let file = self.out.into_inner()?.file;
            file.sync_data()?;
            self.path.persist(&segment.path)?;
            // Not every file system can sync a folder.
            _ = segment.path.parent().map(|folder| File::open(folder).and_then(|folder| folder.sync_all()));
            Ok(file)
        };
        publish().map_err(failed)
    }
}
