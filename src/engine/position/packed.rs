//! A position as the outputs keep it, in about a quarter of its memory.
//!
//! It keeps what a state folder would. Its offsets lie close together, and so do its times, so each is written as the
//! difference from the one before. The bytes never leave the process.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;

use super::Position;
use crate::conversation::Library;
use crate::engine::damage::Range;
use crate::engine::ledger::{
    Attribution, Commit, End, EpochEnd, Origin, Ranges, Refusal, Run, Sight, Span, Stage, StartedBy, Status,
};
use crate::model::{Name, Time, TopicId};

#[derive(Clone, Debug, PartialEq)]
pub struct PackedPosition(Arc<Head>);

/// What positions are selected and sorted by, without being unpacked.
#[derive(Debug, PartialEq)]
pub struct Head {
    pub cluster_id: Option<Name>,
    pub group: Option<Name>,
    pub client_id: Option<Name>,
    pub topic: Option<Name>,
    pub partition: i32,
    pub assigned: bool,
    instance: Option<Name>,
    broker: Option<Name>,
    rest: Box<[u8]>,
}

impl PackedPosition {
    pub fn unpack(&self) -> Position {
        let Head { partition, assigned, .. } = **self;
        let [cluster_id, group, client_id, topic, instance, broker] =
            [&self.cluster_id, &self.group, &self.client_id, &self.topic, &self.instance, &self.broker]
                .map(Clone::clone);
        let rest = Position::unpack(&mut Stream::new(&*self.rest)).unwrap_or_default();
        Position { cluster_id, group, client_id, topic, partition, assigned, instance, broker, ..rest }
    }

    /// Its names are shared with its neighbours.
    pub fn bytes(&self) -> usize {
        size_of::<Head>() + self.rest.len() + 40
    }
}

impl From<&Position> for PackedPosition {
    fn from(position: &Position) -> Self {
        let Position { cluster_id, group, client_id, topic, partition, assigned, instance, broker, .. } = position;
        let [cluster_id, group, client_id, topic, instance, broker] =
            [cluster_id, group, client_id, topic, instance, broker].map(Clone::clone);
        let mut out = Stream::new(Vec::with_capacity(256));
        position.pack(&mut out);
        let (partition, assigned, rest) = (*partition, *assigned, out.bytes.as_slice().into());
        Self(Arc::new(Head { cluster_id, group, client_id, topic, partition, assigned, instance, broker, rest }))
    }
}

impl From<Position> for PackedPosition {
    fn from(position: Position) -> Self {
        Self::from(&position)
    }
}

impl Deref for PackedPosition {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.0
    }
}

/// Bytes, and the last offset and time in them.
struct Stream<B> {
    bytes: B,
    offset: i64,
    micros: i64,
}

impl<B> Stream<B> {
    fn new(bytes: B) -> Self {
        Self { bytes, offset: 0, micros: 0 }
    }
}

trait Pack: Sized {
    fn pack(&self, out: &mut Stream<Vec<u8>>);
    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self>;
}

/// Every field must be named: those that are kept, and after `but` those that are not.
macro_rules! by_field {
    ($($type:ident { $($field:ident)* } but { $($other:ident)* })*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                $(self.$field.pack(out);)*
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
                Some(Self { $($field: Pack::unpack(input)?,)* $($other: Default::default(),)* })
            }
        }
    )*};
}

by_field! {
    Position {
        share_group attribution candidates topic_id partition_count
        fetch_offset delivered_offset read_offset committed_offset high_watermark last_stable_offset
        fetched_at committed_at committed_before bounds_seen_at committed_leader_epoch committed_metadata
        ranges runs accepted log_start_offset lag waiting_since_millis
    } but { cluster_id group client_id topic partition assigned instance broker }
    Run {
        id version topic library member generations group_size origin started_by refusal epoch_end stage is_reset epoch
        position sent records_end commit highest_commit from log is_voided was_voided has_read_on has_progress sight
        began_at reset_at end
    } but { client_id sidecar is_settled }
    Commit { offset at epoch metadata coordinator retention_seconds } but { is_undated }
    Span { from to status } but {}
}

