//! Where a reader's loss is decided.
//!
//! A reader has damage if it starts anywhere but where the group's reading had ended. So there are four steps:
//!
//! 1. [`Walk::expected_start`] says where a run should have started.
//! 2. [`Walk::start`] compares that with where it did, which gives the ranges.
//! 3. [`Walk::cause`] reads the cause from the evidence, by one order of precedence.
//! 4. [`Walk::severity`] says whether that is worth a page.

use super::conditions::STUCK_AFTER;
use super::stored::Word;
use super::walk::Walk;
use super::{Cause, Finding, Life};
use crate::engine::damage::{Damage, Range};
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Commit, Ending, Origin, Run, Stage, StartedBy};

/// One reader that dies is a crash. The second that dies at the same place is a loop.
const REPEATS_OF_A_LOOP: u64 = 2;

/// What is known of how a run began.
#[derive(Clone, Copy)]
struct Start<'a> {
    run: &'a Run,
    /// Where it should have started, what the coordinator told it (-1 for no offset), and where it went on.
    expected: Option<i64>,
    told: Option<i64>,
    went_on_at: Option<i64>,
    /// The ends of the log at the time.
    log_start: Option<i64>,
    log_end: Option<i64>,
}

impl<'a> Walk<'a> {
    /// `None` if that is not known, and then nothing is claimed.
    pub(super) fn expected_start(&mut self, run: &'a Run) -> Option<i64> {
        // After a truncation, the reader has gone back already by the time that it is refused.
        let refused = run.refusal.as_ref().and_then(|refusal| refusal.offset).filter(|_| run.epoch_end.is_none());
        let is_new_topic = self.is_pending(Kind::TopicRecreated);
        match run.origin {
            Origin::Position(_) if is_new_topic => Some(0),
            Origin::Position(position) => Some(refused.map_or(position, |refused| refused.min(position))),
            // The reader before it committed after this one had begun, so what this one was told is out of date.
            Origin::Stored(told) if run.began_at < self.books.stored_at => {
                refused.or((told.offset >= 0).then_some(told.offset))
            }
            Origin::Stored(told) => {
                if !self.does_commit() {
                    self.books.change_reader(false);
                    self.close_landed();
                }
                // The reader before may have committed past the hole unseen, and a new coordinator have lost that.
                let has_moved = |earlier: &Run| earlier.told().is_some_and(|it| it.coordinator != told.coordinator);
                if told.offset < 0 && self.holder.is_some_and(|earlier| !earlier.is_complete() && has_moved(earlier)) {
                    self.close_landed();
                }
                let epoch = if told.has_epoch { 0 } else { -1 };
                let commit =
                    Commit { offset: told.offset, at: run.began_at, epoch, is_undated: true, ..Commit::default() };
                self.hear((told.offset >= 0).then_some(commit), Word::of_run(run, run.began_at));
                // A hole needs proof. Where others may have read, the group has got as far as its offset says.
                if self.may_have_strangers {
                    self.accept_stored();
                }
                self.books.change_reader(true);
                if self.is_owed_from_start(run) {
                    self.books.pass(0);
                } else if let Some(copies) = self.scope.copies_from.filter(|copies| run.is_reset && *copies < run.from)
                    && told.offset < 0
                    && self.books.end.is_none()
                {
                    self.books.pass(copies);
                }
                let own_choice = refused.filter(|refused| *refused != told.offset && told.offset >= 0);
                let is_end_unknown =
                    told.offset < 0 && self.open.is_none() && self.may_have_strangers && self.holder.is_some();
                let end = self.books.end.filter(|_| !is_end_unknown);
                own_choice.or(end).or(refused)
            }
            _ if run.stage == Stage::Waiting => refused,
            _ => {
                if let Some(earlier) = self.predecessor(run) {
                    return self.restart(run, earlier);
                }
                if self.books.reader.is_none_or(|earlier| earlier.member != run.member || run.member == 0) {
                    self.books.change_reader(self.does_commit());
                }
                let refused = refused.filter(|_| !is_new_topic);
                refused.or((is_new_topic && run.commit.is_none() && run.from == 0).then_some(0))
            }
        }
    }

