//! Reads from the [recoveries](crate::engine::recovery) what is back of each loss, and whether that closes it.

use std::sync::Arc;

use jiff::Timestamp;

use super::advice::Advice;
use super::{Entry, Incidents};
use crate::engine::damage::Range;
use crate::engine::event::Event;
use crate::engine::incident::{Evidence, Incident, Kind, Outcome};
use crate::engine::ledger::{Ranges, Status};
use crate::engine::recovery::{Acceptance, Place, Recovery, Reread};
use crate::model::{Name, Printable, Time};

/// What the facts say of one incident.
pub struct Standing {
    pub recovered: Vec<Range>,
    /// Only `Recovered` or `Accepted`, with its time.
    pub outcome: Option<(Outcome, Option<Timestamp>)>,
    pub reason: Option<Name>,
    evidence: Vec<Evidence>,
}

impl Incidents {
    /// Gives whether any of it was new.
    pub fn learn(&mut self, recovery: &Recovery, now: Time) -> bool {
        let is_new = self.recoveries.merge(recovery).is_some();
        self.losses_at(&recovery.place).iter().filter(|_| is_new).for_each(|id| self.review(id, now));
        is_new
    }

    /// Whether [`Self::reconcile`] may have anything to do.
    pub fn has_anything_on(&self, topic: Option<&Name>, partition: i32) -> bool {
        !self.recoveries.is_empty() || self.nearby.contains_key(&(topic.cloned(), partition))
    }

    /// Marks what is back in an account's ranges, and tells its losses what the group has read since and what
    /// retention has taken.
    pub fn reconcile(
        &mut self,
        place: &Place,
        ranges: &mut Ranges,
        log_start: Option<i64>,
        broker: Option<&Name>,
        now: Time,
    ) {
        let (at, cuts) = (now.shifted(self.clock_jump).wall(), self.truncations(place));
        for id in self.losses_at(place) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let Some(skipped) = entry.incident.damage.skipped else { continue };
            entry.broker = broker.cloned().or(entry.broker.take());
            let same_records = same_records(&cuts, skipped, entry.incident.first_seen, at);
            let consumed = ranges.with_status(Status::Consumed).filter_map(|it| it.overlap(same_records?));
            let consumed = Vec::from_iter(consumed);
            let recovered = Range::union(entry.incident.recovered.iter().chain(&consumed).copied());
            let deleted_since = log_start.and_then(|start| Range::new(skipped.from(), start.min(skipped.to())));
            if entry.set_parts(recovered, deleted_since.max(entry.incident.deleted_since), &self.settings) {
                self.changed.insert(id.clone());
            }
            // Each commit on the way would be a record, so others hear of it once the group is through.
            let known = Vec::from_iter(self.recoveries.at(place).flat_map(|it| it.back()).map(|(_, range)| range));
            if !entry.incident.recoverable().is_empty() || consumed.iter().all(|it| it.without(&known).is_empty()) {
                continue;
            }
            let at =
                entry.incident.outcome_at.filter(|_| entry.incident.outcome == Some(Outcome::Recovered)).unwrap_or(at);
            // The journal's past may go on to say when, and a restart must not change that time.
            if !self.is_muted {
                let rereads = consumed.into_iter().map(|range| Reread { at, range }).collect();
                let recovery = Recovery { place: place.clone(), rereads, ..Recovery::default() };
                self.learn(&recovery, now);
                self.unsaid.push(Event::Recovery(Arc::new(recovery)));
            }
            self.review(&id, now);
        }
        for recovery in self.recoveries.at(place) {
            let copies = recovery.copies.iter().map(|it| (it.at, it.range, Status::Recovered));
            for (since, range, status) in
                copies.chain(recovery.rereads.iter().map(|it| (it.at, it.range, Status::Consumed)))
            {
                same_records(&cuts, range, since, at).into_iter().for_each(|range| ranges.mark_within(range, status));
            }
        }
    }

    pub(super) fn standing(&self, incident: &Incident) -> Standing {
        let Incident { kind, damage, first_seen, .. } = *incident;
        let place = Place::of_incident(incident);
        let cuts = if self.recoveries.at(&place).next().is_some() { self.truncations(&place) } else { Vec::new() };
        // What a truncation has removed never comes back: other records take its offsets.
        let wanted =
            Vec::from_iter(damage.deleted.filter(|_| kind != Kind::LogTruncated).into_iter().chain(damage.skipped));
        let parts_of = |range: Range, at: Timestamp| {
            let range = same_records(&cuts, range, at, first_seen);
            wanted.iter().filter_map(move |wanted| wanted.overlap(range?))
        };
        let (mut back, mut evidence) = (Vec::new(), Vec::new());
        for recovery in self.recoveries.at(&place) {
            back.extend(recovery.back().flat_map(|(at, range)| parts_of(range, at).map(move |part| (at, part))));
            let copies = recovery.copies.iter().map(|it| {
                let what = format!(
                    "A replay copied skipped records to {}/{}.",
                    Printable(&it.target.topic),
                    it.target.partition
                );
                (it.at, it.range, what)
            });
            let rereads = recovery
                .rereads
                .iter()
                .map(|it| (it.at, it.range, "The group went back, and read what it had skipped.".to_owned()));
            let own = copies.chain(rereads).filter(|(at, range, _)| parts_of(*range, *at).next().is_some());
            evidence.extend(own.map(|(at, _, what)| Evidence { at, what }));
        }
        let known = incident.recovered.iter().flat_map(|range| parts_of(*range, first_seen));
        let recovered = Range::union(known.chain(back.iter().map(|(_, range)| *range)));
        let missing = Vec::from_iter(damage.missed().flat_map(|range| range.without(&recovered)));
        let has_missed = damage.missed().next().is_some();

        let given_up = |it: &Acceptance| {
            Vec::from_iter(it.ranges.iter().filter_map(|range| same_records(&cuts, *range, it.at, first_seen)))
        };
        let is_about_it = |it: &&Acceptance| match has_missed {
            true => given_up(it).iter().any(|range| damage.missed().any(|own| own.overlap(*range).is_some())),
            false => incident.is_loss() && (it.kind, it.offset) == (kind, incident.offset) && it.at >= first_seen,
        };
        let acceptances = Vec::from_iter(self.recoveries.at(&place).flat_map(|it| &it.acceptances).filter(is_about_it));
        let accepted = Vec::from_iter(acceptances.iter().flat_map(|it| given_up(it)));
        let last = acceptances.iter().max().filter(|_| missing.iter().all(|range| range.without(&accepted).is_empty()));
        evidence.extend(
            acceptances
                .iter()
                .map(|it| Evidence { at: it.at, what: format!("It was accepted: {}", Printable(&it.reason)) }),
        );
        let outcome = match has_missed && missing.is_empty() {
            true => Some((Outcome::Recovered, back.iter().map(|(at, _)| *at).max())),
            false => last.map(|it| (Outcome::Accepted, Some(it.at))),
        };
        Standing { recovered, outcome, reason: last.map(|it| it.reason.clone()), evidence }
    }

    fn review(&mut self, id: &Name, now: Time) {
        self.set_end(id, self.entries.get(id).and_then(|entry| entry.ends_at), now);
    }

    fn on_partition(&self, place: &Place) -> impl Iterator<Item = &Incident> {
        let ids = self.nearby.get(&(place.topic.clone(), place.partition)).into_iter().flatten();
        ids.filter_map(|id| self.entries.get(id)).map(|entry| &entry.incident)
    }

    fn losses_at(&self, place: &Place) -> Vec<Name> {
        let own = self.on_partition(place).filter(|it| it.group == place.group && it.is_loss());
        own.filter(|it| Place::of_incident(it).is(place)).map(|it| it.id.clone()).collect()
    }

    /// When the reader found the log cut back, and to which offset.
    fn truncations(&self, place: &Place) -> Vec<(Timestamp, i64)> {
        let cuts =
            self.on_partition(place).filter(|it| it.kind == Kind::LogTruncated && Place::of_incident(it).is(place));
        cuts.filter_map(|it| Some((it.first_seen, it.damage.deleted?.from()))).collect()
    }
}

