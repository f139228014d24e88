//! A reader must stay ahead of deletion.
//!
//! The log start moves in steps, a segment or more at a time. So the time that is left is a range, and after one
//! step there is no pace to tell it from.

use std::time::Duration;

use super::{Cause, Finding, Life, Scope, Verdict};
use crate::engine::damage::Range;
use crate::engine::incident::Severity;
use crate::engine::ledger::{Members, Sight, Stage, StartedBy};

/// Time for a running reader to show its pace.
const WATCH_FOR: Duration = Duration::from_secs(3);
/// After a single step, a reader that clears the next one this soon is in no danger.
const ESCAPES_WITHIN: Duration = Duration::from_secs(60);

pub fn risk<'a>(scope: Scope<'a>, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let Scope { account, log, now, .. } = scope;
    let (since, needed_then) = account.trouble.as_ref()?.chased.filter(|_| !scope.is_purged())?;
    let steps = &log.steps[log.steps.partition_point(|step| step.at < since)..];
    let (first, last, start, end) = (steps.first()?, steps.last()?, log.start?.offset, log.end?.offset);
    let (run, report) = (account.reader().filter(|run| run.is_live()), account.reports.last());
    // A reader that keeps its offsets elsewhere may leave an old commit behind, which says nothing about it.
    let is_on_its_own = run.is_some_and(|run| {
        run.stage >= Stage::Located && run.commit.is_none() && verdict.books.stored_offset() != Some(run.from)
    });
    // One that never commits will go on where it stopped. In a fleet, only the hub knows where that is.
    let is_expected_back = run.is_none()
        && account.started_by() == StartedBy::OwnOffset
        && scope.is_one_reader
        && scope.key.reader.has_lasting_name()
        && !scope.settings.is_one_of_a_fleet;
    let stopped_at = verdict.books.read_to.filter(|_| is_expected_back);
    let stored = verdict.books.end.filter(|_| verdict.books.stored.is_some());
    let needed = if is_on_its_own { verdict.books.read_to.unwrap_or(run?.position) } else { stopped_at.or(stored)? };
    let members = report.map(|report| report.members).unwrap_or_default();
    let since_commit = account.runs.iter().rposition(|run| run.commit.is_some()).unwrap_or(0);
    let may_have_committed = account.runs[since_commit..].iter().any(|run| run.sight == Sight::LacksAnything);
    let is_known = match run {
        _ if may_have_committed && account.confirmed_at < first.at => false,
        Some(run) if run.sidecar.is_none() => verdict.has_come(since + WATCH_FOR, now),
        // The partition is read elsewhere, or may be. Its pace shows only in a later commit.
        _ if run.is_some() || members == Members::OnThisTopic => {
            account.confirmed_at > since.max(first.at) + WATCH_FOR / 3
        }
        _ => stopped_at.is_some() || account.confirmed_at >= first.at,
    };
    // A reader in the newer half of the log keeps up, however short retention is.
    let (margin, largest) = (needed.saturating_sub(start), steps.iter().map(|step| step.to - step.from).max()?);
    if !is_known
        || needed >= last.log_end
        || end.saturating_sub(needed) < margin.max(2)
        || (margin < 0 && run.is_none() && stopped_at.is_none())
    {
        return None;
    }
    let pace = needed.saturating_sub(needed_then).max(0) as f64 / now.since(since).as_secs_f64().max(1.0);
    let (watched, mut time_left) = (last.at.since(first.at), None);
    let is_near = if watched.is_zero() {
        margin as f64 + pace * ESCAPES_WITHIN.as_secs_f64() <= largest as f64
    } else {
        let closing = (last.to - first.to) as f64 / watched.as_secs_f64() - pace;
        let left = Duration::try_from_secs_f64(margin.max(0) as f64 / closing).ok().filter(|_| closing > 0.0)?;
        let (left, period) = (left.saturating_sub(now.since(last.at)), watched / (steps.len() as u32 - 1));
        time_left = Some((left.saturating_sub(period), left.saturating_add(period)));
        let horizon = scope.rule.retention_horizon.unwrap_or(scope.settings.retention_horizon);
        margin <= largest || verdict.has_come(now + left.saturating_sub(period).saturating_sub(horizon), now)
    };
    let severity = if members == Members::OnOtherTopics { Severity::Info } else { Severity::Warning };
    let mut found = Finding::new(Cause::LogStartApproaching, severity, Some(needed), first.at);
    (found.life, found.last_at, found.count) = (Life::Ongoing, last.at, steps.len() as u64);
    (found.damage.at_risk, found.time_left, found.run, found.report) =
        (Range::new(needed, end), time_left, run, report);
    is_near.then_some(found)
}
