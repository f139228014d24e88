//! Holds ranges and incidents against the truth, offset by offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

use super::kafka::{Kafka, Log};
use super::truth::{Debt, Fate, Harm, Passed, Truth};
use crate::engine::{Incident, Kind, Position, Settings, Severity, State, Status};
use crate::model::{Name, Time};

#[derive(Default)]
pub struct Judge {
    /// The first of each kind.
    pub mistakes: BTreeMap<String, String>,
    /// How many offsets and alarms of each sort could have shown a mistake.
    pub checked: BTreeMap<&'static str, u64>,
    /// As each last stood.
    pub incidents: BTreeMap<Name, Arc<Incident>>,
    /// How old the facts behind an announcement may be.
    pub news_takes: Duration,
    alarms: Vec<(Time, i32)>,
    claimed: BTreeSet<(Name, i64)>,
}

impl Judge {
    /// No false alarm: it needs real harm, and what it says was missed must have been.
    pub fn hear(&mut self, incident: Arc<Incident>, truth: &[Truth], kafka: &Kafka, now: Time) {
        let before = self.incidents.insert(incident.id.clone(), incident.clone());
        let is_of_old_topic = incident.topic_id.is_some_and(|id| id != kafka.topic().id);
        if incident.severity == Severity::Info || is_of_old_topic {
            return;
        }
        self.alarms.push((now, incident.partition));
        let (truth, log) = (&truth[incident.partition as usize], &kafka.logs[incident.partition as usize]);
        let known_by = now.shifted(-SignedDuration::try_from(self.news_takes).unwrap());
        let name = format!("{}/{}", <&str>::from(incident.kind), incident.cause);
        // What a truncation took is no longer in the log, under any offset.
        let claims = Vec::from_iter(claims(&incident).filter(|_| incident.kind != Kind::LogTruncated));
        if before.is_none_or(|it| it.severity == Severity::Info) {
            self.count("alarms");
            let is_twin = |it: &Arc<Incident>| {
                (it.kind, it.partition, it.state) == (incident.kind, incident.partition, State::Open)
                    && it.id != incident.id
                    && it.topic_id == incident.topic_id
                    && it.severity > Severity::Info
                    && self::claims(it).any(|(offset, _)| claims.iter().any(|(own, _)| *own == offset))
            };
            if self.incidents.values().any(is_twin) {
                self.note(format!("told twice, {name}"), format!("p{}", incident.partition));
            }
            let mut at_risk = incident.damage.at_risk.into_iter().flat_map(|range| range.from()..range.to());
            let is_long_done = |it: &Fate| {
                it.committed_at.is_some_and(|at| at < known_by) && !it.is_commit_undone && it.unwatched.is_none()
            };
            if incident.kind == Kind::RetentionRisk
                && at_risk.any(|offset| truth.fates.get(offset as usize).is_some_and(is_long_done))
            {
                self.note(format!("false risk, it was read, {name}"), format!("p{}", incident.partition));
            }
            if claims.is_empty() && !harms_behind(incident.kind).iter().any(|harm| truth.harms.contains(harm)) {
                self.note(format!("false alarm, {name}"), format!("p{}: {}", incident.partition, incident.summary));
            }
        }
        for (offset, status) in claims {
            if self.claimed.insert((incident.id.clone(), offset))
                && !truth.cut_unseen.contains(&offset)
                && let Some(flaw) = flaw_in_claim(truth.fates.get(offset as usize), offset, status, log, known_by)
            {
                self.note(format!("false claim, {flaw}, {name}"), format!("p{} offset {offset}", incident.partition));
            }
        }
    }

