//! Trouble that lasts: a reader that is stuck, failing or held back. Each holds from some deadline on, for as long
//! as the facts stay as they are. Only a proxy sees these, so a hub has them from its sidecars.

use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::{Cause, Finding, Life, Scope, Verdict, retention};
use crate::engine::damage::Range;
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Ending, Failure, Fetches, Retries, Run, Sight, Stage, StartedBy};
use crate::model::Time;

/// A reader with a reset policy is served again well within this.
pub const STUCK_AFTER: Duration = Duration::from_secs(15);
/// A client that is no member never says that it has given up. This much silence is taken to.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(600);
/// Longer than the five seconds between automatic commits.
const COMMIT_SETTLES_IN: Duration = Duration::from_secs(6);
/// A fetch session shows its idle partitions only now and then.
const IDLE_FETCHES_APART: Duration = Duration::from_secs(5);
/// Fewer returns to one record than this are a dropped prefetch.
const RETRIES_OF_A_LOOP: u64 = 3;
/// A reader that has never been seen to commit is given so many times as long.
const PATIENCE_FOR_FIRST_COMMIT: u32 = 5;
/// A reader that commits rarely may miss one of its usual commits, as when a checkpoint times out.
const INTERVALS_OF_A_STALL: u32 = 3;

pub fn find<'a>(scope: Scope<'a>, verdict: &mut Verdict<'a>) {
    let trouble = scope.account.trouble.as_deref();
    let failure = trouble.and_then(|trouble| trouble.failure.as_ref());
    let found = failure.and_then(|failure| commit_failed(scope, failure, verdict));
    // What is already known to hold a reader up says more than its silence does.
    let is_explained = found.is_some() || verdict.findings.iter().any(|found| found.life == Life::Ongoing);
    verdict.findings.extend(found);
    if !verdict.findings.iter().any(|it| it.cause.kind() == Kind::OffsetOutOfRange && it.life == Life::Ongoing) {
        let risk = retention::risk(scope, verdict);
        verdict.findings.extend(risk);
    }
    if let Some((at, offset)) = trouble.and_then(|trouble| trouble.refused_by_follower) {
        let found = Finding::new(Cause::RefusedByFollower, Severity::Info, Some(offset), at);
        verdict.findings.insert(0, Finding { life: Life::Over, ..found });
    }
    let run = scope.account.reader();
    if let Some(run) = run.filter(|run| run.refusal.is_some() && run.stage == Stage::Waiting) {
        verdict.has_come(run.began_at + STUCK_AFTER + Duration::from_secs(1), scope.now);
    }
    if let Some((since, _)) = trouble.and_then(|trouble| trouble.unstable.as_ref()) {
        let is_asking = run.is_some_and(Run::is_live) || !verdict.has_come(*since + GIVEN_UP_AFTER, scope.now);
        if is_asking && verdict.has_come(*since + blocked_after(scope), scope.now) {
            let found = ongoing(Cause::UnstableOffset, Severity::Warning, verdict.books.stored_offset(), *since);
            verdict.findings.push(Finding { run, ..found });
        }
        return;
    }
    let Some(run) = run.filter(|run| run.sidecar.is_none()) else { return };
    let fetches = scope.account.fetches.as_ref().filter(|_| run.stage == Stage::Served);
    let found = fetches.and_then(|fetches| off_by_one(scope, run, fetches, verdict)).or_else(|| {
        let run = Some(run).filter(|run| run.is_live() && !is_explained)?;
        let blocked = fetches.and_then(|fetches| blocked(scope, run, fetches, verdict));
        blocked.or_else(|| stalled(scope, run, fetches?, verdict)).or_else(|| abandoned(scope, run, verdict))
    });
    verdict.findings.extend(found.map(|found| Finding { run: Some(run), ..found }));
}

