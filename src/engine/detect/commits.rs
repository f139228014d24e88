//! Posts a reader's commit and its end. A commit that does not fit what it was sent is a risk for the next reader.

use super::stored::Word;
use super::walk::{Walk, moved_on};
use super::{Cause, Finding, Life};
use crate::engine::damage::Range;
use crate::engine::incident::{Kind, Severity};
use crate::engine::ledger::{Ending, Origin, Run, Sight, Stage};

impl<'a> Walk<'a> {
    pub(super) fn post_commit(&mut self, run: &'a Run) {
        // A commit that a later one has replaced still shows what was read.
        if let Some(commit) = run.commit.as_ref().filter(|commit| commit.at < self.books.stored_at) {
            self.books.consume(commit.offset);
        }
        if let Some(commit) = run.commit.as_ref().filter(|commit| commit.at >= self.books.stored_at) {
            let (offset, is_seen) = (commit.offset, run.stage == Stage::Served && run.sight == Sight::Whole);
            if self.is_moved_unseen && run.origin == Origin::Unseen {
                self.accept_stored();
            }
            let wrong = match self.books.reached {
                reached if is_seen && offset > reached => Some((Cause::BeyondDelivered, run.sent)),
                _ if offset < run.highest_commit && run.sight < Sight::LacksAnything => {
                    Some((Cause::WentBack, run.highest_commit))
                }
                _ => None,
            };
            // After a truncation, a commit from before it may still be on its way.
            let is_cut = run.epoch_end.is_some() && offset > run.sent && run.sight == Sight::Whole;
            self.books.commit(wrong.map_or(if is_cut { run.sent } else { offset }, |(_, reached)| reached));
            (self.books.stored, self.books.stored_at) = (Some(commit.clone()), commit.at);
            (self.is_moved_unseen, self.may_have_strangers) = (false, false);
            let is_past = |(open, landed): &(Finding, Option<i64>)| match *landed {
                Some(landed) if open.cause.kind() == Kind::ReplayLoop => offset > landed,
                Some(landed) => {
                    (landed..=run.sent.max(landed)).contains(&offset)
                        || run.stage < Stage::Served
                        || (run.sight > Sight::Whole && offset > landed)
                        || wrong.is_some()
                }
                None => run.refusal.is_none() && run.epoch_end.is_none() && open.cause != Cause::TopicIdChanged,
            };
            match self.open.take_if(|open| is_past(open)) {
                Some((found, Some(_))) if found.cause.kind() == Kind::ReplayLoop => {
                    self.close(Finding { life: Life::MovedOn(commit.at), ..found })
                }
                Some((found, landed)) if landed.is_some() || found.damage.is_loss() && run.origin == Origin::Unseen => {
                    self.close(Finding { life: moved_on(&found, commit.at), ..found })
                }
                // The reader has committed again before any had to start, so nobody was hurt.
                _ => {}
            }
            self.repeats *= u64::from(offset <= run.from);
            if let Some((cause, _)) = wrong {
                let cause =
                    if cause == Cause::BeyondDelivered && self.scope.log.end.is_some_and(|end| end.offset < offset) {
                        Cause::CommitBeyondLog
                    } else {
                        cause
                    };
                let mut found = Finding::new(cause, Severity::Warning, Some(offset), commit.at);
                (found.run, found.life) =
                    (Some(run), run.end.as_ref().map_or(Life::Ongoing, |end| Life::MovedOn(end.at)));
                self.close_open();
                self.open = Some((found, None));
            }
        }
        if run.is_voided {
            self.books.store(None, run.acted_at());
        }
    }

    pub(super) fn post_end(&mut self, run: &'a Run) {
        let Some(end) = &run.end else { return };
        let cause = match &end.how {
            // Such a member fails for good, and never asks for its offsets.
            how if how.unknown_group().is_some() => {
                return self.hear(None, Word::of_run(run, end.at));
            }
            Ending::Expelled(_) => Cause::Expelled,
            // Clients fetch ahead of their application. One that commits, and then goes, has done all that it can.
            Ending::Left(_) | Ending::PollTimeout(_) if run.has_read_on && run.commit.is_some() => Cause::LeftGroup,
            Ending::Vanished if (run.has_read_on || run.member != 0) && run.commit.is_some() => {
                Cause::ConnectionsClosed
            }
            _ => return,
        };
        // One record short is a habit of its own.
        let stored = self
            .books
            .stored_offset()
            .filter(|stored| *stored >= run.from && *stored < run.records_end.saturating_sub(1));
        if stored.is_some()
            && self.open.is_none()
            && run.is_complete()
            && self.books.stored_at <= end.at.max(run.acted_at())
        {
            let mut found = Finding::new(cause, self.scope.severity_of_habit(), stored, end.at);
            (found.damage.at_risk, found.run) =
                (stored.and_then(|stored| Range::new(stored, run.records_end)), Some(run));
            self.open = Some((found, None));
        }
    }
}
