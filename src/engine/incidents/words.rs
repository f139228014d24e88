//! Puts a finding into words: the incident's summary, advice and evidence.

mod causes;
mod commit_failed;
mod evidence;
mod shares;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::advice::{Advice, STILL_IN_LOG};
use crate::engine::damage::{Range, RecordTimes, Written};
use crate::engine::detect::{Cause, Finding, Scope};
use crate::engine::incident::{Finder, Incident, Kind, Remedy, Severity, State};
use crate::engine::ledger::{Attribution, Ending, Members, Run, Stage, StartedBy};
use crate::model::{Name, Printable, Time};

/// A finding's account, and what else its words may draw on.
pub struct Surroundings<'a> {
    pub scope: Scope<'a>,
    pub cluster_id: Option<&'a Name>,
    /// What went wrong with the cluster lately, as the group met it.
    pub signs: &'a dyn Fn() -> Vec<(Time, String)>,
    /// Another group under which a run's application read the partition, and its commit.
    pub forerunner: &'a dyn Fn(&Run) -> Option<(Name, i64)>,
}

/// One finding as it is being told.
struct Telling<'a> {
    around: &'a Surroundings<'a>,
    found: &'a Finding<'a>,
    incident: &'a Incident,
    advice: Advice<'a>,
}

impl Surroundings<'_> {
    /// The incident without its id and its words.
    pub(super) fn blank(&self, found: &Finding, clock_jump: SignedDuration) -> Incident {
        let (Scope { key, account, topic, settings, rule, .. }, (kind, cause)) = (self.scope, found.cause.names());
        let cause = if self.is_past_copies(found) { "past_copies" } else { cause };
        let (run, failure) = (found.run.or(found.earlier).or(account.reader()), self.failure(found));
        let refusal = found
            .run
            .and_then(|run| run.refusal.as_ref())
            .filter(|it| it.is_by_broker && kind == Kind::OffsetOutOfRange);
        let ending = found.run.or(found.earlier).and_then(Run::ending).filter(|_| kind == Kind::OffsetLost);
        let eviction = ending.and_then(Ending::unknown_group).map(|error| error.to_string());
        let sidecar = found.run.and_then(|run| run.sidecar.as_ref());
        let mut incident = Incident {
            id: Name::default(),
            kind,
            cause: failure.map_or(cause, |failure| commit_failed::explain(failure).0).into(),
            severity: found.severity,
            state: State::Open,
            outcome: None,
            outcome_at: None,
            outcome_reason: None,
            count: found.count,
            first_seen: found.first_at.shifted(clock_jump).wall(),
            last_seen: found.last_at.shifted(clock_jump).wall(),
            instance: sidecar.map_or(&settings.instance, |sidecar| &sidecar.instance).clone(),
            found_by: settings.is_hub.then_some(if sidecar.is_some() { Finder::Journal } else { Finder::Polling }),
            cluster_id: self.cluster_id.cloned(),
            group: key.reader.group().cloned(),
            attribution: account.fetches.as_ref().map_or(Attribution::Confirmed, |fetches| fetches.attribution),
            client_id: failure
                .map_or_else(|| run.map_or(&account.client_id, |run| &run.client_id), |it| &it.client_id)
                .clone(),
            labels: rule.labels.clone(),
            ignores_commits: account.shares.is_some() || account.started_by() != StartedBy::Coordinator,
            topic: key.partition.topic().cloned(),
            topic_id: topic.id,
            partition: key.partition.index,
            offset: found.offset,
            error: failure
                .map(commit_failed::error_name)
                .or(refusal.map(|_| "OFFSET_OUT_OF_RANGE".to_owned()))
                .or(eviction),
            damage: found.damage,
            recovered: Vec::new(),
            deleted_since: None,
            record_times: RecordTimes::default(),
            summary: String::new(),
            advice: String::new(),
            remedies: Vec::new(),
            run: found.run.filter(|_| !is_condition(kind)).map(|run| run.id),
            evidence: Vec::new(),
        };
        if self.excuse(found, &incident).is_some() {
            incident.severity = Severity::Info;
        }
        incident
    }

    /// Fills in the summary, the remedies and the advice, and gives the evidence. `around` gets the advice that does
    /// not depend on what is back.
    pub(super) fn tell(
        &self,
        found: &Finding,
        incident: &mut Incident,
        around: &mut [Vec<String>; 2],
    ) -> Vec<(Time, String)> {
        let Scope { account, group, settings, .. } = self.scope;
        let forerunner = found.run.filter(|_| found.cause == Cause::NewGroup).and_then(self.forerunner);
        let restore =
            restore(found, forerunner.as_ref().map(|(_, offset)| *offset)).filter(|_| incident.group.is_some());
        let is_restore_futile = restore.is_some() && incident.ignores_commits;
        let restore = restore.filter(|_| !is_restore_futile);
        incident.remedies = Advice::for_skipped(incident);
        if (incident.remedies.is_empty() && incident.recovered.is_empty()) || forerunner.is_some() {
            incident.remedies = Vec::from_iter(restore);
        }
        let telling = Telling { around: self, found, incident, advice: Advice::new(settings, group.broker.clone()) };
        let (summary, mut own_advice) = telling.cause(forerunner);
        let mut advice = Vec::from_iter(
            self.excuse(found, incident)
                .filter(|_| incident.severity == Severity::Info)
                .map(|why| format!("This is only a note, because {why}.")),
        );
        if incident.found_by == Some(Finder::Polling) {
            advice.push(
                "It was found by polling, which sees commits and not what a reader then skips or repeats.".to_owned(),
            );
        }
        if is_restore_futile && account.shares.is_none() {
            own_advice.push(
                "The reader does not start from the group's offset, so resetting that would not move it. Change the \
                 offset where the application keeps it."
                    .to_owned(),
            );
        }
        let candidates =
            Vec::from_iter(account.trouble.iter().flat_map(|it| &it.candidates).map(|group| in_advice(group)));
        if !candidates.is_empty() {
            let groups = candidates.join(" or ");
            own_advice.push(format!(
                "The reader may belong to {groups}; give each consumer its own client.id, and offsetwatch can tell."
            ));
        }
        *around = [advice, own_advice];
        let (advice, evidence) = (telling.advice.in_full(incident, around), telling.evidence());
        (incident.summary, incident.advice) = (summary, advice);
        evidence
    }

    fn is_past_copies(&self, found: &Finding) -> bool {
        let first_missed = found.damage.missed().next().map(Range::from);
        found.cause == Cause::NewPartition
            && !found.is_unproven
            && first_missed.is_some_and(|it| Some(it) == self.scope.copies_from)
    }

    /// Why it pages nobody, whatever it has cost.
    fn excuse(&self, found: &Finding, incident: &Incident) -> Option<&'static str> {
        let Scope { account, group, settings, rule, now, .. } = self.scope;
        let is_dormant = settings.dormant_after.is_some_and(|after| now.since(group.active_at) > after);
        Advice::new(settings, None).why_ignored(incident, rule).or(match found.report.filter(|_| found.run.is_none()) {
            Some(_) if account.started_by() == StartedBy::Seek => {
                Some("its reader seeks as it starts, and does not use the commit")
            }
            Some(report) if report.members == Members::OnOtherTopics => {
                Some("the group's members no longer read this topic")
            }
            Some(_) if is_dormant => Some("the group has been idle for longer than hub.dormant_after"),
            _ => None,
        })
    }

    fn failure(&self, found: &Finding) -> Option<&crate::engine::ledger::Failure> {
        self.scope.account.trouble.as_ref()?.failure.as_ref().filter(|_| found.cause == Cause::CommitRefused)
    }
}

