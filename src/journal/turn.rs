//! Reads the checkpoints of release 0.1.0, whose sidecars published one `turn` for each position instead of runs.

use serde::Deserialize;

use crate::engine::{Commit, End, Ending, Origin, Position, Run, Sight, Stage, Told};
use crate::model::{ErrorCode, Name, Time};

#[derive(Deserialize)]
pub struct Turns {
    positions: Vec<WithTurn>,
}

#[derive(Deserialize)]
struct WithTurn {
    turn: Option<Turn>,
}

/// From a start at the coordinator's offset until the partition was given up, with any seeks and resets between.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    began_at: Time,
    generation: Option<i32>,
    broker: Option<Name>,
    start: Option<Start>,
    first_served: Option<i64>,
    records_end: Option<i64>,
    commit: Option<Commit>,
    is_deleted: bool,
    has_ended: bool,
    departure: Option<Departure>,
    waiting_since_ms: Option<i64>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Start {
    stored: Option<i64>,
    offset: i64,
    is_reset: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Departure {
    Left(Option<Name>),
    Evicted(ErrorCode),
    Vanished,
    FellSilent,
}

impl Turns {
    /// `positions` are the same ones, from the record with this `boot`, `sequence` and time.
    pub fn add_as_runs(self, positions: &mut [Position], boot: u64, sequence: u64, at: jiff::Timestamp) {
        for (position, mut turn) in
            positions.iter_mut().zip(self.positions).filter_map(|(it, with)| Some((it, with.turn?)))
        {
            (position.broker, position.waiting_since_millis) = (turn.broker.take(), turn.waiting_since_ms);
            let member = turn.generation.map_or(0, |_| (boot as u32).max(1));
            position.runs = vec![Run { version: sequence as u32, member, ..turn.into_run(position, at.into()) }];
        }
    }
}

impl Turn {
    fn into_run(self, position: &Position, at: Time) -> Run {
        let epoch = position.committed_leader_epoch.unwrap_or(-1);
        let origin = match (self.start, self.first_served) {
            (Some(start), _) => {
                Origin::Stored(Told { offset: start.stored.unwrap_or(-1), has_epoch: epoch >= 0, ..Told::default() })
            }
            (None, Some(_)) => Origin::Unseen,
            (None, None) => Origin::Tool,
        };
        let from = self.first_served.or(self.start.map(|start| start.offset)).unwrap_or(0);
        let records_end = self.records_end.unwrap_or(from).max(from);
        let how = match self.departure {
            Some(Departure::Left(Some(reason))) if reason.contains("poll timeout") => Ending::PollTimeout(Some(reason)),
            Some(Departure::Left(reason)) => Ending::Left(reason),
            Some(Departure::Evicted(error)) => Ending::Expelled(Some(error)),
            Some(Departure::Vanished) => Ending::Vanished,
            Some(Departure::FellSilent) => Ending::Expelled(None),
            None => Ending::Revoked,
        };
        Run {
            id: jiff::Timestamp::from(self.began_at).as_microsecond().unsigned_abs(),
            began_at: self.began_at,
            topic: position.topic_id.map_or(0, crate::engine::tag_of),
            generations: self.generation.map_or((0, 0), |generation| (generation, generation)),
            origin,
            stage: if self.first_served.is_some() {
                Stage::Served
            } else if self.start.is_some() {
                Stage::Asked
            } else {
                Stage::Waiting
            },
            from,
            is_reset: self.start.is_some_and(|start| start.is_reset || start.offset != from),
            log: (position.log_start_offset.unwrap_or(0).min(from), position.high_watermark.unwrap_or(records_end)),
            position: records_end,
            sent: records_end,
            records_end,
            epoch: -1,
            commit: self.commit.map(|commit| Commit { epoch, metadata: position.committed_metadata.clone(), ..commit }),
            highest_commit: -1,
            is_voided: self.is_deleted,
            // Its sidecar has judged its commits, and its seeks do not show.
            sight: Sight::LacksProgress,
            end: self.has_ended.then(|| Box::new(End { at, how })),
            ..Run::default()
        }
    }
}
