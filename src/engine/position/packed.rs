//! A position as the outputs keep it.

use std::ops::Deref;
use std::sync::Arc;

use super::Position;
use crate::engine::ledger::{Pack, Stream, pack_by_field};
use crate::model::Name;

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
        let rest = Position::unpack(&mut Stream::new(&*self.rest, None, None));
        Position { cluster_id, group, client_id, topic, partition, assigned, instance, broker, ..rest }
    }

    /// It comes first, so the rest can stay packed.
    pub fn lag(&self) -> Option<i64> {
        Pack::unpack(&mut Stream::new(&*self.rest, None, None))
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
        let mut out = Stream::new(Vec::with_capacity(256), None, None);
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

pack_by_field! {
    Position {
        lag share_group attribution candidates topic_id partition_count
        fetch_offset delivered_offset read_offset committed_offset high_watermark last_stable_offset
        fetched_at committed_at committed_before bounds_seen_at committed_leader_epoch committed_metadata
        runs ranges accepted log_start_offset waiting_since_millis
    } but { cluster_id group client_id topic partition assigned instance broker };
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
            assert_eq!(PackedPosition::from(&position).lag(), position.lag);
            assert_eq!(PackedPosition::from(&position).unpack(), position);
        }
        assert_eq!(PackedPosition::from(Position::default()).unpack(), Position::default());
    }
}
