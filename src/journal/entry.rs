//! One record of the journal: a line of history, with what a hub needs to put it in its place.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::turn::Turns;
use crate::engine::{Advance, Incident, PackedPosition, Position, Recovery, Run, Stage};
use crate::history::{Advances, Checkpoint, Columns, FORMAT, Flaw, Occasion, PackedRecord, Record, Watch};
use crate::model::{Name, TopicId};

/// No log gets this far, and sums of such offsets cannot overflow.
const MAX_OFFSET: i64 = i64::MAX / 4;

/// Other keys have a slash.
pub const RECOVERY_KEY: &str = "recovery";

/// The fields that are only known as a record is sent.
#[derive(Serialize)]
pub struct Envelope {
    pub boot: u64,
    pub sequence: u64,
    pub waited_ms: u64,
    pub interval_ms: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_last: bool,
}

/// A record as it waits to be sent.
pub struct Draft {
    /// It keeps the records of a group in one partition, and so in order.
    pub key: String,
    /// A later checkpoint or snapshot makes up for it.
    pub is_routine: bool,
    pub json: Vec<u8>,
}

#[derive(Debug)]
pub struct Entry {
    pub boot: u64,
    pub sequence: u64,
    pub waited: Duration,
    /// The sidecar is heard this often.
    pub interval: Duration,
    pub is_last: bool,
    pub instance: Name,
    /// By the sidecar's clock.
    pub at: Timestamp,
    /// It was only written because time had passed.
    pub is_routine: bool,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Positions(Vec<Position>),
    /// The position only names their reader and topic.
    Advances(Box<Position>, Vec<Advance>),
    Incident(Arc<Incident>),
    Coverage(Watch),
    Recovery(Arc<Recovery>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unusable {
    Malformed,
    /// Of a later format, or of a type that a later release added.
    Newer,
}

impl Draft {
    pub fn all_of_packed(record: PackedRecord) -> Vec<Self> {
        let PackedRecord::Advances { at, instance, positions } = record else { return Self::all_of(&record.unpack()) };
        let mut positions = Vec::from_iter(positions.iter().map(PackedPosition::unpack));
        positions.retain(|it| it.cluster_id.is_some() && it.topic.is_some());
        let of_topic = |same: &[Position]| {
            let key = key(&same[0].cluster_id, same[0].group.as_ref().or(same[0].client_id.as_ref())?);
            Some(Self { key, is_routine: true, json: serde_json::to_vec(&Advances::of(at, &instance, same)?).ok()? })
        };
        let is_alike =
            |a: &Position, b: &Position| (reader_of(a), &a.topic, a.topic_id) == (reader_of(b), &b.topic, b.topic_id);
        positions.chunk_by(is_alike).filter_map(of_topic).collect()
    }

    /// A checkpoint becomes one for each group, without the positions for which this sidecar does not speak.
    pub fn all_of(record: &Record) -> Vec<Self> {
        match record {
            Record::Checkpoint(Checkpoint { at, instance, reason, positions }) => {
                let is_own = |it: &&Arc<Position>| it.cluster_id.is_some() && it.topic.is_some() && it.has_facts();
                let of_group = |same: &[Arc<Position>]| {
                    let positions = Vec::from_iter(same.iter().filter(is_own).cloned());
                    let first = positions.first()?;
                    let key = key(&first.cluster_id, first.group.as_ref().or(first.client_id.as_ref())?);
                    let own = Checkpoint { at: *at, instance: instance.clone(), reason: *reason, positions };
                    Self::of(&Record::Checkpoint(own), key, matches!(reason, Occasion::Interval | Occasion::Snapshot))
                };
                positions.chunk_by(|a, b| reader_of(a) == reader_of(b)).filter_map(of_group).collect()
            }
            Record::Incident { incident, .. } => {
                let key = key(&incident.cluster_id, incident.group.as_ref().unwrap_or(&incident.instance));
                Vec::from_iter(Self::of(record, key, false))
            }
            Record::Coverage(watch) => Vec::from_iter(Self::of(record, key(&None, &watch.instance), true)),
            Record::Recovery { .. } => Vec::from_iter(Self::of(record, RECOVERY_KEY.to_owned(), false)),
        }
    }

    pub fn seal(&self, envelope: &Envelope) -> Vec<u8> {
        let mut json = self.json.trim_ascii_end().to_vec();
        // Two objects become one.
        json.pop();
        json.push(b',');
        json.extend(serde_json::to_vec(envelope).unwrap_or_default().iter().skip(1));
        json
    }

    fn of(record: &Record, key: String, is_routine: bool) -> Option<Self> {
        let mut json = Vec::new();
        record.write_with_runs(&mut json).ok().map(|()| Self { key, is_routine, json })
    }
}

fn reader_of(it: &Position) -> (&Option<Name>, Result<&Name, &Option<Name>>) {
    (&it.cluster_id, it.group.as_ref().ok_or(&it.client_id))
}

fn key(cluster_id: &Option<Name>, name: &str) -> String {
    format!("{}/{name}", cluster_id.as_deref().unwrap_or_default())
}

impl Content {
    pub fn rows(&self) -> usize {
        match self {
            Self::Positions(positions) => positions.len(),
            Self::Advances(_, advances) => advances.len(),
            Self::Incident(_) | Self::Coverage(_) | Self::Recovery(_) => 0,
        }
    }
}

impl Entry {
    /// Checkpoints and advances are nearly all of a journal, so they are read in one pass.
    pub fn parse(json: &[u8]) -> Result<Self, Unusable> {
        #[derive(Deserialize)]
        struct Line {
            format: u64,
            r#type: String,
            boot: u64,
            sequence: u64,
            waited_ms: u32,
            interval_ms: u64,
            #[serde(default)]
            is_last: bool,
            instance: Name,
            at: Timestamp,
            reason: Option<Name>,
            positions: Option<Vec<Position>>,
            cluster_id: Option<Name>,
            group: Option<Name>,
            client_id: Option<Name>,
            topic: Option<Name>,
            topic_id: Option<TopicId>,
            columns: Option<Columns>,
        }
        let json = str::from_utf8(json).map_err(|_| Unusable::Malformed)?;
        let as_history = || match Record::parse(json) {
            Ok(Some(record)) => Ok(record),
            Ok(None) | Err(Flaw::Newer(_)) => Err(Unusable::Newer),
            Err(Flaw::Foreign | Flaw::Damaged) => Err(Unusable::Malformed),
        };
        let line: Line = serde_json::from_str(json).map_err(|_| as_history().err().unwrap_or(Unusable::Malformed))?;
        let content = match line.positions.filter(|_| line.format == FORMAT && line.r#type == "checkpoint") {
            Some(mut positions) => {
                if positions.iter().any(|position| !position.has_facts()) {
                    let turns: Turns = serde_json::from_str(json).map_err(|_| Unusable::Malformed)?;
                    turns.add_as_runs(&mut positions, line.boot, line.sequence, line.at);
                }
                Content::Positions(
                    Some(positions).filter(|all| all.iter().all(is_plausible)).ok_or(Unusable::Malformed)?,
                )
            }
            _ if line.format == FORMAT && line.r#type == Advances::TYPE => {
                let Line { cluster_id, group, client_id, topic, topic_id, columns, .. } = line;
                let all = columns.and_then(|it| Advances::rows(&it, line.at)).filter(|all| all.iter().all(is_in_a_log));
                let names = Position { cluster_id, group, client_id, topic, topic_id, ..Position::default() };
                Content::Advances(Box::new(names), all.ok_or(Unusable::Malformed)?)
            }
            _ => match as_history()? {
                Record::Incident { incident, .. } => Content::Incident(incident),
                Record::Coverage(watch) => Content::Coverage(watch),
                Record::Recovery { recovery, .. } if recovery.flaw().is_none() => Content::Recovery(recovery),
                Record::Checkpoint(_) | Record::Recovery { .. } => return Err(Unusable::Malformed),
            },
        };
        let is_routine = ["coverage", Advances::TYPE].contains(&&*line.r#type)
            || matches!(line.reason.as_deref(), Some("interval" | "snapshot"));
        let Line { boot, sequence, waited_ms, interval_ms, is_last, instance, at, .. } = line;
        let (waited, interval) = (Duration::from_millis(waited_ms.into()), Duration::from_millis(interval_ms));
        Ok(Self { boot, sequence, waited, interval, is_last, instance, at, is_routine, content })
    }
}

/// An application may commit or ask for any number, so only what the log gave has a limit.
fn is_plausible(position: &Position) -> bool {
    let Position { log_start_offset, high_watermark, last_stable_offset, delivered_offset, .. } = *position;
    let in_log = [log_start_offset, high_watermark, last_stable_offset, delivered_offset].into_iter().flatten();
    let served = position.runs.iter().filter(|run| run.stage == Stage::Served);
    let served = served.flat_map(|run| [run.from, run.sent, run.records_end, run.log.0, run.log.1]);
    let mut commits = position.runs.iter().filter_map(Run::committed).chain(position.committed_offset);
    let accepted = position.accepted.iter().map(|range| range.to());
    in_log.chain(served).chain(accepted).all(|offset| (0..MAX_OFFSET).contains(&offset))
        && commits.all(|offset| offset >= 0)
}

fn is_in_a_log(it: &Advance) -> bool {
    let offsets = [it.position, it.records_end, it.high_watermark, it.last_stable_offset];
    offsets.iter().all(|offset| (0..MAX_OFFSET).contains(offset)) && it.commit.is_none_or(|(offset, _)| offset >= 0)
}
