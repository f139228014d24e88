//! Readers that do not start where the coordinator says, such as Flink or one with its offsets in a database. Such a
//! reader should go on from where the one before it had got.

use super::Cause;
use super::walk::Walk;
use crate::engine::incident::Kind;
use crate::engine::ledger::{Ending, Origin, Run, Sight, Stage, StartedBy};

impl<'a> Walk<'a> {
    /// The run that this one takes over from, if that was seen to its end and none came between.
    pub(super) fn predecessor(&self, run: &Run) -> Option<&'a Run> {
        let (scope, earlier) = (self.scope, self.books.reader?);
        let has_started = run.stage >= Stage::Located && run.refusal.is_none() && run.epoch_end.is_none();
        let has_ended =
            earlier.is_complete() && earlier.sight == Sight::Whole && earlier.ending() != Some(&Ending::Continued);
        if run.started_by == StartedBy::Coordinator || !has_started || !has_ended || !scope.is_one_reader {
            return None;
        }
        // A tool or another reader has moved the stored offset, and the start may follow from that.
        let is_explained = self.is_moved_unseen
            || self.open.as_ref().is_some_and(|(open, landed)| {
                landed.is_none() && !matches!(open.cause.kind(), Kind::UncommittedExit | Kind::OffsetOutOfRange)
            });
        let is_next = match (earlier.member, run.member) {
            (0, 0) => {
                let mut others = scope.account.runs.iter().take_while(|other| other.id != run.id);
                // One sidecar of many knows that nobody read elsewhere only if the commit has stood still.
                let is_confirmed = earlier.commit.is_some() && self.last_report.is_some();
                others.all(|other| !other.is_reader() || !other.is_live())
                    && self.holder.is_some_and(Run::is_complete)
                    && (is_confirmed || !scope.settings.is_one_of_a_fleet)
            }
            (0, _) | (_, 0) => false,
            _ => self.follows_without_gap(run),
        };
        (is_next && !is_explained).then_some(earlier)
    }

    /// Closes the books on `earlier`, and says where `run` should have started if it did not start there.
    pub(super) fn restart(&mut self, run: &Run, earlier: &Run) -> Option<i64> {
        let does_commit = earlier.commit.is_some();
        // It goes on from a checkpoint, so it has had all before that, and none of the rest counts.
        let sent = self
            .beside(earlier)
            .take_while(|other| other.id != run.id)
            .map(|other| other.sent)
            .fold(earlier.sent, i64::max);
        if (earlier.committed().unwrap_or(earlier.from)..=sent).contains(&run.from) {
            self.books.consume(run.from);
            self.books.change_reader(true);
            if !does_commit && earlier.end.as_ref().is_some_and(|end| end.at <= run.began_at) {
                self.books.cut(run.from);
            }
            self.books.pass(run.from);
            return None;
        }
        self.books.change_reader(does_commit && run.from < sent);
        // It had gone back already, since it had not processed the rest.
        if earlier.sent == sent && earlier.position < sent && sent < run.from {
            let reached = earlier.position.max(earlier.committed().unwrap_or(0));
            self.books.cut(reached);
            return Some(reached);
        }
        Some(sent)
    }

    /// The runs that had not ended when `run` began. Spark's executors take turns on a partition, so the last to
    /// begin need not be the furthest.
    pub(super) fn beside(&self, run: &Run) -> impl Iterator<Item = &'a Run> + use<'a> {
        let began_at = run.began_at;
        let is_open = move |other: &&Run| other.end.as_ref().is_none_or(|end| end.at > began_at);
        self.scope.account.runs.iter().filter(|other| other.member == 0 && other.stage == Stage::Served).filter(is_open)
    }

    /// For a run that starts further on than it should, at an offset that the coordinator did not give it.
    pub(super) fn cause_of_jump(&self, run: &Run) -> Cause {
        let earlier = self.predecessor(run).filter(|_| !matches!(run.origin, Origin::Position(_)));
        // A member that commits has no offsets of its own to lose, so it means to seek.
        let keeps_offsets = earlier.is_some_and(|it| it.member == 0 || (it.commit.is_none() && !self.does_commit()));
        match run.started_by {
            StartedBy::OwnOffset if keeps_offsets && self.is_pending(Kind::OffsetOutOfRange) => Cause::BelowLogStart,
            StartedBy::OwnOffset if keeps_offsets => Cause::RestartedAhead,
            _ => Cause::JumpedForward,
        }
    }
}
