//! What it means when the coordinator has another offset than the books: it was lost, or set, or passed by the log
//! start. Each is only a risk until a reader starts.

use std::time::Duration;

use super::walk::Walk;
use super::{Cause, Finding, Life};
use crate::engine::damage::Range;
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Commit, Ending, Members, Origin, Report, Run, Sight, Source, Stage};
use crate::model::Time;

/// Offsets that fall this close together have one cause.
pub const AT_ONCE: Duration = Duration::from_secs(120);
/// Each member that joins or leaves between two heartbeats of another puts that one an epoch behind.
const MAX_EPOCHS_BEHIND: i32 = 4;

/// How the coordinator's word came.
#[derive(Clone, Copy)]
pub(super) struct Word<'a> {
    at: Time,
    run: Option<&'a Run>,
    report: Option<&'a Report>,
}

impl<'a> Word<'a> {
    pub fn of_run(run: &'a Run, at: Time) -> Self {
        Self { at, run: Some(run), report: None }
    }
}

impl<'a> Walk<'a> {
    /// The coordinator has `new`, by some word other than a reader's commit.
    pub(super) fn hear(&mut self, new: Option<Commit>, word: Word<'a>) {
        let (old, offset) = (self.books.stored_offset(), new.as_ref().map(|commit| commit.offset));
        let (at, origin) = (word.at, word.run.map(|run| run.origin));
        if offset == old {
            return self.hear_again(new, word);
        } else if at < self.books.stored_at {
            return;
        }
        let (is_tool, is_lost) = (origin == Some(Origin::Tool), self.is_regression(&new, word));
        let has_fallen = offset < old;
        let is_taken_back = !is_lost && (offset == self.books.end || (offset.is_some() && self.was_only_set()));
        if has_fallen && self.is_moved_unseen && !is_taken_back && !self.is_pending(Kind::OffsetLost) {
            self.accept_stored();
        }
        if let Some((_, Some(went_on_at))) = self.open {
            self.close_open();
            self.books.pass(went_on_at.max(self.books.end.unwrap_or(0)));
        } else {
            let in_log = old.filter(|old| !self.scope.log.starts_after(*old));
            self.lowest_stored = self.lowest_stored.into_iter().chain(in_log).min();
        }
        let undone = self.books.store(new, at);
        let Some(end) = self.books.end else {
            return offset.into_iter().for_each(|offset| self.books.pass(offset));
        };
        let has_risen = !has_fallen || (offset > Some(end) && !is_lost);
        // Only the last of several resets decides where the group starts.
        self.open.take_if(|(open, _)| {
            offset > Some(end) && (open.cause == Cause::SetBack || (open.cause == Cause::SetAhead && is_tool))
        });
        let was_lost =
            self.open.as_ref().and_then(|(open, _)| open.offset).filter(|_| self.is_pending(Kind::OffsetLost));
        let (cause, severity) = match offset {
            _ if self.is_pending(Kind::TopicRecreated) => return self.is_moved_unseen = offset.is_some(),
            // A member that the coordinator did not know has only now shown what it does have.
            Some(offset) if Some(offset) < was_lost.min(Some(end)) && !is_tool && self.was_only_turned_away() => {
                return self.open.iter_mut().for_each(|(open, _)| open.cause = Cause::Regressed);
            }
            // It has been put back.
            Some(offset)
                if offset == end
                    || Some(offset) == was_lost
                    || (!has_fallen && self.books.reader.is_some_and(|run| run.committed() == Some(offset))) =>
            {
                return (self.open, self.is_moved_unseen, self.lowest_stored) = (None, false, None);
            }
            _ if self.is_pending(Kind::OffsetLost) && (has_fallen || is_tool) => {
                return self.is_moved_unseen |= is_tool;
            }
            _ if origin == Some(Origin::FormerOwner) => (Cause::NotOwner, Severity::Warning),
            Some(offset) if offset > end && is_tool && self.books.reader.is_some() && self.open.is_none() => {
                (Cause::SetAhead, Severity::Info)
            }
            Some(_) if has_risen => {
                self.open.iter_mut().for_each(|(open, _)| open.life = Life::MovedOn(at));
                return self.is_moved_unseen = true;
            }
            None if is_tool => (Cause::DeletedByTool, Severity::Info),
            None => (Cause::Missing, self.severity_of_loss(word)),
            Some(_) if is_tool => (Cause::SetBack, Severity::Info),
            Some(offset) if self.books.reader.is_some_and(|run| run.sight == Sight::LacksAnything) => {
                return self.books.pass(offset);
            }
            Some(_) if is_lost => (Cause::Regressed, Severity::Critical),
            // The reader's own last commits may have gone unseen.
            Some(offset)
                if self.books.reader.is_some_and(|run| {
                    !run.is_complete() && (!run.is_live() || run.sidecar.is_some() || run.sight > Sight::LacksProgress)
                }) && self.last_report.is_none() =>
            {
                return self.books.pass(offset);
            }
            Some(_) => (Cause::SetBack, Severity::Info),
        };
        let is_loss = cause.kind() == Kind::OffsetLost;
        let mut found = Finding::new(cause, severity, if is_loss { old } else { offset }, at);
        // After the last commit that was seen, a reader that was cut off or a stranger may have committed more.
        found.is_unproven = is_loss
            && self.last_report.is_none()
            && self
                .holder
                .is_some_and(|run| !run.is_live() && (!run.is_complete() || run.ending() == Some(&Ending::Revoked)));
        (found.run, found.earlier, found.report, found.commit) = (word.run, self.holder, word.report, undone);
        self.is_moved_unseen = has_risen;
        self.close_open();
        self.open = Some((found, None));
    }