/// Whether only the wire shows it, so that a hub has it from a sidecar.
pub fn is_condition(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        CommitFailed | CommitStalled | CommitOffByOne | PartitionAbandoned | TransactionBlocked | RetentionRisk
    )
}

/// The offset that would put the group right, where setting one does.
fn restore(found: &Finding, forerunner: Option<i64>) -> Option<Remedy> {
    let has_started = found.run.is_some_and(|run| run.stage >= Stage::Located && run.is_reader());
    let offset = match found.cause.kind() {
        Kind::OffsetOutOfRange
            if !has_started && !matches!(found.cause, Cause::PassedUnseen | Cause::RefusedByFollower) =>
        {
            None
        }
        Kind::OffsetLost => found.offset,
        Kind::TopicRecreated if !has_started => Some(0),
        Kind::CommitAhead if found.severity > Severity::Info => Some(found.damage.at_risk?.from()),
        Kind::CommitRewind if found.cause != Cause::SetBack => Some(found.damage.at_risk?.to()),
        _ => Some(forerunner?),
    };
    Some(Remedy::Restore { offset })
}

impl Telling<'_> {
    /// "billing", or what is known of a reader without a group.
    fn reader(&self) -> String {
        match (&self.incident.group, &self.incident.client_id) {
            (Some(group), _) => Printable(group).to_string(),
            (None, Some(client_id)) => format!("Client {}", Printable(client_id)),
            (None, None) => "A client with no id".to_owned(),
        }
    }

    /// "orders/3".
    fn place(&self) -> String {
        let Incident { topic, topic_id, partition, .. } = self.incident;
        match topic {
            Some(topic) => format!("{}/{partition}", Printable(topic)),
            None => format!("partition {partition} of the topic with id {}", topic_id.unwrap_or_default()),
        }
    }

    /// "600 offsets (400 to 1000, written 2026-03-01 02:10:03 to 02:14:00 UTC)".
    fn offsets(&self, range: Range, written: Option<Written>) -> String {
        let plural = if range.count() == 1 { "" } else { "s" };
        format!("{} offset{plural} ({range}{})", range.count(), written.map(when).unwrap_or_default())
    }

    /// "lost … and skipped … on orders/3", if any damage is done.
    fn losses(&self) -> Option<String> {
        let Incident { damage, record_times: times, deleted_since, kind, .. } = self.incident;
        let effects = [
            damage
                .deleted
                .filter(|_| *kind != Kind::LogTruncated)
                .map(|it| format!("lost {} to deletion", self.offsets(it, times.deleted))),
            damage.skipped.map(|it| {
                format!(
                    "skipped {}{}",
                    self.offsets(it, times.skipped),
                    if deleted_since.is_none() { STILL_IN_LOG } else { "" }
                )
            }),
            damage.replayed.map(|it| format!("is being sent {} again", self.offsets(it, times.replayed))),
        ];
        let effects: Vec<String> = effects.into_iter().flatten().collect();
        (!effects.is_empty()).then(|| format!("{} on {}", effects.join(" and "), self.place()))
    }

    /// ", so a restart would repeat …", if anything is at risk.
    fn risk(&self, verb: &str) -> String {
        let offsets = self.incident.damage.at_risk.map(|range| self.offsets(range, self.incident.record_times.at_risk));
        offsets.map_or_else(String::new, |offsets| format!(", so a restart would {verb} {offsets}"))
    }
}

/// There, a backtick would begin a command.
fn in_advice(name: &str) -> String {
    Printable(name).to_string().replace('`', "'")
}

/// Roughly, as people say it.
fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn when(written: Written) -> String {
    let day = |time: Timestamp| time.strftime("%Y-%m-%d").to_string();
    let clock = |time: Timestamp| time.strftime("%H:%M:%S").to_string();
    let full = |time: Timestamp| format!("{} {}", day(time), clock(time));
    match (written.from, written.to) {
        (Some(from), Some(to)) if full(from) == full(to) => format!(", written {} UTC", full(from)),
        (Some(from), Some(to)) if day(from) == day(to) => format!(", written {} to {} UTC", full(from), clock(to)),
        (Some(from), Some(to)) => format!(", written {} to {} UTC", full(from), full(to)),
        (Some(from), None) => format!(", written since {} UTC", full(from)),
        (None, Some(to)) => format!(", written by {} UTC", full(to)),
        (None, None) => String::new(),
    }
}
