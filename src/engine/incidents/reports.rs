//! Incidents that others tell of: an earlier process, through the state folder, and a hub's sidecars.
//!
//! What a sidecar found in a run, its hub finds in the same run, knowing more. Such a report only becomes evidence.
//! The others are listed as they are, unless they tell of something that is listed already.

use std::sync::Arc;
use std::time::Duration;

use super::advice::Advice;
use super::{Entry, Incidents, open_for};
use crate::engine::damage::{Damage, Range};
use crate::engine::incident::{Evidence, Finder, Incident, Kind, Severity, State};
use crate::engine::ledger::{Key, Sidecar};
use crate::model::{Holder, Name, Part, Printable, Time};

/// After a restart, time for clients to come back and show what is still going on, on top of the longest threshold.
const RECURS_WITHIN: Duration = Duration::from_secs(60);
/// A sidecar publishes an incident before its run, and the hub doubts its own finding for a while.
const OWN_FINDING_WITHIN: Duration = Duration::from_secs(3);
const MAX_REPORTERS: usize = 8;

pub struct Mention {
    due: Time,
    boot: u64,
    report: Incident,
}

impl Mention {
    pub const BYTES: usize = 3_000;
}

impl Incidents {
    pub fn remember(&mut self, incident: Incident, now: Time) {
        let incident = incident.with_outcome();
        let (shown, settings) = (Arc::new(incident.clone()), self.settings.clone());
        let heard_at =
            Time::from(incident.evidence.iter().map(|evidence| evidence.at).fold(incident.last_seen, Ord::max));
        let holder = Holder::at(0, incident.group.as_ref());
        let Some(id) = (!self.entries.contains_key(&incident.id)).then(|| self.add(incident, holder, now)).flatten()
        else {
            return;
        };
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let until_recurs =
            settings.commit_stalled_after.max(settings.abandoned_after).max(settings.transaction_blocked_after);
        let end = match shown.state {
            State::Resolved => Some(now),
            _ if shown.is_loss() || shown.severity == Severity::Critical => {
                open_for(&shown, &settings).map(|span| (heard_at.min(now) + span).max(now + RECURS_WITHIN.min(span)))
            }
            _ => Some(now + until_recurs.saturating_add(RECURS_WITHIN)),
        };
        entry.dates.learn(&shown.damage, &shown.record_times);
        (entry.counted, entry.shown) =
            (shown.damage.done().map(|(_, range)| range.map_or(0, Range::count)), Some(shown));
        self.set_end(&id, end, now);
    }

    /// Its times are on the hub's clock. `broker` is one that the hub knows its group to have reached.
    pub fn report(&mut self, sidecar: &Sidecar, mut report: Incident, broker: Option<Name>, now: Time) {
        let (boot, has_room) =
            (sidecar.boot, self.mentions.len() * Mention::BYTES < self.settings.budget.of(Part::Engine) / 10);
        let is_theirs = |entry: &&Entry| entry.reporters.iter().any(|(own, id)| *own == boot && *id == report.id);
        let known = self.near(&report).find(is_theirs).map(|entry| entry.incident.id.clone());
        if report.run.is_some()
            && report.group.is_some()
            && known
                .as_ref()
                .and_then(|id| self.entries.get(id))
                .is_none_or(|it| it.followed.is_some() || it.incident.group.is_some())
        {
            let mention = Mention { due: now + OWN_FINDING_WITHIN, boot, report };
            return self.mentions.extend(has_room.then_some(mention));
        }
        // A sidecar that publishes no runs can only say of a lost offset that its reader had none.
        if report.kind == Kind::StartedWithoutOffset && has_room {
            return self.mentions.push_back(Mention { due: now + OWN_FINDING_WITHIN, boot, report });
        }
        let is_resolved = report.state == State::Resolved;
        let is_new_to_it = |entry: &Entry| entry.reporters.iter().all(|(own, _)| *own != boot);
        let id = known.or_else(|| self.find(&report, is_new_to_it)).or_else(|| {
            let id = if self.entries.contains_key(&report.id) { self.id_for(&report, boot) } else { report.id.clone() };
            self.add(Incident { id, ..report.clone() }, Holder::at(boot as u32, None), now)
        });
        let Some((id, entry)) = id.and_then(|id| Some((id.clone(), self.entries.get_mut(&id)?))) else { return };
        entry.note_reporter(boot, &report);
        self.changed.insert(id.clone());
        if let Some((digest, _)) = &mut entry.followed {
            // The hub has only polled what this sidecar saw a reader suffer. The words are chosen again.
            if entry.incident.run.is_none() && report.damage.is_loss() && report.kind == entry.incident.kind {
                (entry.inherited, digest.count) = (Damage { at_risk: None, ..report.damage }, 0);
                (entry.incident.damage, entry.incident.found_by) = (report.damage, Some(Finder::Sidecar));
                entry.incident.summary = report.summary;
            }
            return;
        }
        // Each sidecar knows the last commit that it saw, and the one that saw a reader start knows most.
        let worth = |it: &Incident| (it.damage.is_loss(), it.offset.filter(|_| it.kind == Kind::OffsetLost));
        if entry.reporters.len() == 1 || worth(&report) >= worth(&entry.incident) {
            let Incident { state, first_seen, evidence, .. } = entry.incident.clone();
            let own_evidence = std::mem::replace(&mut report.evidence, evidence);
            entry.incident = Incident { id: id.clone(), state, first_seen, found_by: Some(Finder::Sidecar), ..report };
            own_evidence.into_iter().for_each(|evidence| entry.add_evidence(evidence));
            entry.broker.clone_from(&broker);
            Advice::new(&self.settings, broker).take_over(&mut entry.incident);
        }
        self.set_end(&id, is_resolved.then_some(now), now);
        if !sidecar.is_present() {
            self.orphan(&id, now, now);
        }
    }