    /// Records what this run's start has cost.
    pub(super) fn start(&mut self, run: &'a Run, expected: Option<i64>) {
        let start = self.start_of(run, expected);
        let Start { went_on_at, log_start, log_end, .. } = start;
        if start.has_sought() {
            // The stored offset was of no use to it, wherever that lay.
            self.open.take_if(|(open, landed)| open.cause == Cause::BelowLogStart && landed.is_none());
        }
        let Some(cause) = self.cause(start) else { return };
        let earlier = self.books.reader;
        let reached = match cause.kind() {
            // The books end at the commit, and the reader before was sent more.
            Kind::UncommittedExit | Kind::ReplayLoop => earlier.map(|earlier| earlier.records_end),
            // Nothing was owed, but the note says what was passed over.
            _ if cause == Cause::NewGroup || (cause == Cause::NewPartition && expected.is_none()) => log_start,
            _ => expected,
        };
        // The log does not hold what the books say, and other records will take those offsets.
        let cut_at = match cause {
            Cause::EpochEndedEarly => run.epoch_end.as_ref().map(|epoch_end| epoch_end.end),
            Cause::BeyondLogEnd => went_on_at.and(log_end),
            _ => None,
        };
        cut_at.into_iter().for_each(|end| self.cut(end));
        let from = reached.map(|reached| reached.min(cut_at.unwrap_or(reached)));
        let damage =
            from.zip(log_start).map(|(from, log_start)| self.books.damage(from, went_on_at, log_start, log_end));
        let mut damage = damage.unwrap_or_default();
        if cause == Cause::EpochEndedEarly {
            self.books.mark_holes(&damage);
            let removed = cut_at.zip(reached).and_then(|(end, reached)| Range::new(end, reached));
            damage.deleted = removed.into_iter().chain(damage.deleted).max_by_key(|range| range.count());
        }

        let at = run.refusal.as_ref().map_or(run.began_at, |refusal| refusal.at);
        let was_never_owed = cause.kind() == Kind::StartedWithoutOffset && self.books.end.is_none();
        let found = Finding {
            damage,
            life: life(cause, start).unwrap_or(Life::MovedOn(at)),
            is_unproven: expected.is_none() || was_never_owed,
            count: run.refusal.as_ref().map_or(1, |refusal| refusal.count.into()),
            first_at: run.began_at.min(at),
            last_at: run.reset_at.filter(|_| went_on_at.is_some()).map_or(at, |reset_at| reset_at.max(at)),
            run: Some(run),
            earlier,
            ..Finding::new(cause, self.severity(cause, start, &damage), self.offset(cause, start), at)
        };
        self.record(found, went_on_at, run);
    }