macro_rules! by_serde {
    ($($type:ty),*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                out.bytes = postcard::to_extend(self, std::mem::take(&mut out.bytes)).unwrap_or_default();
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
                postcard::take_from_bytes(input.bytes).ok().map(|(value, rest)| (input.bytes = rest, value).1)
            }
        }
    )*};
}

by_serde!(bool, u16, i32, u32, u64, i128, Name, [u8; 16], Attribution, Library, Origin, Range, Sight, Stage);
by_serde!(StartedBy, Status, Box<End>, Box<EpochEnd>, Box<Refusal>);

impl Pack for i64 {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        i128::from(self.wrapping_sub(std::mem::replace(&mut out.offset, *self))).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        input.offset = (i128::unpack(input)? as i64).wrapping_add(input.offset);
        Some(input.offset)
    }
}

impl Pack for Timestamp {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        let micros = self.as_microsecond();
        i128::from(micros - std::mem::replace(&mut out.micros, micros)).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        input.micros += i128::unpack(input)? as i64;
        Self::from_microsecond(input.micros).ok()
    }
}

/// A type that is packed as another.
macro_rules! by_way_of {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                $to(self).pack(out);
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
                Pack::unpack(input).map($from)
            }
        }
    )*};
}

by_way_of! {
    Time: |time: &Time| Timestamp::from(*time), <Time as From<Timestamp>>::from;
    TopicId: |id: &TopicId| id.0, TopicId;
    Ranges: |ranges: &Ranges| ranges.iter().copied().collect::<Vec<_>>(), Ranges::of_ordered;
}

impl<T: Pack> Pack for (T, T) {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        [&self.0, &self.1].into_iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some((T::unpack(input)?, T::unpack(input)?))
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.is_some().pack(out);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some(if bool::unpack(input)? { Some(T::unpack(input)?) } else { None })
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        (self.len() as u64).pack(out);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        let count = u64::unpack(input)? as usize;
        let mut all = Vec::with_capacity(count);
        (0..count).try_for_each(|_| T::unpack(input).map(|item| all.push(item))).map(|()| all)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_position_comes_back_as_it_was_whatever_its_numbers() {
        let (early, late) = ("1970-01-01T00:00:01Z", "9999-12-30T00:00:00.123456Z");
        for (low, high) in [(0, 1), (5, i64::MAX), (i64::MIN, i64::MAX)] {
            let run = json!({
                "id": u64::MAX, "began_at": late, "library": "java", "generations": [-1, 7], "from": high, "sent": low,
                "origin": {"stored": {"offset": high}}, "refusal": {"offset": low, "at": early}, "log": [high, low],
                "epoch_end": {"end": 3}, "reset_at": early, "commit": {"offset": low, "at": late, "metadata": "é"},
                "end": {"at": late, "how": {"left": "bye"}}, "sight": "lacks_commit", "started_by": "seek",
            });
            let position: Position = serde_json::from_value(json!({
                "cluster_id": "c", "group": "g", "client_id": "", "topic": "t", "topic_id": "AAAAAAAAAAAAAAAAAAAAAQ",
                "partition": -1, "assigned": true, "attribution": "ambiguous", "candidates": ["a", "b"], "instance": "i",
                "fetch_offset": high, "committed_offset": low, "lag": high, "fetched_at": late, "committed_at": early,
                "ranges": [{"from": 0, "to": 4, "status": "deleted"}, {"from": 4, "to": 9, "status": "consumed"}],
                "runs": [run, {}], "broker": "b", "accepted": [{"from": 1, "to": 2}], "waiting_since_millis": low,
            }))
            .unwrap();
            assert_eq!(PackedPosition::from(&position).unpack(), position);
        }
        assert_eq!(PackedPosition::from(Position::default()).unpack(), Position::default());
    }
}