    /// True ranges and no miss, once all has settled. `is_asking` says whether the cluster is probed or polled.
    pub fn review(
        &mut self,
        partition: usize,
        position: Option<&Position>,
        truth: &Truth,
        kafka: &Kafka,
        is_asking: bool,
    ) {
        let (log, stored) = (&kafka.logs[partition], kafka.offset(partition));
        let is_here = |it: &&Arc<Incident>| {
            it.partition == partition as i32 && it.topic_id.is_none_or(|id| id == kafka.topic().id)
        };
        let mut told = BTreeMap::new();
        for incident in self.incidents.values().filter(is_here) {
            for (offset, _) in claims(incident) {
                told.entry(offset).and_modify(|it| *it = incident.severity.max(*it)).or_insert(incident.severity);
            }
        }
        for (offset, fate) in (0..).zip(&truth.fates).filter(|(offset, _)| !truth.cut_unseen.contains(offset)) {
            let spans = position.into_iter().flat_map(|position| position.ranges.iter());
            let status = spans.filter(|span| (span.from..span.to).contains(&offset)).map(|span| span.status).next();
            let is_behind_commit = stored.is_some_and(|stored| offset < stored);
            let is_out_of_sight = fate.unwatched.is_some() || (truth.blind.is_some() && offset >= truth.last_seen());
            let is_overtaken = is_asking && offset < log.start && stored.is_some_and(|stored| stored <= offset);
            let is_passed = fate.passed.is_some_and(|it| it != Passed::OnlyByCommit);
            let is_missed = fate.debt == Debt::Owed && fate.got == 0 && !fate.is_silently_dropped;
            let is_hole = is_missed && (is_passed || is_overtaken);
            let place = || format!("p{partition} offset {offset}");

            let flaw = match status {
                Some(Status::Consumed) if fate.got == 0 && !fate.is_silently_dropped => Some("nobody got it"),
                Some(Status::Consumed) => None,
                Some(Status::Skipped) if fate.passed == Some(Passed::ByRefusal) && !is_out_of_sight => {
                    Some("it was deleted")
                }
                Some(status @ (Status::Skipped | Status::Deleted)) => {
                    let is_known_read = fate.committed_at.is_some() && !is_read_unknowably(fate);
                    is_known_read.then_some("it was read").or(flaw_in_claim(
                        Some(fate),
                        offset,
                        status,
                        log,
                        Time::default(),
                    ))
                }
                _ if is_out_of_sight => None,
                _ if fate.committed_at.is_some() => Some("it was read in sight"),
                _ if is_hole && is_passed && is_behind_commit => Some("it was missed in sight"),
                Some(_) if fate.passed.is_none() && fate.got == 0 && offset >= log.start && !is_behind_commit => {
                    Some("nobody passed it")
                }
                _ => None,
            };
            if let Some(flaw) = flaw {
                self.note(
                    format!("range {}, but {flaw}", status.map_or("absent".into(), |it| format!("{it:?}"))),
                    place(),
                );
            }
            match () {
                () if is_out_of_sight => self.count("offsets out of sight"),
                () if fate.committed_at.is_some() => self.count("offsets read"),
                () if is_hole => {
                    self.count("offsets missed");
                    let needed = if fate.passed == Some(Passed::BySeek) { Severity::Info } else { Severity::Warning };
                    if told.get(&offset).is_none_or(|severity| *severity < needed) {
                        let how = fate.passed.filter(|_| is_passed).map_or("overtaken".into(), |it| format!("{it:?}"));
                        let said = if told.contains_key(&offset) { "only a note" } else { "untold" };
                        self.note(format!("miss, {how}, {said}"), place());
                    }
                }
                () => {}
            }
        }
        for (since, harm) in &truth.alarms_due {
            self.count("alarms due");
            let is_told = |(at, place): &(Time, i32)| *place == partition as i32 && *at >= *since;
            // A reader that falls into a hole again belongs to the incident that is open for it.
            let is_still_open = |it: &Arc<Incident>| {
                let age = since.since(it.first_seen.into());
                it.severity > Severity::Info
                    && it.partition == partition as i32
                    && harms_behind(it.kind).contains(harm)
                    && !age.is_zero()
                    && age < Settings::default().loss_open_for
                    && it.state == State::Open
            };
            if !self.alarms.iter().any(is_told) && !self.incidents.values().any(is_still_open) {
                self.note(format!("miss, no alarm for {harm:?}"), format!("p{partition}"));
            }
        }
    }

    fn note(&mut self, kind: String, detail: String) {
        self.mistakes.entry(kind).or_insert(detail);
    }

    fn count(&mut self, what: &'static str) {
        *self.checked.entry(what).or_default() += 1;
    }
}

fn claims(incident: &Incident) -> impl Iterator<Item = (i64, Status)> + use<> {
    let ranges = [(incident.damage.deleted, Status::Deleted), (incident.damage.skipped, Status::Skipped)];
    let ranges = ranges.into_iter().filter_map(|(range, status)| Some((range?, status)));
    ranges.flat_map(|(range, status)| (range.from()..range.to()).map(move |offset| (offset, status)))
}

/// An offset that was got but not committed may be called missed, since the wire does not show processing.
fn flaw_in_claim(fate: Option<&Fate>, offset: i64, status: Status, log: &Log, known_by: Time) -> Option<&'static str> {
    let Some(fate) = fate else { return Some("it is beyond the log") };
    let is_old = |at: Time| at < known_by;
    match () {
        () if fate.debt == Debt::NotOwed => Some("it was never owed"),
        () if status == Status::Deleted && offset >= log.start => Some("it is still in the log"),
        () if is_read_unknowably(fate) => None,
        () if fate.committed_at.is_some_and(|at| fate.passed.is_none() || is_old(at)) => Some("it was read"),
        () if fate.buffered_at.is_some_and(is_old) && fate.unwatched.is_none() => Some("a reader holds it"),
        () if fate.passed.is_none() && offset >= log.start => Some("nobody passed it"),
        () => None,
    }
}

/// It was read out of sight, and the commit that would have shown it is gone.
fn is_read_unknowably(fate: &Fate) -> bool {
    fate.unwatched.is_some() && fate.is_commit_undone
}

fn harms_behind(kind: Kind) -> &'static [Harm] {
    match kind {
        Kind::OffsetOutOfRange => &[Harm::OutOfRange],
        Kind::OffsetLost | Kind::StartedWithoutOffset => &[Harm::OffsetLost],
        Kind::LogTruncated => &[Harm::Truncated],
        Kind::TopicRecreated => &[Harm::Recreated],
        Kind::CommitAhead | Kind::CommitRewind => &[Harm::Truncated, Harm::Recreated],
        Kind::CommitStalled | Kind::PartitionAbandoned => &[Harm::Stuck],
        Kind::ReplayLoop => &[Harm::RepeatedStarts],
        Kind::RetentionRisk => &[Harm::RetentionNearBacklog],
        _ => &[],
    }
}
