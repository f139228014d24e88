//! One engine for a whole fleet, fed by the journal and by polling instead of traffic.
//!
//! ```text
//! journal ─ roster ─┬ engine ─ outputs
//! poller ───────────┘
//! ```
//!
//! Its clock is the journal's, so the past is judged as it was when it happened. It does no I/O.

mod clocks;
mod driver;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod past;
mod poller;
mod roster;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use clocks::Clocks;
pub use driver::{Message, drive};
use jiff::{SignedDuration, Timestamp};
use past::Past;
pub use poller::Poller;
use roster::Roster;
use wildmatch::WildMatch;

use crate::engine::{self, Advance, Engine, Event, Incident, Input, Position};
use crate::journal::{Content, Entry};
use crate::model::{Part, Time};

/// In the journal's past, time passes in short steps while a start or a note may be held back, and in long
/// ones otherwise.
const STEP: SignedDuration = SignedDuration::from_secs(1);
const SETTLED_AFTER: SignedDuration = SignedDuration::from_secs(6);
const LONG_STEP: SignedDuration = SignedDuration::from_secs(30);
/// A record that waited this long was held up by a fault, and others may have overtaken it.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// A sidecar writes a record at most this long after what it tells of.
const WRITTEN_WITHIN: Duration = Duration::from_secs(1);
/// The events hold them unpacked. The driver ticks by the rows that it has read, and so stays well below this.
const POSITIONS_A_TICK: usize = 10_000;
/// A remembered position counts as older than the journal only by more than clocks differ.
pub const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone)]
pub struct Settings {
    pub engine: engine::Settings,
    pub look_back: Duration,
    pub poll_groups: Vec<WildMatch>,
}

pub struct Hub {
    engine: Engine,
    roster: Roster,
    clocks: Clocks,
    /// While it goes through the journal's past.
    past: Option<Past>,
    /// For the advances that it holds back then. The outputs' copies of positions will take their place.
    room_for_past: usize,
    now: Timestamp,
    ticked_at: Timestamp,
    stirred_at: Timestamp,
    /// What the outputs have yet to get.
    pub events: Vec<Event>,
}

impl Hub {
    pub fn new(settings: &Settings) -> Self {
        let [now, ticked_at, stirred_at] = [Timestamp::UNIX_EPOCH; 3];
        let engine =
            Engine::new(engine::Settings { is_hub: true, is_one_of_a_fleet: false, ..settings.engine.clone() });
        Self {
            engine,
            roster: Roster::default(),
            clocks: Clocks::default(),
            past: None,
            room_for_past: settings.engine.budget.of(Part::Engine) / 6,
            now,
            ticked_at,
            stirred_at,
            events: Vec::new(),
        }
    }