    /// The order of precedence. `None` if the run starts where it should, or that cannot be told yet.
    fn cause(&mut self, start: Start<'a>) -> Option<Cause> {
        use Cause::*;
        let Start { run, expected, told, log_start, log_end, .. } = start;
        let (has_started, is_refused) = (start.went_on_at.is_some(), run.refusal.is_some());
        let has_no_offset = told.is_some_and(|told| told < 0);
        // An open finding explains where the coordinator sends a reader, and nothing that a reader does by itself.
        let is_explained = start.goes_by_coordinator() || self.is_pending(Kind::TopicRecreated);
        let open = self.open.as_ref().map(|(open, _)| open.cause).filter(|_| is_explained);
        if has_started {
            self.repeats = if told.is_some() && self.is_repeat(run) { self.repeats + 1 } else { 0 };
        }
        Some(match open {
            _ if run.origin == Origin::Unseen && !is_refused && expected.is_none() => return None,
            // A new topic id.
            Some(TopicIdChanged) if has_started || is_refused => TopicIdChanged,
            // A truncation.
            _ if run.epoch_end.as_ref().is_some_and(|cut| Some(cut.end) < expected) => self.cause_of_cut(start)?,
            // The same again, or an offset that is missing or older.
            Some(cause @ (Missing | Regressed)) if is_refused => cause,
            Some(cause @ (EpochEndedEarly | Missing | Regressed)) => has_started.then_some(cause)?,
            // Out of range.
            _ if is_refused || start.is_passed_over() => start.cause_of_refusal(),
            _ if !has_started => return None,
            // Reader after reader from one offset.
            _ if self.repeats >= REPEATS_OF_A_LOOP && run.records_end > run.from => {
                match self.books.reader.and_then(Run::ending) {
                    Some(Ending::PollTimeout(_)) => LeavingGroup,
                    Some(Ending::Expelled(_)) => ExpelledAgain,
                    _ => Crashing,
                }
            }
            // A tool or a wrong commit moved the offset, or the reader before left some uncommitted.
            Some(cause) if cause.kind() == Kind::UncommittedExit && told == Some(run.from) && expected >= told => cause,
            Some(cause) if !matches!(cause.kind(), Kind::UncommittedExit | Kind::ReplayLoop) => cause,
            // No offset.
            _ if has_no_offset && self.scope.key.reader.group().is_none() => return None,
            _ if has_no_offset && run.is_reset => match self.books.reader {
                Some(earlier) if earlier.is_voided || expected.is_none_or(|it| it == run.from) => return None,
                Some(_) => NeverCommitted,
                None if expected.is_some() || self.had_offsets_before(run) => NewPartition,
                None => NewGroup,
            },
            // The offset moved on while the group is known to have had no reader.
            _ if told == Some(run.from) => (expected? < run.from).then_some(SetAhead)?,
            // A reader that keeps its offsets elsewhere may leave an old commit behind, which says nothing about it.
            _ if told.is_some() && !start.has_sought() && (expected < log_start || expected > log_end) => return None,
            // It goes on from a checkpoint, within what the reader before it was sent.
            _ if told.is_some()
                && expected < Some(run.from)
                && self.books.reader.is_some_and(|it| run.from <= it.sent) =>
            {
                return None;
            }
            // A seek.
            _ if expected? < run.from => self.cause_of_jump(run),
            _ if expected? > run.from => JumpedBack,
            _ => return None,
        })
    }

    fn severity(&self, cause: Cause, Start { run, expected, .. }: Start, damage: &Damage) -> Severity {
        let has_missed = damage.deleted.or(damage.skipped).is_some();
        let is_stuck = run.stage == Stage::Waiting && self.scope.now.since(run.began_at) > STUCK_AFTER;
        match cause.kind() {
            // Only markers are gone, or what the group had passed before someone sent it back.
            Kind::OffsetOutOfRange if cause == Cause::BelowLogStart && !damage.is_loss() && !is_stuck => Severity::Info,
            Kind::OffsetOutOfRange => Severity::Critical,
            Kind::LogTruncated if cause == Cause::StaleEpoch => Severity::Warning,
            Kind::LogTruncated => Severity::Critical,
            Kind::TopicRecreated if damage.is_loss() || run.refusal.is_some() => Severity::Critical,
            Kind::OffsetLost if damage.is_loss() => Severity::Critical,
            Kind::ReplayLoop => Severity::Warning,
            Kind::PositionJump if cause == Cause::RestartedAhead && has_missed => Severity::Warning,
            Kind::CommitAhead
                if has_missed && self.open.as_ref().is_none_or(|(open, _)| open.cause != Cause::SetAhead) =>
            {
                Severity::Warning
            }
            Kind::StartedWithoutOffset if cause == Cause::DeletedByTool => Severity::Info,
            Kind::StartedWithoutOffset if has_missed && expected.is_some() => Severity::Warning,
            Kind::StartedWithoutOffset | Kind::PositionJump | Kind::UncommittedExit => self.scope.severity_of_habit(),
            // It is as severe as the open finding that it belongs to.
            _ => Severity::Info,
        }
    }