    /// An offset that an earlier process found lost has been put back since, before it hurt a reader.
    pub fn note_restored(&mut self, key: &Key, offset: i64, now: Time) {
        let is_it = |id: &&Name| {
            self.entries.get(*id).is_some_and(|Entry { incident: it, followed, .. }| {
                let is_pending = it.kind == Kind::OffsetLost && !it.damage.is_loss() && followed.is_none();
                is_pending && (it.group.as_ref(), it.offset) == (key.reader.group(), Some(offset))
            })
        };
        let near = self.nearby.get(&(key.partition.topic().cloned(), key.partition.index));
        Vec::from_iter(near.into_iter().flatten().filter(is_it).cloned()).iter().for_each(|id| self.withdraw(id, now));
    }

    /// These sidecars have ended or fallen silent.
    pub fn note_absence(&mut self, boots: &[u64], now: Time) {
        let is_theirs = |entry: &&Entry| {
            entry.followed.is_none() && entry.reporters.last().is_some_and(|(boot, _)| boots.contains(boot))
        };
        let mut theirs = Vec::from_iter(self.entries.values().filter(is_theirs).map(|entry| entry.incident.id.clone()));
        theirs.sort();
        theirs.iter().for_each(|id| self.orphan(id, now, now));
    }

    pub(super) fn attach_mentions(&mut self, now: Time) {
        while self.mentions.front().is_some_and(|mention| mention.due <= now)
            && let Some(Mention { boot, report, .. }) = self.mentions.pop_front()
        {
            let is_about_it = |entry: &&Entry| {
                let own = &entry.incident;
                let is_lost = own.kind == Kind::OffsetLost
                    && report.kind == Kind::StartedWithoutOffset
                    && own.state == State::Open;
                own.group == report.group
                    && (is_lost || (own.kind == report.kind && (own.run == report.run || own.offset == report.offset)))
            };
            let Some(id) = self.near(&report).rfind(is_about_it).map(|entry| entry.incident.id.clone()) else {
                continue;
            };
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            entry.note_reporter(boot, &report);
            // Only the sidecar has seen the records' times, and how the cluster was doing.
            entry.dates.learn(&report.damage, &report.record_times);
            entry.incident.record_times = entry.dates.of(&entry.incident.damage);
            if report.kind == entry.incident.kind && report.kind != Kind::StartedWithoutOffset {
                entry.incident.found_by = Some(Finder::Sidecar);
                report.evidence.into_iter().for_each(|evidence| entry.add_evidence(evidence));
            }
            self.changed.insert(id);
        }
    }
}

impl Entry {
    fn note_reporter(&mut self, boot: u64, report: &Incident) {
        let (instance, kind) = (Printable(&report.instance), <&str>::from(report.kind));
        self.add_evidence(Evidence {
            at: report.first_seen,
            what: format!("{instance} reported this as {kind} {}.", Printable(&report.id)),
        });
        self.reporters.retain(|(own, id)| (*own, id) != (boot, &report.id));
        self.reporters.drain(..self.reporters.len().saturating_sub(MAX_REPORTERS - 1));
        self.reporters.push((boot, report.id.clone()));
    }
}