    fn was_only_turned_away(&self) -> bool {
        self.open.as_ref().and_then(|(open, _)| open.run?.ending()?.unknown_group()).is_some()
    }

    /// Nothing suggests that a reader ever got to the stored offset.
    fn was_only_set(&self) -> bool {
        self.books.stored.as_ref().is_some_and(|stored| stored.epoch < 0)
            && self.holder.is_some_and(Run::is_complete)
            && self.last_report.is_none_or(|report| report.members != Members::OnThisTopic)
    }

    /// The coordinator writes a reader's leaving after its last commit. If it has counted more generations since
    /// than the present members account for, it knows of the leaving, and so has not lost the commit.
    fn has_kept_count(&self, word: Word) -> bool {
        word.run.zip(self.holder).is_some_and(|(run, earlier)| {
            let (last, size) = (earlier.generations.1, i32::from(run.group_size));
            matches!(earlier.ending(), Some(Ending::Left(_)))
                && last.min(size) > 0
                && run.generations.0.saturating_sub(last) > size
        })
    }

    fn hear_again(&mut self, new: Option<Commit>, word: Word) {
        // Only a report has the rest of a commit that a reader was told.
        if word.report.is_some() && self.books.stored.as_ref().is_some_and(|own| own.is_undated) {
            self.books.stored = new;
        }
        // And only a reader shows that another broker has become the coordinator.
        let told =
            word.run.and_then(Run::told).filter(|it| it.has_epoch && it.coordinator != 0 && !self.has_kept_count(word));
        if let (Some(told), Some((open, None))) = (told, &mut self.open)
            && let Some(undone) = open.commit.as_ref().filter(|it| ![0, told.coordinator].contains(&it.coordinator))
            && open.cause == Cause::SetBack
            && open.run.is_none()
        {
            (open.cause, open.severity, open.offset) = (Cause::Regressed, Severity::Critical, Some(undone.offset));
        }
    }

