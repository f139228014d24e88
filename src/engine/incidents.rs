//! The one store of incidents: their ids, their life, and who has told of each.
//!
//! An incident *follows* a finding for as long as the ledger has the facts behind it. One that follows nothing, since
//! its facts are settled, or it comes from a sidecar or an earlier process, lives on until its time is up.
//! A loss that has missed records has no such time: it waits to be [closed](closing).

mod advice;
mod capacity;
mod closing;
mod findings;
mod identity;
mod record_times;
mod reports;
mod words;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use capacity::{Capacity, List, Slot};
use jiff::SignedDuration;
use record_times::Dates;
use reports::Mention;
pub use words::Surroundings;

use super::damage::{Damage, Range};
use super::detect::{Cause, Life};
use super::event::{Counter, Event, Labels, PositionKey};
use super::incident::{Evidence, Incident, Kind, Outcome, Severity, State};
use super::ledger::{RunId, Stage};
use super::recovery::Recoveries;
use super::settings::Settings;
use crate::model::{BlindSpot, Holder, Name, Time};

/// Of one kind, for one reader on one partition. An application that seeks all day would have no end of them.
const MAX_OPEN_NOTES: usize = 5;
/// Past this, the first half and the latest stay.
const MAX_EVIDENCE: usize = 20;
/// What ended longer ago than this is listed without being announced.
const NEWS_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Incidents {
    /// What takes the engine's times to the wall clock.
    pub clock_jump: SignedDuration,
    /// While a hub reads its journal's past, nothing is announced. At the exit, nothing is doubted.
    pub is_muted: bool,
    pub is_exiting: bool,
    pub recoveries: Recoveries,
    settings: Arc<Settings>,
    entries: HashMap<Name, Entry>,
    followers: HashMap<PositionKey, Followers>,
    /// By topic and partition.
    nearby: HashMap<(Option<Name>, i32), Vec<Name>>,
    endings: BTreeSet<(Time, Name)>,
    mentions: VecDeque<Mention>,
    capacity: Capacity,
    /// What the outputs have not been told.
    changed: BTreeSet<Name>,
    unsaid: Vec<Event>,
}

#[derive(Default)]
struct Followers {
    ids: Vec<Name>,
    /// When findings that are not shown yet were first made.
    doubted: Vec<(Kind, Time)>,
}

struct Entry {
    incident: Incident,
    /// As the outputs last had it, and how many deleted, skipped and replayed offsets they have counted.
    shown: Option<Arc<Incident>>,
    counted: [u64; 3],
    /// When its time is up, unless it is recovered or accepted first.
    ends_at: Option<Time>,
    slot: Slot,
    /// The finding as it was when the words were last chosen, and when that was.
    followed: Option<(Digest, Time)>,
    /// The sidecars that have told of it, each with its own id for it.
    reporters: Vec<(u64, Name)>,
    /// Damage that is known from elsewhere, and stands until a reader's start gives better.
    inherited: Damage,
    dates: Dates,
    /// What it takes to advise again: a broker to name, and the sentences before and after those on the damage.
    broker: Option<Name>,
    advice_around: [Vec<String>; 2],
}

/// All of a finding that its words depend on.
#[derive(Clone, PartialEq)]
struct Digest {
    first_at: Time,
    cause: Cause,
    severity: Severity,
    life: Life,
    offset: Option<i64>,
    damage: Damage,
    count: u64,
    run: Option<(RunId, Stage)>,
    /// Only once it has passed some of what was skipped.
    log_start: Option<i64>,
    cluster_id: Option<Name>,
    key: PositionKey,
}

impl Incidents {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { capacity: Capacity::new(settings.budget), settings, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.capacity.bytes() + self.mentions.len() * Mention::BYTES
    }

