//! One reader for the three places that history is found in: a running process, a folder, and logs.

mod dump;
mod follow;
mod http;
pub(super) mod log;
mod unwrap;
pub(super) mod writing;

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use http::Api;
use log::Log;
use reqwest::Url;

use super::lines::{Skipped, Visit};
use super::{Error, Latest, Order, folder};
use crate::config::Token;
use crate::engine::Incident;
use crate::model::{Name, Printable};

/// A shorter start of an id is more likely a slip than a choice.
const MIN_ID_PREFIX: usize = 4;

pub struct Source {
    place: Place,
    /// A command may read twice, and should say each thing once.
    warned: RefCell<Vec<String>>,
}

enum Place {
    Api(Api),
    Folder(PathBuf),
    Logs(Vec<Log>),
}

/// What a reader needs. It may be given more.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach<'a> {
    /// The latest state of every position, and coverage.
    Latest,
    /// Every incident that is still kept, and coverage.
    Incidents,
    CommitsOf(&'a Name),
}

impl Source {
    pub fn url(url: Url, token: Option<Token>) -> Result<Self, Error> {
        Api::new(url, token).map(Place::Api).map(Self::new)
    }

    pub fn folder(path: PathBuf) -> Self {
        Self::new(Place::Folder(path))
    }

    pub fn logs(paths: Vec<PathBuf>) -> Self {
        Self::new(Place::Logs(paths.into_iter().map(Log::new).collect()))
    }

    fn new(place: Place) -> Self {
        Self { place, warned: RefCell::default() }
    }

    /// A pipe can be read only once, unless it is first copied to a temporary file, as it is here.
    pub fn allow_rereading(&mut self) -> Result<(), Error> {
        match &mut self.place {
            Place::Logs(logs) => logs.iter_mut().try_for_each(Log::spool),
            Place::Api(_) | Place::Folder(_) => Ok(()),
        }
    }

    pub fn is_running_process(&self) -> bool {
        matches!(self.place, Place::Api(_))
    }

    pub fn order(&self) -> Order {
        if matches!(self.place, Place::Logs(_)) { Order::ByTime } else { Order::AsWritten }
    }

    /// Lines that had to be skipped are reported on stderr.
    pub fn read(&self, reach: Reach, visit: Visit) -> Result<(), Error> {
        let mut skipped = Skipped::default();
        match &self.place {
            Place::Api(api) => api.read(reach, &mut skipped, visit)?,
            Place::Folder(path) if path.is_file() => {
                return Err(Error::Missing(format!("{self} is a file; give its folder, or use --from-log")));
            }
            Place::Folder(path) => {
                if folder::read(path, reach, &mut skipped, visit)? == 0 {
                    return Err(Error::Missing(format!(
                        "{self} holds no history; give the folder of `run --state-dir`"
                    )));
                }
            }
            Place::Logs(logs) => {
                let mut has_records = false;
                for log in logs {
                    log.read(&mut skipped, &mut |record| {
                        has_records = true;
                        visit(record);
                    })?;
                }
                if !has_records {
                    self.warn(skipped.report());
                    let wanted = "give the stdout of `offsetwatch run` as JSON, one object a line";
                    return Err(Error::Missing(format!("no line of {self} is a record of offsetwatch; {wanted}")));
                }
            }
        }
        self.warn(skipped.report());
        Ok(())
    }

    pub fn latest(&self, reach: Reach) -> Result<Latest, Error> {
        let mut latest = Latest::new(self.order());
        self.read(reach, &mut |record| latest.add(record))?;
        let overflow =
            || format!("{self} holds too much; {} idle positions or old incidents are left out", latest.dropped);
        self.warn((latest.dropped > 0).then(overflow));
        Ok(latest)
    }

    /// An incident among what has been read, by its id or the start of it.
    pub fn find(&self, latest: &Latest, id: &str) -> Result<Arc<Incident>, Error> {
        let id = id.trim();
        if let Some((_, incident)) = latest.incident(id) {
            return Ok(incident.clone());
        }
        let (all, start) = (latest.incidents(), id.to_lowercase());
        let matching: Vec<_> =
            all.iter().filter(|i| start.len() >= MIN_ID_PREFIX && i.id.starts_with(&start)).collect();
        Err(Error::Missing(match matching[..] {
            [only] => return Ok(only.clone()),
            [] if self.is_running_process() => {
                format!("{self} lists no incident `{id}`; if it has restarted since, use --state-dir or --from-log")
            }
            [] => format!("{self} holds no incident `{id}` among its {}", all.len()),
            [a, b, ..] => format!("`{id}` is the start of several ids, such as {} and {}", a.id, b.id),
        }))
    }

    fn warn(&self, warning: Option<String>) {
        let mut warned = self.warned.borrow_mut();
        if let Some(warning) = warning.filter(|warning| !warned.contains(warning)) {
            _ = writeln!(io::stderr(), "offsetwatch: warning: {}", Printable(&warning));
            warned.push(warning);
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Api(api) => api.fmt(out),
            Place::Folder(path) => path.display().fmt(out),
            Place::Logs(logs) => out.write_str(&logs.iter().map(Log::name).collect::<Vec<_>>().join(", ")),
        }
    }
}