/// Commits fail in every rebalance and broker restart, and the client soon succeeds. Those failures are only noted,
/// unless they go on. Time alone proves nothing about a client that rarely commits.
fn commit_failed<'a>(scope: Scope<'a>, failure: &Failure, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let limit = scope.rule.commit_failing_after.unwrap_or(scope.settings.commit_failing_after);
    // The members' commits do not end the trouble of an outsider that keeps failing.
    let is_made_good =
        failure.count == 1 && verdict.books.stored.as_ref().is_some_and(|it| !it.is_undated && it.at > failure.at);
    if is_made_good || verdict.has_come(failure.at + GIVEN_UP_AFTER.max(limit.saturating_mul(2)), scope.now) {
        return None;
    }
    let severity = match failure.error.and_then(|code| code.error()) {
        _ if failure.count > 1 && failure.at.since(failure.since) >= limit => Severity::Critical,
        None | Some(RequestTimedOut | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator) => {
            Severity::Info
        }
        Some(ConcurrentTransactions | IllegalGeneration | RebalanceInProgress | StaleMemberEpoch) => Severity::Info,
        Some(UnknownMemberId) if failure.is_by_member => Severity::Info,
        // A share group is given the records again.
        Some(error) if error == InvalidRecordState || failure.is_session_lost() => Severity::Info,
        Some(_) => Severity::Warning,
    };
    let mut found = ongoing(Cause::CommitRefused, severity, Some(failure.offset), failure.since);
    let stored = verdict.books.stored_offset().filter(|_| scope.account.shares.is_none());
    found.damage.at_risk = stored.and_then(|stored| Range::new(stored, failure.offset));
    Some(Finding { count: failure.count, last_at: failure.at, ..found })
}

/// A reader that is still working on its last record looks the same, so the commit must have settled.
fn off_by_one<'a>(scope: Scope<'a>, run: &Run, fetches: &Fetches, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let committed =
        run.committed().filter(|offset| *offset == run.records_end.saturating_sub(1) && !fetches.has_caught_up)?;
    // A commit that was made before the last record came, and is only being repeated, is not about that record.
    let is_about_it = fetches.backlog.is_some_and(|(since, _)| since <= fetches.moved_at);
    // One that keeps going back to it is still trying it.
    let is_about_it =
        is_about_it && scope.account.trouble.as_ref().and_then(|it| it.retries).is_none_or(|it| it.offset != committed);
    let is_at_end = Some(run.position) >= scope.log.readable_end(fetches.read_committed);
    let life = match &run.end {
        _ if !is_about_it || !is_at_end || run.sight >= Sight::LacksCommit => return None,
        Some(end) if matches!(end.how, Ending::Left(_)) || end.at.since(fetches.moved_at) >= COMMIT_SETTLES_IN => {
            Life::MovedOn(end.at)
        }
        None if verdict.has_come(fetches.moved_at + COMMIT_SETTLES_IN, scope.now) => Life::Ongoing,
        _ => return None,
    };
    let mut found = Finding::new(Cause::OffByOne, scope.severity_of_habit(), Some(committed), fetches.moved_at);
    found.damage.at_risk = Range::new(committed, run.records_end);
    Some(Finding { life, ..found })
}

/// A `read_committed` reader gets nothing beyond the first transaction that is open.
fn blocked<'a>(scope: Scope<'a>, run: &Run, fetches: &Fetches, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let since = scope.log.held_back_since.filter(|_| fetches.read_committed)?;
    let deadline = since + blocked_after(scope);
    let is_blocked = scope.log.readable_end(true) == Some(run.position) && fetches.answered_at >= deadline;
    (is_blocked && !verdict.has_come(fetches.answered_at + GIVEN_UP_AFTER, scope.now))
        .then(|| ongoing(Cause::OpenTransaction, Severity::Warning, Some(run.position), since))
}

