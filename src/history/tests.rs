//! What the recorder writes, and what the folder and the readers make of it.

mod folder;
mod logs;
mod tracker;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::record::Occasion;
use super::{Latest, Record};
use crate::engine::{Incident, Position};

/// Counted from a full hour.
pub fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// Of the group `billing` on the topic `orders`.
pub fn position(partition: i32, offset: i64, seconds: i64) -> Position {
    Position {
        cluster_id: Some("cluster".into()),
        group: Some("billing".into()),
        topic: Some("orders".into()),
        partition,
        assigned: true,
        committed_offset: Some(offset),
        committed_at: Some(time(seconds)),
        ..Position::default()
    }
}

pub fn checkpoint(instance: &str, seconds: i64, positions: impl IntoIterator<Item = Position>) -> Record {
    let positions: Vec<_> = positions.into_iter().map(Arc::new).collect();
    Record::checkpoints(time(seconds), &instance.into(), Occasion::Interval, &positions).remove(0)
}

/// An open `offset_lost` of `billing` on `orders`.
pub fn incident(id: &str, partition: i32, offset: i64, seconds: i64) -> Incident {
    serde_json::from_value(json!({
        "id": id, "kind": "offset_lost", "cause": "missing", "severity": "critical", "state": "open", "count": 1,
        "first_seen": time(seconds), "last_seen": time(seconds), "instance": "a", "cluster_id": "cluster",
        "group": "billing", "attribution": "confirmed", "topic": "orders", "partition": partition, "offset": offset,
        "damage": {}, "record_times": {}, "summary": "It {lost} \"all\".", "advice": "", "evidence": [],
    }))
    .unwrap()
}

pub fn reported(incident: Incident) -> Record {
    Record::Incident { at: incident.last_seen, incident: Arc::new(incident) }
}

fn line(record: &Record) -> String {
    let mut line = Vec::new();
    record.write_line(&mut line).unwrap();
    String::from_utf8(line).unwrap().trim_end().to_owned()
}

fn offsets(latest: &Latest) -> Vec<i64> {
    latest.positions().filter_map(|sighted| sighted.position.unpack().committed_offset).collect()
}

#[test]
fn a_record_reads_back_as_it_was_written() {
    let waiting_since_millis = Some(time(0).as_millisecond() + 1);
    let lagging = Position { lag: Some(5), waiting_since_millis, ..position(0, i64::MAX, 0) };
    for record in [checkpoint("a", 60, [lagging]), reported(incident("x", 0, 1, 0))] {
        assert!(line(&record).starts_with(r#"{"format":1,"type":""#));
        assert_eq!(Record::parse(&line(&record)).unwrap(), Some(record));
    }
}

#[test]
fn fields_and_types_of_a_later_release_are_passed_over() {
    let record = checkpoint("a", 0, [position(0, 1, 0)]);
    let later = line(&record).replace(r#""partition":"#, r#""rack":"b","partition":"#).replace("interval", "whim");
    assert_eq!(Record::parse(&later).unwrap(), Some(record));
    assert_eq!(Record::parse(r#"{"format":1,"type":"weather"}"#).unwrap(), None);
}
