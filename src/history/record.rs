//! The stored format: one JSON object a line. Every later release must read what this one writes.
//!
//! Optional fields and new types may be added within a format, since readers pass over those that
//! they do not know. Any other change needs a new [`FORMAT`].

use std::io::{self, Write};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::coverage::{Bookmark, Sightings};
use crate::engine::{Incident, Position, Range, Recovery, Run};
use crate::model::Name;

pub const FORMAT: u64 = 1;
/// This keeps most lines under 16 KiB, where container runtimes split them.
pub(super) const MAX_POSITIONS_PER_LINE: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Incident {
        at: Timestamp,
        #[serde(flatten)]
        incident: Arc<Incident>,
    },
    Checkpoint(Checkpoint),
    Coverage(Watch),
    /// All that is known to have been done about one reader's missed records on one partition.
    Recovery {
        at: Timestamp,
        instance: Name,
        #[serde(flatten)]
        recovery: Arc<Recovery>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "CheckpointLine")]
pub struct Checkpoint {
    pub at: Timestamp,
    pub instance: Name,
    #[serde(default)]
    pub reason: Occasion,
    pub positions: Vec<Arc<Position>>,
}

/// Why a checkpoint was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// A commit has gone back. In the journal, also any other step of a run that must not be lost with the pod.
    Progress,
    Revoked,
    Exit,
    /// How things stood just before an incident, or before a commit went back. Never thinned.
    BeforeTrouble,
    Snapshot,
    Thinned,
    #[default]
    #[serde(other)]
    Interval,
}

/// One run of one instance, which watched from `since` until at least `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    #[serde(default = "Timestamp::now")]
    pub at: Timestamp,
    pub instance: Name,
    pub since: Timestamp,
    pub blind_spots: Vec<Spot>,
    /// What is going on now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blindness: Vec<Ongoing>,
    /// How much of its journal a hub's records up to here account for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<Bookmark>,
}