/// It fetches on, and its commit stands still.
fn stalled<'a>(scope: Scope<'a>, run: &Run, fetches: &Fetches, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let limit = scope.rule.commit_stalled_after.unwrap_or(scope.settings.commit_stalled_after);
    let stored = verdict.books.stored_offset();
    let retries = scope.account.trouble.as_ref().and_then(|trouble| trouble.retries);
    // It is still at it if it has gone back within the time that it took for the last few.
    let is_looping = |it: &Retries| it.count >= RETRIES_OF_A_LOOP && it.at.since(it.since) >= limit;
    if let Some(retries) =
        retries.filter(is_looping).filter(|it| !verdict.has_come(it.at + limit.max(STUCK_AFTER), scope.now))
    {
        let mut found = ongoing(Cause::Retrying, Severity::Warning, Some(retries.offset), retries.since);
        found.damage.at_risk = Range::new(retries.offset, run.records_end);
        return Some(found);
    }
    // One record is left to the rule on commits that are off by one.
    let stored = stored.filter(|stored| {
        *stored < run.records_end.saturating_sub(1) && (run.commit.is_some() || *stored == run.from)
    })?;
    let usual = fetches.rhythm.usual();
    // Flink's first checkpoint comes at random, and only its second shows the interval.
    let is_new = run.commit.is_none() || (run.started_by == StartedBy::OwnOffset && run.member == 0 && usual.is_none());
    let limit = if is_new { limit.saturating_mul(PATIENCE_FOR_FIRST_COMMIT) } else { limit };
    let limit = limit.max(usual.unwrap_or_default() * INTERVALS_OF_A_STALL);
    let (waiting_since, _) = fetches.backlog?;
    // A reader works through what it was sent in order, so it may be busy with other partitions' earlier records.
    let member = scope.group.member(run.member)?;
    let is_passed_over = member.worked_through > waiting_since + limit;
    let since = waiting_since.max(fetches.moved_at).max(fetches.since).max(if is_passed_over {
        waiting_since
    } else {
        member.progressed_at
    });
    let mut found = ongoing(Cause::NotAdvancing, Severity::Warning, Some(stored), since);
    found.damage.at_risk = Range::new(stored, run.records_end);
    (fetches.answered_at >= since + limit && run.sight < Sight::LacksAnything).then_some(found)
}

/// A member neither fetches a partition that has a backlog, nor moves its commit. A pause looks the same, so this
/// is only noted while the member reads others.
fn abandoned<'a>(scope: Scope<'a>, run: &Run, verdict: &mut Verdict) -> Option<Finding<'a>> {
    let (fetches, member) =
        (scope.account.fetches.as_ref(), scope.group.member(run.member).filter(|_| run.member != 0)?);
    let needed = verdict.books.end.filter(|_| verdict.books.stored.is_some()).or(fetches.map(|_| run.position));
    let end = scope.log.readable_end(fetches.is_some_and(|fetches| fetches.read_committed));
    let needed = needed.or(scope.log.start.map(|start| start.offset)).filter(|needed| Some(*needed) < end)?;
    let since = fetches.map_or(run.acted_at(), |it| it.asked_at.max(it.moved_at).max(run.began_at));
    let limit = scope.rule.abandoned_after.unwrap_or(scope.settings.abandoned_after);
    // Its client may be holding these records until it has dealt with earlier ones of other partitions.
    let waits_its_turn = fetches
        .and_then(|it| it.backlog)
        .is_some_and(|(sent_at, _)| member.worked_through <= sent_at + limit && member.progressed_at > sent_at);
    let since = if waits_its_turn { since.max(member.progressed_at) } else { since };
    if run.sight != Sight::Whole || !verdict.has_come(since + limit, scope.now) {
        return None;
    }
    let is_idle = member.fetched_at > Time::default()
        && verdict.has_come(member.fetched_at.max(member.progressed_at) + limit + IDLE_FETCHES_APART, scope.now);
    let severity = if is_idle { Severity::Warning } else { scope.severity_of_habit() };
    Some(ongoing(Cause::NotFetched, severity, Some(needed), since))
}

fn blocked_after(scope: Scope) -> Duration {
    scope.rule.transaction_blocked_after.unwrap_or(scope.settings.transaction_blocked_after)
}

pub fn ongoing<'a>(cause: Cause, severity: Severity, offset: Option<i64>, since: Time) -> Finding<'a> {
    Finding { life: Life::Ongoing, ..Finding::new(cause, severity, offset, since) }
}
