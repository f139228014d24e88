//! Facts in, events out. One thread owns it; it does no I/O and reads no clock. A hub has the same one.
//!
//! ```text
//! traffic ─ attribution ─┐
//! probe, polling ────────┼─ ledger ─ detect ─ incidents ─ events
//! journal, state folder ─┘
//! ```
//!
//! The [`ledger`] holds facts, [`detect`] says what they add up to, and [`incidents`] gives its findings an id, a
//! life and words. What a reader has lost is decided in `detect/damage.rs`.

mod attribution;
mod cluster;
mod clusters;
mod damage;
mod detect;
mod event;
mod health;
mod incident;
mod incidents;
mod inquiry;
mod kind;
mod ledger;
mod position;
mod probing;
mod recovery;
mod room;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

pub use attribution::Source;
use cluster::Context;
use clusters::Clusters;
pub use damage::{Damage, Range};
pub use event::{Counter, Event, Labels, PositionKey, Timed};
pub use incident::{Evidence, Incident, Kind, Outcome, Severity, State};
use incidents::Incidents;
pub use inquiry::{Answers, Assigned, Questions, ShareAnswer, ShareOffset};
use jiff::SignedDuration;
pub use ledger::{Attribution, Commit, End, Ending, Origin, Ranges, Run, Sidecar, Sight, Stage, Status, Told, tag_of};
pub use position::{Advance, Head, PackedPosition, Position};
pub use recovery::{Copied, MAX_REASON_CHARS, Place, Recoveries, Recovery, Target};
pub use rules::{OwnLabels, Rule, Rules, Subject};
pub use settings::Settings;

use crate::conversation::Observation;
use crate::model::{Name, Time};

/// The events hold them unpacked. The rest wait for later ticks.
pub const POSITIONS_A_TICK: usize = 4_000;

#[derive(Debug)]
pub enum Input {
    Observed {
        source: Arc<Source>,
        client_id: Option<Name>,
        observation: Observation,
    },
    /// Observations of a connection have been lost, and may be until its next: only routine ones, or any.
    Gap {
        source: Arc<Source>,
        client_id: Option<Name>,
        is_routine: bool,
    },
    /// `others` lead to the same cluster as `path`. If `is_complete` is false, so may unknown ones;
    /// `None` leaves that as it was.
    SameCluster {
        path: Name,
        others: Vec<Name>,
        is_complete: Option<bool>,
    },
    /// The proxy could not connect a client to a broker.
    Unreachable {
        path: Name,
        broker: Name,
    },
    /// Clients have connections around a transparent proxy, so only the probe can see their commits move.
    Bypassed,
    Probed(Box<Answers>),
    /// The ends of some logs, and the commits on them that were asked for afterwards.
    Polled(Box<[Answers; 2]>),
    /// What an earlier process had stored.
    Remembered {
        positions: Vec<PackedPosition>,
        incidents: Vec<Incident>,
    },
    /// From the journal, with their times on the hub's clock.
    Published(Arc<Sidecar>, Vec<Position>),
    /// Likewise. The position only names the reader and the topic that they are of.
    Advanced(Arc<Sidecar>, Box<Position>, Vec<Advance>),
    Reported(Arc<Sidecar>, Box<Incident>),
    /// What has been done about missed records, whoever tells of it.
    Recovered(Vec<Arc<Recovery>>),
    /// Sidecars that have gone or come back.
    Presence(Vec<Arc<Sidecar>>),
    /// While it is true, incidents are kept back. They are then announced as they stand.
    Muted(bool),
    /// The wall clock has been set by so much in all.
    ClockSet(SignedDuration),
    /// Looks at what only time can show, and reports changed positions, up to [`POSITIONS_A_TICK`].
    Tick,
    /// The same with another limit, which may be 0.
    TickReporting(usize),
    /// Reports all that is left, without waiting for what might have cleared it.
    Exit,
}

impl Input {
    pub fn remembered(mut positions: Vec<PackedPosition>, incidents: Vec<Incident>) -> Self {
        positions.extend(incidents.iter().filter_map(still_lost).map(PackedPosition::from));
        Self::Remembered { positions, incidents }
    }
}

pub struct Engine {
    clusters: Clusters,
    incidents: Incidents,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self { clusters: Clusters::new(settings.clone()), incidents: Incidents::new(settings) }
    }

    pub fn has_unreported(&mut self) -> bool {
        self.clusters.each().any(|cluster| cluster.has_unreported())
    }

    pub fn step(&mut self, now: Time, input: Input) -> Vec<Event> {
        let mut events = Vec::new();
        let context = &mut Context { now, incidents: &mut self.incidents, events: &mut events };
        take(&mut self.clusters, input, context);
        self.clusters.each().for_each(|cluster| cluster.review_urgent(context));
        self.clusters.make_room(context);
        self.incidents.announce(now, &mut events);
        events
    }
}