    fn start_of(&self, run: &'a Run, expected: Option<i64>) -> Start<'a> {
        let (log, went_on_at) = (self.scope.log, (run.stage >= Stage::Located).then_some(run.from));
        let (log_start, log_end) = match (went_on_at, &run.refusal) {
            (Some(_), _) => (Some(run.log.0), Some(run.log.1)),
            // A refusal has no bounds, so it takes those that were seen since. A log start never goes back.
            (None, Some(refusal)) => (
                log.start.filter(|start| start.at >= refusal.at || expected < Some(start.offset)).map(|it| it.offset),
                log.end.filter(|end| end.at >= refusal.at).map(|end| end.offset),
            ),
            (None, None) => (None, None),
        };
        Start { run, expected, told: run.told().map(|told| told.offset), went_on_at, log_start, log_end }
    }

    /// The offset that an incident names.
    fn offset(&self, cause: Cause, Start { run, expected, told, .. }: Start) -> Option<i64> {
        match (cause.kind(), &run.refusal) {
            (Kind::OffsetOutOfRange, Some(refusal)) => refusal.offset,
            (Kind::OffsetOutOfRange, None) => {
                self.books.stored_offset().min(expected).max(told.filter(|_| run.is_reset))
            }
            (Kind::LogTruncated, _) => expected,
            _ => Some(run.from),
        }
    }

    /// The end of an epoch proves a truncation only against records of that epoch or an earlier one.
    fn cause_of_cut(&self, Start { run, told, log_end, .. }: Start) -> Option<Cause> {
        let asked = run.epoch_end.as_ref()?.epoch;
        let is_stale = match self.books.reader.filter(|earlier| earlier.epoch >= 0 && Some(earlier.sent) >= told) {
            _ if told.is_none() => false,
            Some(earlier) => earlier.epoch > asked,
            // Some clients commit 0 for an epoch that they do not know.
            None => asked == 0 && log_end? >= told?,
        };
        Some(if is_stale { Cause::StaleEpoch } else { Cause::EpochEndedEarly })
    }
}

impl Start<'_> {
    /// It went where the coordinator's answer led, and not to an offset of its own.
    fn goes_by_coordinator(self) -> bool {
        let Run { from, is_reset, refusal, epoch_end, .. } = self.run;
        let is_reset = *is_reset && !self.has_sought();
        self.told.is_some_and(|told| told == *from || is_reset || refusal.is_some() || epoch_end.is_some())
    }

    /// It chose an end of the log by itself, as it began.
    fn has_sought(self) -> bool {
        let Run { started_by, origin, refusal, .. } = self.run;
        *started_by == StartedBy::Seek && !matches!(origin, Origin::Position(_)) && refusal.is_none()
    }

    /// Its offset was not in the log, and no broker had to say so: it checked for itself, or a tool had moved it.
    fn is_passed_over(self) -> bool {
        let Some(told) = self.told.filter(|told| *told >= 0 && self.went_on_at.is_some() && self.goes_by_coordinator())
        else {
            return false;
        };
        match self.run.is_reset && told != self.run.from {
            true => Some(told) < self.log_start || Some(told) > self.log_end,
            false => self.expected < self.log_start && self.expected < Some(told),
        }
    }

    fn cause_of_refusal(self) -> Cause {
        let own = if self.run.is_reset { self.told } else { self.expected };
        let Some(asked) = self.run.refusal.as_ref().map_or(own, |refusal| refusal.offset) else {
            return Cause::OutOfRange;
        };
        match (self.log_start, self.log_end) {
            (_, Some(end)) if asked > end => Cause::BeyondLogEnd,
            (Some(start), _) if asked.min(self.expected.unwrap_or(asked)) < start => Cause::BelowLogStart,
            (Some(_), Some(_)) => Cause::WithinLog,
            _ => Cause::OutOfRange,
        }
    }
}

/// `None` if it has been over since the reader went on.
fn life(cause: Cause, Start { run, went_on_at, .. }: Start) -> Option<Life> {
    let lasts = went_on_at.is_none() || cause.kind() == Kind::ReplayLoop;
    // A reader with no reset policy usually exits, and that must not clear the page.
    run.end.as_ref().map(|end| Life::MovedOn(end.at)).or(run.is_live().then_some(Life::Ongoing)).filter(|_| lasts)
}