    pub(super) fn post_report(&mut self, report: &'a Report) {
        let (before, is_read) = (
            self.books.stored_offset(),
            self.holder.is_some_and(|run| run.is_live() && (run.stage > Stage::Waiting || run.refusal.is_some())),
        );
        let is_outrun = report.at < self.books.stored_at;
        // A sidecar can tell a seek from a loss, and will have its say.
        if is_outrun || (is_read && self.scope.settings.is_hub && report.offset().is_some() && report.offset() < before)
        {
            return;
        }
        let is_polled = report.source == Source::Poll && !is_read && !self.scope.is_purged();
        let unseen =
            self.last_report.zip(before).filter(|_| report.is_after_deletion && is_polled && self.open.is_none());
        self.hear(report.commit.clone(), Word { at: report.at, run: None, report: Some(report) });
        self.last_report = Some(report);
        if let Some((earlier, offset)) = unseen.filter(|(_, offset)| *offset < report.log.0 - 1) {
            let was_behind = offset < earlier.log.1 && (earlier.is_repeated || earlier.members != Members::OnThisTopic);
            let severity = if was_behind { Severity::Warning } else { Severity::Info };
            let mut found = Finding::new(Cause::PassedUnseen, severity, Some(offset), report.at);
            (found.damage.at_risk, found.report) = (Range::new(offset, report.log.0), Some(report));
            self.close(found);
        }
        let Some(stored) =
            report.offset().filter(|_| !is_read && matches!(report.source, Source::Probe | Source::Poll))
        else {
            return;
        };
        let needed = self.books.end.filter(|_| !self.is_moved_unseen).unwrap_or(stored);
        let severity = |usual| if report.members == Members::OnOtherTopics { Severity::Info } else { usual };
        // A reader elsewhere may still be working through what it fetched in time. And one offset may be just a
        // transaction's marker, which only a fetch shows.
        let is_stuck = report.members == Members::None || report.is_repeated;
        let deleted = self
            .books
            .damage(needed, None, report.log.0, None)
            .deleted
            .filter(|it| is_stuck && (it.count() > 1 || self.books.reader.is_some()));
        let mut found = match (deleted, report.ends_at, &mut self.open) {
            (Some(_), _, Some((open, None)))
                if open.cause.kind() == Kind::OffsetOutOfRange && !self.is_moved_unseen =>
            {
                return (open.cause, open.damage.deleted) = (Cause::BelowLogStart, deleted);
            }
            (Some(_), _, Some((open, Some(_))))
                if open.cause.kind() != Kind::UncommittedExit && open.cause.kind() != Kind::ReplayLoop =>
            {
                return;
            }
            (Some(_), _, _) => {
                Finding::new(Cause::BelowLogStart, severity(Severity::Critical), Some(stored), report.at)
            }
            (None, Some(_), open)
                if open.as_ref().is_none_or(|(it, _)| it.cause == Cause::SetAhead)
                    && self.books.reader.is_none_or(|run| run.sent < stored) =>
            {
                Finding::new(Cause::CommitBeyondLog, severity(Severity::Warning), Some(stored), report.at)
            }
            _ => return,
        };
        match report.ends_at.filter(|_| deleted.is_none()) {
            // Nobody can have read up to an offset that the log does not have.
            Some(log_end) => {
                self.books.cut(log_end);
                self.is_moved_unseen = false;
            }
            None if self.is_moved_unseen => self.accept_stored(),
            None => {}
        }
        (found.damage.deleted, found.report, found.earlier) = (deleted, Some(report), self.holder);
        found.life = if deleted.is_some() { Life::Ongoing } else { found.life };
        self.close_open();
        self.open = Some((found, None));
    }

    /// A coordinator that has not changed or reloaded does not forget, so without that it was somebody's doing.
    fn is_regression(&self, new: &Option<Commit>, word: Word) -> bool {
        let (Some(new), Some(old)) = (new, &self.books.stored) else { return false };
        let told = word.run.and_then(Run::told);
        let has_moved = told.is_some_and(|told| {
            told.is_after_failover
                || ![0, told.coordinator].contains(&old.coordinator)
                    && told.coordinator != 0
                    && (told.has_epoch || self.last_report.is_none())
        });
        // Under KIP-848, which tells no size, members reach an epoch one by one. To be a little behind proves nothing.
        let has_forgotten = word.run.zip(self.holder).is_some_and(|(run, earlier)| {
            let may_trail_by = if run.group_size == 0 { MAX_EPOCHS_BEHIND } else { 0 };
            (2..earlier.generations.1.saturating_sub(may_trail_by)).contains(&run.generations.0)
        });
        // A lost offset goes back to one that the group once had.
        let was_stored = self
            .scope
            .account
            .runs
            .iter()
            .any(|run| run.began_at < word.at && run.told().is_some_and(|told| told.offset == new.offset));
        let is_tools = (old.epoch >= 0 && new.epoch < 0 && !was_stored) || self.has_kept_count(word);
        !is_tools && (has_moved || has_forgotten || word.report.is_some_and(|report| report.is_after_failover))
    }

    /// One group that vanishes may have been retired. Many at once, or one with members, have not.
    fn severity_of_loss(&self, word: Word) -> Severity {
        let is_one_of_many =
            self.scope.many_fell_at.is_some_and(|at| at.since(word.at).max(word.at.since(at)) < AT_ONCE);
        let (members, is_after_failover) =
            word.report.map(|report| (report.members, report.is_after_failover)).unwrap_or_default();
        match members {
            Members::OnOtherTopics => Severity::Info,
            Members::OnThisTopic => Severity::Critical,
            _ if word.run.is_some() || is_one_of_many || is_after_failover || self.holder.is_some_and(Run::is_live) => {
                Severity::Critical
            }
            _ => Severity::Warning,
        }
    }
}