fn take(clusters: &mut Clusters, input: Input, context: &mut Context) -> Option<()> {
    let now = context.now;
    match input {
        // Its path may have been given to another cluster since it opened.
        Input::Observed { source, observation: Observation::Closed { by_client }, .. } => {
            clusters.each().for_each(|cluster| cluster.close(source.connection, by_client, context));
        }
        Input::Observed { source, client_id, observation } => {
            let id =
                if let Observation::Metadata { cluster_id, .. } = &observation { cluster_id.as_ref() } else { None };
            clusters.reached_by(&source.path, id, context)?.observe(&source, client_id, observation, context);
        }
        Input::Gap { source, client_id, is_routine } => {
            let sight = if is_routine { Sight::LacksProgress } else { Sight::LacksAnything };
            clusters.behind(&source.path)?.gap(&source, client_id, sight, context);
        }
        Input::SameCluster { path, others, is_complete } => clusters.link(&path, &others, is_complete, context),
        Input::Unreachable { path, broker } => clusters.behind(&path)?.note_unreachable(broker, context),
        Input::Bypassed => {
            for (path, id) in Vec::from_iter(clusters.each().filter_map(|it| it.probe_remembered().zip(it.id.clone())))
            {
                clusters.reached_by(&path, Some(&id), context);
            }
        }
        Input::Probed(answers) => {
            // An address may since have been given to another cluster.
            let known = clusters.behind(&answers.path)?.id.clone();
            let id = Some(answers.cluster_id.clone()).filter(|id| known.is_none() || *id == known)?;
            clusters.reached_by(&answers.path, id.as_ref(), context)?.probed(*answers, context);
        }
        Input::Polled(answers) => {
            let [ends, commits] = *answers;
            clusters.named(commits.cluster_id.as_ref(), context)?.polled(ends, commits, context);
        }
        Input::Remembered { mut positions, incidents } => {
            // The latest has the id that its topic has now.
            positions.sort_by_cached_key(|position| Reverse(position.unpack().active_at()));
            for position in positions {
                if let Some(cluster) = clusters.named(position.cluster_id.as_ref(), context) {
                    cluster.remember(position.unpack(), context);
                }
                clusters.make_room(context);
            }
            incidents.into_iter().for_each(|incident| context.incidents.remember(incident, now));
        }
        Input::Published(sidecar, positions) => {
            for position in positions {
                if let Some(cluster) = clusters.named(position.cluster_id.as_ref(), context) {
                    cluster.published(&sidecar, position, now, context);
                }
            }
        }
        Input::Advanced(sidecar, names, advances) => {
            let cluster = clusters.named(names.cluster_id.as_ref(), context)?;
            advances.iter().for_each(|advance| _ = cluster.advanced(&sidecar, &names, advance, context));
        }
        Input::Reported(sidecar, incident) => {
            let broker = clusters.named(incident.cluster_id.as_ref(), context).and_then(|cluster| cluster.broker());
            context.incidents.report(&sidecar, *incident, broker, now);
        }
        Input::Recovered(recoveries) => {
            for recovery in recoveries.iter().filter(|recovery| context.incidents.learn(recovery, now)) {
                let own = clusters.each().filter(|cluster| cluster.id == recovery.place.cluster_id);
                own.for_each(|cluster| cluster.note_recovery(recovery));
            }
        }
        Input::Presence(sidecars) => {
            let absent = Vec::from_iter(sidecars.iter().filter(|it| !it.is_present()).map(|it| it.boot));
            clusters.each().for_each(|cluster| cluster.note_presence(&sidecars));
            context.incidents.note_absence(&absent, now);
        }
        Input::Muted(is_muted) => context.incidents.is_muted = is_muted,
        Input::ClockSet(jump) => context.incidents.clock_jump = jump,
        Input::Tick => take(clusters, Input::TickReporting(POSITIONS_A_TICK), context)?,
        Input::TickReporting(most) => {
            clusters.each().for_each(|cluster| cluster.tick(most, context));
            clusters.drop_empty();
            context.incidents.tick(now);
        }
        Input::Exit => {
            context.incidents.is_exiting = true;
            clusters.each().for_each(|cluster| cluster.review_all_doubts(context));
        }
    }
    Some(())
}

/// A lost offset from which no reader has started yet, as the position that it was. What the loss costs can only be
/// told by finding it lost again.
fn still_lost(incident: &Incident) -> Option<Position> {
    let Incident { cluster_id, group, client_id, topic, topic_id, partition, offset, first_seen, .. } =
        incident.clone();
    let is_pending = incident.kind == Kind::OffsetLost && !incident.damage.is_loss() && incident.state == State::Open;
    let (committed_offset, committed_before) = (offset, Some(first_seen));
    is_pending.then(|| Position {
        cluster_id,
        group,
        client_id,
        topic,
        topic_id,
        partition,
        committed_offset,
        committed_before,
        ..Position::default()
    })
}