/// The part of `range` whose offsets meant the same records at both times.
fn same_records(truncations: &[(Timestamp, i64)], range: Range, a: Timestamp, b: Timestamp) -> Option<Range> {
    let between = truncations.iter().filter(|(at, _)| a.min(b) < *at && *at <= a.max(b));
    Range::new(range.from(), between.map(|(_, end)| *end).fold(range.to(), Ord::min))
}

impl Entry {
    /// Gives the outcome that the facts have, if any.
    pub(super) fn take_standing(
        &mut self,
        Standing { recovered, outcome, reason, evidence }: Standing,
        settings: &super::Settings,
    ) -> Option<(Outcome, Option<Timestamp>)> {
        self.set_parts(recovered, self.incident.deleted_since, settings);
        evidence.into_iter().for_each(|evidence| self.add_evidence(evidence));
        self.incident.outcome_reason = reason.or(self.incident.outcome_reason.take());
        outcome
    }

    /// Gives whether they have changed, and then advises only what is left to do.
    fn set_parts(&mut self, recovered: Vec<Range>, deleted_since: Option<Range>, settings: &super::Settings) -> bool {
        let Self { incident, broker, advice_around, .. } = self;
        if (&incident.recovered, incident.deleted_since) == (&recovered, deleted_since) {
            return false;
        }
        (incident.recovered, incident.deleted_since) = (recovered, deleted_since);
        Advice::new(settings, broker.clone()).renew(incident, advice_around);
        true
    }
}