    pub fn tick(&mut self, now: Time) {
        self.attach_mentions(now);
        while self.endings.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, id)) = self.endings.pop_first()
        {
            self.set_end(&id, Some(now), now);
        }
    }

    /// Tells the outputs all that has changed, each as it now stands.
    pub fn announce(&mut self, now: Time, events: &mut Vec<Event>) {
        if self.is_muted {
            return;
        }
        events.append(&mut self.unsaid);
        while let Some(id) = self.changed.pop_first() {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let incident = Arc::new(entry.incident.clone());
            let before = entry.shown.replace(incident.clone());
            let is_history = before.is_none()
                && incident.outcome_at.is_some_and(|at| now.shifted(self.clock_jump).since(at.into()) > NEWS_FOR);
            let Incident { cluster_id, group, topic, kind, severity, damage, .. } = &*incident;
            let labels = Labels { cluster_id: cluster_id.clone(), group: group.clone(), topic: topic.clone() };
            let mut count =
                |counter, amount| events.extend((!is_history).then(|| Event::Count(labels.clone(), counter, amount)));
            if before.as_ref().is_none_or(|before| before.severity < *severity) {
                count(Counter::Incidents(*kind, *severity), 1);
            }
            damage.count_beyond(&mut entry.counted, |name, offsets| count(Counter::DamagedOffsets(name), offsets));
            let was_back = before.as_ref().map_or(0, |before| Range::total(&before.recovered));
            if let more @ 1.. = Range::total(&incident.recovered).saturating_sub(was_back) {
                count(Counter::RecoveredOffsets, more);
            }
            let is_newly_closed =
                *severity > Severity::Info && before.as_ref().is_none_or(|it| it.outcome != incident.outcome);
            if let Some(outcome) = incident.outcome.filter(|_| is_newly_closed) {
                count(Counter::Closed(*kind, outcome), 1);
            }
            let is_news = !is_history && before.is_none_or(|before| incident.is_news_after(&before));
            events.push(Event::Incident { incident, is_news });
        }
    }

    /// Nobody follows it any more. A condition ends with that, and a loss stays open for its time from `since`.
    fn orphan(&mut self, id: &Name, since: Time, now: Time) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.followed = None;
        if entry.ends_at.is_none() {
            let end = match entry.incident.is_loss() {
                true => open_for(&entry.incident, &self.settings).map(|span| since + span),
                false => Some(now),
            };
            self.set_end(id, end, now);
        }
    }

    /// The one way in which an incident opens or resolves.
    fn set_end(&mut self, id: &Name, ends_at: Option<Time>, now: Time) {
        let standing = self.entries.get(id).map(|entry| self.standing(&entry.incident));
        let Some((entry, standing)) = self.entries.get_mut(id).zip(standing) else { return };
        std::mem::replace(&mut entry.ends_at, ends_at)
            .into_iter()
            .for_each(|old| _ = self.endings.remove(&(old, id.clone())));
        self.endings.extend(ends_at.filter(|end| *end > now).map(|end| (end, id.clone())));
        self.changed.insert(id.clone());
        let (closed, incident) = (entry.take_standing(standing, &self.settings), &mut entry.incident);
        // Whoever closed it may have had facts that this process lacks.
        let told = incident.outcome.filter(|it| matches!(it, Outcome::Recovered | Outcome::Accepted));
        let aged_at = ends_at.filter(|end| *end <= now);
        let outcome = closed.map(|(outcome, _)| outcome).or(aged_at.map(|_| told.unwrap_or(incident.outcome_by_age())));
        let changed_at = outcome.map(|_| aged_at.unwrap_or(now).shifted(self.clock_jump).wall());
        let own_at = if outcome == incident.outcome { incident.outcome_at } else { changed_at };
        (incident.outcome, incident.outcome_at) = (outcome, closed.and_then(|(_, at)| at).or(own_at));
        incident.outcome_reason.take_if(|_| outcome.is_none());
        incident.state = if outcome.is_some() { State::Resolved } else { State::Open };
        let list = match outcome {
            Some(_) => List::Resolved { is_note: incident.severity == Severity::Info },
            None if incident.needs_closing() => List::Unclosed(incident.first_seen),
            None => List::Open,
        };
        let (is_newly_filed, slot) = (self.capacity.file(id, &mut entry.slot, Some(list)), entry.slot);
        while is_newly_filed && let Some(oldest) = self.capacity.overdue_loss(slot) {
            self.note_limit("the oldest of the losses that are neither recovered nor accepted has expired");
            self.set_end(&oldest, Some(now), now);
        }
        while let Some(oldest) = self.capacity.overdue_resolved() {
            self.forget(&oldest);
        }
    }

    fn note_limit(&mut self, consequence: &str) {
        let is_new = !matches!(self.unsaid.last(), Some(Event::Blind(_)));
        self.unsaid.extend(is_new.then(|| Event::Blind(BlindSpot::over_budget(consequence))));
    }

    fn add(&mut self, incident: Incident, holder: Holder, now: Time) -> Option<Name> {
        let mut slot = Slot::new(&incident, holder);
        if !self.capacity.admits(&incident, slot) {
            self.note_limit("some incidents are not opened, the mild ones first");
            return None;
        }
        let is_alike = |it: &Incident| {
            (it.kind, it.severity, it.state) == (incident.kind, Severity::Info, State::Open)
                && (&it.group, &it.client_id) == (&incident.group, &incident.client_id)
        };
        let alike = Vec::from_iter(
            self.near(&incident).filter(|entry| is_alike(&entry.incident)).map(|entry| entry.incident.id.clone()),
        );
        alike.iter().rev().skip(MAX_OPEN_NOTES - 1).for_each(|id| self.set_end(id, Some(now), now));
        let (id, incident) = (incident.id.clone(), Incident { state: State::Open, ..incident });
        self.nearby.entry((incident.topic.clone(), incident.partition)).or_default().push(id.clone());
        let (shown, counted, ends_at, followed, reporters, inherited, dates) = Default::default();
        let (broker, advice_around) = Default::default();
        self.capacity.file(&id, &mut slot, Some(List::Open));
        let entry = Entry {
            incident,
            shown,
            counted,
            ends_at,
            slot,
            followed,
            reporters,
            inherited,
            dates,
            broker,
            advice_around,
        };
        self.entries.insert(id.clone(), entry);
        Some(id)
    }

    fn forget(&mut self, id: &Name) {
        let Some(Entry { incident, shown, followed, mut slot, .. }) = self.entries.remove(id) else { return };
        self.capacity.file(id, &mut slot, None);
        // It may have been filed before its topic had a name.
        for place in [(incident.topic, incident.partition), (None, incident.partition)] {
            if self.nearby.get_mut(&place).is_some_and(|ids| (ids.retain(|other| other != id), ids.is_empty()).1) {
                self.nearby.remove(&place);
            }
        }
        if let Some((Digest { key, .. }, _)) = followed
            && self
                .followers
                .get_mut(&key)
                .is_some_and(|it| (it.ids.retain(|other| other != id), it.ids.is_empty() && it.doubted.is_empty()).1)
        {
            self.followers.remove(&key);
        }
        self.unsaid.extend(shown.map(|_| Event::IncidentForgotten(id.clone())));
    }

    /// Oldest first.
    fn near(&self, incident: &Incident) -> impl DoubleEndedIterator<Item = &Entry> {
        let (ids, cluster_id) =
            (self.nearby.get(&(incident.topic.clone(), incident.partition)), incident.cluster_id.clone());
        ids.into_iter()
            .flatten()
            .filter_map(|id| self.entries.get(id))
            .filter(move |entry| entry.incident.cluster_id == cluster_id)
    }

    /// Every proxy and hub comes to the same id for the same loss, in every run and every release. Where only one
    /// can have seen it, `salt` tells it from the next at the same offset.
    fn id_for(&self, incident: &Incident, salt: u64) -> Name {
        use Kind::*;
        let Incident { kind, cluster_id, group, topic, partition, offset, .. } = incident;
        let is_shared = matches!(
            kind,
            OffsetLost
                | OffsetOutOfRange
                | LogTruncated
                | TopicRecreated
                | ReplayLoop
                | RetentionRisk
                | StartedWithoutOffset
                | RecordsDropped
        );
        let first = if is_shared && group.is_some() { 0 } else { salt };
        let ids = (0_u64..).map(|repeat| {
            let facts = (kind, (cluster_id, group, topic, partition), offset, first.wrapping_add(repeat));
            let digest = ring::digest::digest(&ring::digest::SHA256, &serde_json::to_vec(&facts).unwrap_or_default());
            Name::from(digest.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect::<String>())
        });
        ids.into_iter().find(|id| !self.entries.contains_key(id)).unwrap_or_default()
    }
}

/// How long a loss stays open once its reader has moved on. `None` is until it is recovered or accepted.
fn open_for(incident: &Incident, settings: &Settings) -> Option<Duration> {
    if incident.needs_closing() { settings.missed_open_for } else { Some(settings.loss_open_for) }
}

impl Entry {
    fn add_evidence(&mut self, new: Evidence) {
        let evidence = &mut self.incident.evidence;
        if evidence.iter().all(|known| known.what != new.what) {
            evidence.insert(evidence.partition_point(|known| known.at <= new.at), new);
        }
        if evidence.len() > MAX_EVIDENCE {
            evidence.remove(MAX_EVIDENCE / 2);
        }
    }
}
