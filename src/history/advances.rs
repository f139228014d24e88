//! The record in which a sidecar says how far its readers have got.
//!
//! It has a column for each number, and all but one offset are distances, so that most of it compresses to nothing.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::engine::{Advance, Position};
use crate::model::{Name, Time, TopicId};

const COLUMNS: usize = 14;

/// In the order of [`row_of`].
pub type Columns = [Vec<Option<i64>>; COLUMNS];
type Row = [Option<i64>; COLUMNS];

/// Of one reader on one topic.
#[derive(Serialize, Deserialize)]
pub struct Advances {
    format: u64,
    r#type: String,
    pub(super) at: Timestamp,
    pub(super) instance: Name,
    cluster_id: Option<Name>,
    group: Option<Name>,
    /// Only without a group.
    client_id: Option<Name>,
    topic: Option<Name>,
    topic_id: Option<TopicId>,
    columns: Columns,
}

impl Advances {
    pub const TYPE: &str = "advance";

    /// `positions` have one reader and topic.
    pub fn of(at: Timestamp, instance: &Name, positions: &[Position]) -> Option<Self> {
        let Position { cluster_id, group, client_id, topic, topic_id, .. } = positions.first()?.clone();
        let (mut columns, mut before) = (Columns::default(), (0, 0));
        for advance in positions.iter().filter_map(Advance::of) {
            let row = row_of(&advance, std::mem::replace(&mut before, (advance.partition, advance.run)), at);
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        let (r#type, instance, client_id) =
            (Self::TYPE.to_owned(), instance.clone(), client_id.filter(|_| group.is_none()));
        Some(Self { format: FORMAT, r#type, at, instance, cluster_id, group, client_id, topic, topic_id, columns })
    }

    /// `None` if it is damaged. The position has only the names.
    pub fn read(self) -> Option<(Position, Vec<Advance>)> {
        let Self { at, cluster_id, group, client_id, topic, topic_id, columns, .. } = self;
        let names = Position { cluster_id, group, client_id, topic, topic_id, ..Position::default() };
        Some((names, Self::rows(&columns, at)?))
    }

    /// Of a record that was written `at` that time.
    pub fn rows(columns: &Columns, at: Timestamp) -> Option<Vec<Advance>> {
        let (mut advances, mut before) = (Vec::with_capacity(columns[0].len()), (0, 0));
        for index in 0..columns[0].len() {
            let advance = advance_of(columns.each_ref().map(|column| *column.get(index)?), before, at)?;
            before = (advance.partition, advance.run);
            advances.push(advance);
        }
        Some(advances)
    }
}

/// The partition and the run count on from the row `before`. Ages are in milliseconds before `at`.
fn row_of(advance: &Advance, before: (i32, u64), at: Timestamp) -> Row {
    let Advance { position, high_watermark, commit, fetched_at, .. } = *advance;
    let age = |millis: i64| at.as_millisecond().wrapping_sub(millis);
    let stands_at = commit.map_or(position, |(offset, _)| offset);
    [
        Some(i64::from(advance.partition) - i64::from(before.0)),
        Some(advance.run.wrapping_sub(before.1) as i64),
        Some(position),
        Some(position.wrapping_sub(advance.records_end)),
        Some(advance.has_read_on.into()),
        commit.map(|(offset, _)| position.wrapping_sub(offset)),
        commit.map(|(_, at)| age(at.wall().as_millisecond())),
        Some(position.wrapping_sub(advance.fetch_offset)),
        Some(age(fetched_at.as_millisecond())),
        Some(high_watermark.wrapping_sub(position)),
        Some(high_watermark.wrapping_sub(advance.last_stable_offset)),
        Some(fetched_at.as_millisecond() - advance.bounds_seen_at.as_millisecond()),
        advance.lag.map(|lag| high_watermark.wrapping_sub(stands_at).wrapping_sub(lag)),
        advance.waiting_since_millis.map(age),
    ]
}

fn advance_of(row: Row, before: (i32, u64), at: Timestamp) -> Option<Advance> {
    let [partition, run, position, markers, has_read_on, uncommitted, commit_age, fetched, fetch_age, ..] = row;
    let [.., unsent, unstable, bounds_age, no_lag, waiting_age] = row;
    let time = |age: i64| Timestamp::from_millisecond(at.as_millisecond().checked_sub(age)?).ok();
    let (position, fetch_age) = (position?, fetch_age?);
    let commit = match uncommitted {
        Some(uncommitted) => Some((position.wrapping_sub(uncommitted), Time::from(time(commit_age?)?))),
        None => None,
    };
    let (high_watermark, stands_at) = (position.wrapping_add(unsent?), commit.map_or(position, |(offset, _)| offset));
    Some(Advance {
        partition: partition?.checked_add(before.0.into())?.try_into().ok()?,
        run: before.1.wrapping_add(run? as u64),
        position,
        records_end: position.wrapping_sub(markers?),
        has_read_on: has_read_on? != 0,
        commit,
        fetch_offset: position.wrapping_sub(fetched?),
        fetched_at: time(fetch_age)?,
        high_watermark,
        last_stable_offset: high_watermark.wrapping_sub(unstable?),
        bounds_seen_at: time(fetch_age.checked_add(bounds_age?)?)?,
        lag: no_lag.map(|no_lag| high_watermark.wrapping_sub(stands_at).wrapping_sub(no_lag)),
        waiting_since_millis: waiting_age.map(|age| at.as_millisecond().wrapping_sub(age)),
    })
}