impl Watch {
    pub fn bare(at: Timestamp, instance: Name, since: Timestamp) -> Self {
        Self { at, instance, since, blind_spots: Vec::new(), blindness: Vec::new(), bookmark: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ongoing {
    pub reason: String,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub reason: String,
    pub detail: String,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

#[derive(Deserialize)]
struct Head {
    format: u64,
    r#type: Option<String>,
    at: Option<serde_json::Value>,
}

/// Why some text is not a record.
#[derive(Debug)]
pub enum Flaw {
    /// Nothing says that offsetwatch wrote it.
    Foreign,
    Newer(u64),
    Damaged,
}

impl Record {
    pub fn checkpoints(at: Timestamp, instance: &Name, reason: Occasion, positions: &[Arc<Position>]) -> Vec<Self> {
        let line = |positions: &[_]| Checkpoint { at, instance: instance.clone(), reason, positions: positions.into() };
        positions.chunks(MAX_POSITIONS_PER_LINE).map(line).map(Self::Checkpoint).collect()
    }

    pub fn write_line(&self, mut out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            format: u64,
            #[serde(flatten)]
            record: &'a Record,
        }
        // In one piece, so that it does not mingle with what others write to the same pipe.
        let mut line = serde_json::to_vec(&Line { format: FORMAT, record: self })?;
        line.push(b'\n');
        out.write_all(&line)
    }

    /// The same with each position's runs, for the folder and the journal.
    pub fn write_with_runs(&self, mut out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            position: &'a Position,
            lag_seconds: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            waiting_since_millis: Option<i64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            broker: &'a Option<Name>,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            runs: &'a [Run],
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            accepted: &'a [Range],
        }
        #[derive(Serialize)]
        struct Line<'a> {
            format: u64,
            r#type: &'static str,
            at: &'a Timestamp,
            instance: &'a Name,
            reason: &'a Occasion,
            positions: Vec<Stored<'a>>,
        }
        let Self::Checkpoint(Checkpoint { at, instance, reason, positions }) = self else {
            return self.write_line(out);
        };
        let stored = positions.iter().map(|position| {
            let Position { waiting_since_millis, ref broker, ref runs, ref accepted, .. } = **position;
            Stored { position, lag_seconds: position.lag_seconds(*at), waiting_since_millis, broker, runs, accepted }
        });
        let line = Line { format: FORMAT, r#type: "checkpoint", at, instance, reason, positions: stored.collect() };
        out.write_all(&[&serde_json::to_vec(&line)?[..], b"\n"].concat())
    }

    /// `None` if it is no whole record of this format.
    pub fn type_of(json: &str) -> Option<String> {
        serde_json::from_str::<Head>(json).ok().filter(|head| head.format == FORMAT)?.r#type
    }

    /// `None` is a type that a later release added.
    pub fn parse(json: &str) -> Result<Option<Self>, Flaw> {
        #[derive(Deserialize)]
        struct RecoveryLine {
            at: Timestamp,
            instance: Name,
            #[serde(flatten)]
            recovery: Arc<Recovery>,
        }
        let head: Head = serde_json::from_str(json).map_err(|_| Flaw::Foreign)?;
        let record = match (head.format, head.r#type.as_deref()) {
            (newer, _) if newer > FORMAT => return Err(Flaw::Newer(newer)),
            (FORMAT, Some("incident")) => serde_json::from_str(json).map(|incident: Incident| {
                let at = head.at.and_then(|at| Timestamp::deserialize(at).ok());
                Self::Incident { at: at.unwrap_or(incident.last_seen), incident: Arc::new(incident.with_outcome()) }
            }),
            (FORMAT, Some("checkpoint")) => Checkpoint::parse(json).map(Self::Checkpoint),
            (FORMAT, Some("coverage")) => serde_json::from_str(json).map(Self::Coverage),
            (FORMAT, Some("recovery")) => serde_json::from_str(json)
                .map(|RecoveryLine { at, instance, recovery }| Self::Recovery { at, instance, recovery }),
            (FORMAT, Some(_)) => return Ok(None),
            _ => return Err(Flaw::Foreign),
        };
        record.map(Some).map_err(|_| Flaw::Damaged)
    }

    pub fn at(&self) -> Timestamp {
        match self {
            Self::Incident { at, .. }
            | Self::Recovery { at, .. }
            | Self::Checkpoint(Checkpoint { at, .. })
            | Self::Coverage(Watch { at, .. }) => *at,
        }
    }

    pub fn is_known_type(name: &str) -> bool {
        ["incident", "checkpoint", "coverage", "recovery"].contains(&name)
    }
}

impl From<Sightings> for Spot {
    fn from(Sightings { reason, detail, count, first_seen, last_seen }: Sightings) -> Self {
        Self { reason: reason.to_owned(), detail, count, first_seen, last_seen }
    }
}

#[derive(Serialize)]
struct CheckpointLine {
    at: Timestamp,
    instance: Name,
    reason: Occasion,
    positions: Vec<PositionAt>,
}

/// A position as it is shown at some moment, on which its `lag_seconds` depends.
#[derive(Serialize, Deserialize)]
pub struct PositionAt {
    #[serde(flatten)]
    pub position: Arc<Position>,
    pub lag_seconds: Option<f64>,
}

impl PositionAt {
    pub fn new(position: Arc<Position>, at: Timestamp) -> Self {
        Self { lag_seconds: position.lag_seconds(at), position }
    }

    pub fn into_position(mut self, at: Timestamp) -> Arc<Position> {
        let waited_millis = self.lag_seconds.filter(|_| self.position.lag != Some(0)).map(|lag| (lag * 1e3).round());
        Arc::make_mut(&mut self.position).waiting_since_millis =
            waited_millis.map(|waited| at.as_millisecond().saturating_sub(waited as i64));
        self.position
    }
}

impl From<Checkpoint> for CheckpointLine {
    fn from(Checkpoint { at, instance, reason, positions }: Checkpoint) -> Self {
        Self { at, instance, reason, positions: positions.into_iter().map(|p| PositionAt::new(p, at)).collect() }
    }
}

impl Checkpoint {
    /// A folder's positions say since when they have waited, and need no second pass for their `lag_seconds`.
    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Lags {
            positions: Vec<Lag>,
        }
        #[derive(Deserialize)]
        struct Lag {
            lag_seconds: Option<f64>,
        }
        let mut checkpoint: Self = serde_json::from_str(json)?;
        if checkpoint.positions.iter().any(|it| it.lag > Some(0) && it.waiting_since_millis.is_none()) {
            let lags = serde_json::from_str::<Lags>(json)?.positions;
            let dated =
                |(position, Lag { lag_seconds })| PositionAt { position, lag_seconds }.into_position(checkpoint.at);
            checkpoint.positions = checkpoint.positions.into_iter().zip(lags).map(dated).collect();
        }
        Ok(checkpoint)
    }
}