    /// `written_at` is when the journal took it, if that is known. Returns false for a repeat.
    pub fn read(&mut self, entry: Entry, partition: i32, written_at: Option<Timestamp>) -> bool {
        // A hub may have written it, and a repeat does no harm.
        if let Content::Recovery(recovery) = entry.content {
            self.step(Input::Recovered(vec![recovery]));
            return true;
        }
        let Some(sidecar) = self.roster.hear(&entry, partition, self.now) else { return false };
        let Entry { waited, at: own_time, content, is_routine, .. } = entry;
        if !is_routine {
            self.stirred_at = self.now;
        }
        // With no time to go by, the journal's order is that of the facts, unless a fault has held a record up.
        let is_in_order = written_at.is_none() && waited < LONG_WAIT;
        if written_at.is_none() {
            self.now += SignedDuration::from_micros(1);
        }
        let at = written_at.unwrap_or(self.now).checked_sub(waited).ok().filter(|_| !is_in_order).unwrap_or(self.now);
        let at = if written_at.is_some() { self.clocks.place(sidecar.boot, own_time, at, self.now) } else { at };
        let to_own_clock = |time: Timestamp| match own_time.duration_since(time) {
            age if is_in_order && age.unsigned_abs() < WRITTEN_WITHIN => at,
            age => at.checked_sub(age.max(SignedDuration::ZERO)).unwrap_or(at),
        };
        match content {
            Content::Positions(mut positions) => {
                Position::share_names(&mut positions);
                for position in &mut positions {
                    position.runs.iter_mut().for_each(|run| run.retime(|time| to_own_clock(time.into()).into()));
                    let times = [&mut position.fetched_at, &mut position.bounds_seen_at];
                    times.into_iter().flatten().for_each(|time| *time = to_own_clock(*time));
                }
                // News may be of a handover, which is judged by how far the pod before had got.
                for position in &positions {
                    let held =
                        self.past.as_mut().map(|past| past.release(position, is_routine.then_some(sidecar.boot)));
                    held.into_iter().flatten().for_each(|input| self.step(input));
                }
                self.step(Input::Published(sidecar, positions));
            }
            Content::Advances(names, mut advances) => {
                for Advance { commit, fetched_at, bounds_seen_at, .. } in &mut advances {
                    commit.iter_mut().for_each(|(_, at)| *at = to_own_clock((*at).into()).into());
                    [fetched_at, bounds_seen_at].into_iter().for_each(|time| *time = to_own_clock(*time));
                }
                let input = match &mut self.past {
                    Some(past) => past.hold(sidecar, names, advances),
                    None => Some(Input::Advanced(sidecar, names, advances)),
                };
                input.into_iter().for_each(|input| self.step(input));
            }
            Content::Incident(incident) => {
                let mut incident = Box::new(Arc::unwrap_or_clone(incident));
                let evidence = incident.evidence.iter_mut().map(|evidence| &mut evidence.at);
                let times = evidence.chain([&mut incident.first_seen, &mut incident.last_seen]);
                times.for_each(|time| *time = Time::from(to_own_clock(*time)).wall());
                self.step(Input::Reported(sidecar, incident));
            }
            Content::Coverage(_) | Content::Recovery(_) => {}
        }
        true
    }

    /// They are timed by the present, although the hub's clock has yet to go through the journal's past.
    pub fn remember_incidents(&mut self, incidents: Vec<Incident>, present: Timestamp) {
        self.events.extend(self.engine.step(present.into(), Input::Remembered { positions: Vec::new(), incidents }));
    }

    /// Until the caller unmutes it, no incident is announced.
    pub fn enter_past(&mut self, rows_a_period: usize) {
        self.past = Some(Past::new(rows_a_period, self.room_for_past));
        self.step(Input::Muted(true));
    }

    pub fn leave_past(&mut self) {
        self.past.take().into_iter().flat_map(Past::release_all).for_each(|input| self.step(input));
    }

    /// The clock never goes back.
    pub fn advance_to(&mut self, time: Timestamp) {
        while self.ticked_at + STEP < time && self.ticked_at < self.stirred_at + SETTLED_AFTER {
            self.now = self.now.max(self.ticked_at + STEP);
            self.tick();
        }
        self.now = self.now.max(time);
        self.past.iter_mut().for_each(|past| past.advance_to(self.now));
        if self.ticked_at + LONG_STEP < self.now {
            self.tick();
        }
    }

    pub fn tick(&mut self) {
        self.ticked_at = self.now;
        let changed = self.roster.take_changes(self.now);
        if !changed.is_empty() {
            self.step(Input::Presence(changed));
        }
        let (before, most) = (self.events.len(), self.past.as_ref().map_or(POSITIONS_A_TICK, |it| it.positions_left));
        self.step(Input::TickReporting(most));
        if let Some(past) = &mut self.past {
            past.positions_left = most.saturating_sub(self.events.len() - before);
        }
    }

    /// Whether more positions have changed than the ticks so far have reported.
    pub fn has_unreported(&mut self) -> bool {
        self.engine.has_unreported()
    }

    pub fn step(&mut self, input: Input) {
        self.events.extend(self.engine.step(self.now.into(), input));
    }
}
