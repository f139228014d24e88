//! The facts behind a finding, each as a sentence with its time.

use super::{Telling, commit_failed, is_condition};
use crate::engine::incident::Kind;
use crate::engine::ledger::{Ending, Origin, Run, Stage};
use crate::model::{Printable, Time};

impl Telling<'_> {
    pub(super) fn evidence(&self) -> Vec<(Time, String)> {
        let (found, kind, mut evidence) = (self.found, self.incident.kind, Vec::new());
        if let Some(failure) = self.around.failure(found) {
            let (what, by) = match self.around.scope.account.shares {
                Some(_) => ("An acknowledgement", "leader"),
                None => ("A commit", "coordinator"),
            };
            let answer = failure.error.map_or("The connection closed before it was answered.".to_owned(), |_| {
                format!("The {by} refused it with {}.", commit_failed::error_name(failure))
            });
            return vec![(failure.at, format!("{what} of {} was attempted. {answer}", failure.offset))];
        } else if is_condition(kind) || (self.around.scope.account.shares.is_some() && found.report.is_none()) {
            return vec![(found.last_at, self.incident.summary.clone())]
                .into_iter()
                .filter(|(_, what)| !what.is_empty())
                .collect();
        }
        if let Some(commit) = &found.commit {
            evidence.push((commit.at, format!("The coordinator had offset {}.", commit.offset)));
        }
        let pods =
            found.earlier.zip(found.run).and_then(|(earlier, run)| earlier.sidecar.as_ref().zip(run.sidecar.as_ref()));
        if let Some(((earlier, later), commit)) = pods.filter(|(a, b)| a != b).zip(found.commit.as_ref()) {
            let doubt = if found.is_unproven {
                " It was cut off, so it may have committed more, and then less is lost than shown."
            } else {
                ""
            };
            let (earlier, later) = (Printable(&earlier.instance), Printable(&later.instance));
            evidence.push((
                commit.at,
                format!("Before {later}, {earlier} read here, and left offset {}.{doubt}", commit.offset),
            ));
        } else if found.is_unproven && kind == Kind::OffsetLost {
            evidence.push((
                found.first_at,
                "The group may have committed more where that did not show, and then less is lost than shown."
                    .to_owned(),
            ));
        }
        let departed = if kind == Kind::UncommittedExit && !found.damage.is_loss() { found.run } else { found.earlier };
        evidence.extend(departed.or(found.run.filter(|_| kind == Kind::OffsetLost)).and_then(departure));
        if let Some(report) = found.report {
            let stored = report.offset().map_or_else(|| "no offset".to_owned(), |offset| format!("offset {offset}"));
            let log = report
                .ends_at
                .map(|end| format!(" The log ended at {end}."))
                .or((report.log.0 > 0).then(|| format!(" The log started at {}.", report.log.0)));
            evidence.push((report.at, format!("The coordinator reported {stored}.{}", log.unwrap_or_default())));
        }
        if kind == Kind::TopicRecreated {
            evidence.push((
                found.first_at,
                format!("The topic now has the id {}.", self.incident.topic_id.unwrap_or_default()),
            ));
        }
        evidence.extend(found.run.into_iter().flat_map(|run| start(run, kind)));
        evidence
    }
}

fn departure(run: &Run) -> Option<(Time, String)> {
    let end = run.end.as_ref()?;
    let how = match &end.how {
        Ending::Left(Some(reason)) | Ending::PollTimeout(Some(reason)) => {
            format!("left the group, saying: {}", Printable(reason))
        }
        Ending::Left(None) | Ending::PollTimeout(None) => "left the group, and gave no reason.".to_owned(),
        Ending::Expelled(Some(error)) => format!("was turned away by the coordinator with {error}."),
        Ending::Expelled(None) => "fell silent for longer than its session.".to_owned(),
        Ending::Vanished => "closed its connections.".to_owned(),
        Ending::Continued | Ending::Revoked | Ending::CutOff => return None,
    };
    Some((end.at, format!("A reader that had got to offset {} {how}", run.sent)))
}

fn start(run: &Run, kind: Kind) -> Vec<(Time, String)> {
    let at = run.refusal.as_ref().map_or(run.began_at, |refusal| refusal.at);
    let origin = match run.origin {
        Origin::Stored(told) if told.offset < 0 => {
            Some("The coordinator told a reader that it had no offset.".to_owned())
        }
        Origin::Stored(told) => Some(format!("The coordinator told a reader to start at offset {}.", told.offset)),
        Origin::Position(position) => Some(format!("The reader had reached offset {position}.")),
        Origin::Tool if run.is_voided => Some("A tool deleted the offset through offsetwatch.".to_owned()),
        _ => None,
    };
    let refusal = run.refusal.as_ref().map(|refusal| match (refusal.offset, refusal.is_by_broker) {
        (Some(offset), true) => format!("The broker refused a fetch at offset {offset} with OFFSET_OUT_OF_RANGE."),
        (None, _) => "The broker refused a fetch at an offset that was not seen with OFFSET_OUT_OF_RANGE.".to_owned(),
        (Some(offset), false) => {
            format!("The client found its stored offset ({offset}) outside the log, and did not fetch it.")
        }
    });
    let voided = (run.is_reader() && run.was_voided)
        .then(|| "The client committed -1 or -2, which is how it asks for a reset.".to_owned());
    let cut =
        run.epoch_end.as_ref().map(|cut| format!("The leader said that the records of that epoch end at {}.", cut.end));
    let started = (run.stage >= Stage::Located)
        .then(|| format!("The reader went on at offset {}, with the log at {} to {}.", run.from, run.log.0, run.log.1));
    let commit = run.commit.as_ref().filter(|_| {
        matches!(kind, Kind::CommitRewind | Kind::CommitAhead)
            && (!run.is_reader() || run.committed() < Some(run.highest_commit) || run.committed() > Some(run.sent))
    });
    let commit = commit.map(|commit| (commit.at, format!("A commit of {} was acknowledged.", commit.offset)));
    let steps = [refusal, voided, cut, started].into_iter().flatten().map(|what| (at, what));
    origin.map(|what| (run.began_at, what)).into_iter().chain(steps).chain(commit).collect()
}
