//! Fleets on a virtual clock, whose pods have wrong clocks and whose records reach the journal late.
//! The pods write as release 0.1.0 did. The simulation has those of today.

mod order;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::conversation::{Listed, ListedAs};
use crate::coverage::Coverage;
use crate::engine::{Answers, Incident, Kind, Position, Severity};
use crate::journal::Delivery;
use crate::model::{Name, Row, TopicRef};
use crate::output::Outputs;

/// A hub, and all that it has shown.
struct Fleet {
    hub: Hub,
    sequence: u64,
    incidents: BTreeMap<Name, Arc<Incident>>,
    position: Option<Position>,
}

/// What one pod knows of its turn on the one partition, whose log holds offsets 0 to 999.
#[derive(Clone)]
struct Pod {
    boot: u64,
    clock_minutes: i64,
    turn: Value,
}

/// A record, and the millisecond at which it was made.
type Made = (i64, Entry);

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + millis).unwrap()
}

fn settings() -> Settings {
    let (engine, day) = (
        engine::Settings {
            instance: "hub".into(),
            command_flags: vec![("url", Some("http://hub".into()))],
            ..Default::default()
        },
        Duration::from_secs(86_400),
    );
    Settings { engine, look_back: day, poll_groups: Vec::new() }
}

impl Fleet {
    fn new() -> Self {
        Self { hub: Hub::new(&settings()), sequence: 0, incidents: BTreeMap::new(), position: None }
    }

    /// The journal takes the record at `millis`.
    fn write(&mut self, millis: i64, record: Made) {
        self.wait_until(millis);
        self.read(millis, record, Some(at(millis)));
    }

    fn read(&mut self, millis: i64, (made, entry): Made, written_at: Option<Timestamp>) {
        self.sequence += 1;
        let entry = Entry { sequence: self.sequence, waited: Duration::from_millis((millis - made) as u64), ..entry };
        assert!(self.hub.read(entry, 0, written_at));
    }

    fn write_at_once(&mut self, record: Made) {
        self.write(record.0, record);
    }

    fn wait_until(&mut self, millis: i64) {
        self.hub.advance_to(at(millis));
        self.hub.tick();
        for event in self.hub.events.drain(..) {
            match event {
                Event::Incident { incident, .. } => _ = self.incidents.insert(incident.id.clone(), incident),
                Event::IncidentForgotten(id) => _ = self.incidents.remove(&id),
                Event::Position(_, position) => self.position = position.map(|it| *it),
                _ => {}
            }
        }
    }

    fn alarms(&self) -> Vec<Arc<Incident>> {
        self.incidents.values().filter(|incident| incident.severity > Severity::Info).cloned().collect()
    }
}

impl Pod {
    fn new(boot: u64, clock_minutes: i64) -> Self {
        Self { boot, clock_minutes, turn: Value::Null }
    }

    /// With no stored offset, it starts at `or_at`.
    fn start(&mut self, millis: i64, generation: i32, stored: Option<i64>, or_at: i64) -> Made {
        let offset = stored.unwrap_or(or_at);
        self.turn = json!({
            "began_at": self.clock(millis), "generation": generation, "first_served": offset,
            "start": {"stored": stored, "offset": offset, "is_reset": stored.is_none()},
            "records_end": (offset < 1000).then_some(1000),
        });
        self.checkpoint(millis)
    }

    fn commit(&mut self, millis: i64, offset: i64) -> Made {
        self.turn["commit"] = json!({"offset": offset, "at": self.clock(millis)});
        self.checkpoint(millis)
    }

    fn commit_and_let_go(&mut self, millis: i64, offset: i64) -> Made {
        self.turn["has_ended"] = true.into();
        self.commit(millis, offset)
    }

    fn checkpoint(&self, millis: i64) -> Made {
        let position = json!({
            "cluster_id": "cluster", "group": "billing", "topic": "orders", "partition": 0, "attribution": "confirmed",
            "candidates": [], "assigned": self.turn["has_ended"] != true, "log_start_offset": 0, "high_watermark": 1000,
            "turn": self.turn,
        });
        let line = json!({
            "format": 1, "type": "checkpoint", "reason": "progress", "positions": [position], "boot": self.boot,
            "instance": format!("pod-{}", self.boot), "at": self.clock(millis), "sequence": millis, "waited_ms": 0,
            "interval_ms": 30_000,
        });
        (millis, Entry::parse(line.to_string().as_bytes()).unwrap())
    }

    fn clock(&self, millis: i64) -> Timestamp {
        at(millis + self.clock_minutes * 60_000)
    }
}

#[test]
fn what_polling_finds_during_the_catch_up_is_judged_afterwards() {
    let polled = |seconds_ago, offset: Option<i64>| {
        let row = Row { topic: TopicRef::Name("orders".into()), partition: 0, data: offset.map(Into::into) };
        let requested_at = (Timestamp::now() - Duration::from_secs(seconds_ago)).into();
        let (cluster_id, commits) = (Some("cluster".into()), vec![("billing".into(), vec![row])]);
        let commits = Answers { cluster_id, requested_at, commits, ..Answers::default() };
        Message::Polled(Box::new([Answers::default(), commits]))
    };
    let ((sender, messages), outputs) = (std::sync::mpsc::channel(), Outputs::unconnected(Coverage::new()));
    let (past, caught_up) = (Message::Journal(Delivery::Past), Message::Journal(Delivery::CaughtUp { is_whole: true }));
    sender.send(vec![past, polled(30, Some(100)), caught_up, polled(0, None)]).unwrap();
    drop(sender);
    drive(&messages, &settings(), Input::remembered(vec![], vec![]), true, Default::default(), &outputs);

    let found = Vec::from_iter(outputs.views.incidents().iter().map(|incident| (incident.kind, incident.offset)));
    assert_eq!(found, [(Kind::OffsetLost, Some(100))]);
}

#[test]
fn a_poll_shows_its_own_groups_lag_without_going_through_all_who_share_the_partition() {
    let mut hub = Hub::new(&settings());
    let mut poll = |millis: i64, group: i64, end: i64| {
        let row = Row { topic: TopicRef::Name("orders".into()), partition: 0, data: () };
        let commits = vec![(format!("group-{group}").into(), vec![row.with(Some(100.into()))])];
        let bounds = vec![row.with(Listed { what: ListedAs::HighWatermark, offset: end })];
        let (cluster_id, requested_at) = (Some("cluster".into()), at(millis).into());
        let answers = Answers { cluster_id, requested_at, commits, bounds, ..Answers::default() };
        hub.advance_to(at(millis));
        hub.step(Input::Polled(Box::new([Answers::default(), answers])));
        hub.tick();
        let lag = |event| if let Event::Position(_, Some(position)) = event { position.lag } else { None };
        Vec::from_iter(hub.events.drain(..).filter_map(lag))
    };
    (0..200).for_each(|group| _ = poll(0, group, 1000));
    for group in 0..20 {
        assert_eq!(poll(30_000 + group * 200, group, 1001 + group), [901 + group]);
    }
    // In time, the others hear of the new end too.
    assert_eq!(poll(40_000, 20, 2000), [1900; 200]);
}
