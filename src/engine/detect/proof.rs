//! What can be told of the readers around a run: whether all were watched, and what they had done.

use std::time::Duration;

use super::Scope;
use super::walk::Walk;
use crate::engine::ledger::{Ending, Members, Run, Sight};
use crate::model::Time;

/// A member asks for the offsets of all its partitions at once.
const TOLD_TOGETHER_WITHIN: Duration = Duration::from_secs(1);

impl Walk<'_> {
    /// Whether it is known that no other reader had the partition between the last run and this one.
    pub(super) fn follows_without_gap(&self, run: &Run) -> bool {
        let was_empty = self.last_report.is_some_and(|report| report.members == Members::None);
        let commits_epochs =
            |reader: &Run| reader.commit.as_ref().map_or(self.scope.group.runs.commits_epochs, |it| it.epoch >= 0);
        let is_set_by_tool = run.told().is_some_and(|told| !told.has_epoch) && self.holder.is_some_and(commits_epochs);
        let is_set_by_reader = run.told().is_some_and(|told| told.has_epoch && Some(told.offset) > self.books.end);
        match self.holder {
            // Only a reader's commit has an epoch. Generations may mislead, since a group that was lost counts from 1 again.
            _ if is_set_by_reader => false,
            Some(earlier) if earlier.ending() == Some(&Ending::Continued) && earlier.member == run.member => {
                earlier.sight < Sight::LacksCommit
            }
            // A group's first member has had none before it.
            earlier
                if run.generations.0 == 1
                    && earlier.is_none_or(|it| it.is_complete() && it.generations.1 > 0 && it.member != run.member) =>
            {
                true
            }
            // If no commit of a reader has ever shown, they may be going around the proxy.
            Some(earlier)
                if earlier.commit.is_none()
                    && earlier.records_end > earlier.from
                    && !is_set_by_tool
                    && self.commits_may_be_unseen(earlier, run) =>
            {
                false
            }
            Some(earlier) => {
                earlier.is_complete() && self.scope.group.hands_over(earlier, run, was_empty || is_set_by_tool)
            }
            None => false,
        }
    }

    fn commits_may_be_unseen(&self, earlier: &Run, run: &Run) -> bool {
        let has_committed = self.scope.account.runs.iter().any(|run| run.is_reader() && run.commit.is_some());
        !has_committed && run.told().is_some_and(|told| told.has_epoch && told.offset <= earlier.sent)
    }

    /// The reader before was sent records from the same offset on, and went without progress on any partition.
    pub(super) fn is_repeat(&self, run: &Run) -> bool {
        self.books.reader.is_some_and(|earlier| {
            let is_lost_from_sight = earlier.can_resume() && earlier.sidecar != run.sidecar;
            let has_gone = is_lost_from_sight || earlier.ending().map_or(!earlier.is_live(), Ending::is_departure);
            // An application that stores no offsets may mean to read everything each time that it is run.
            let could_resume = run.told().is_some_and(|told| told.offset == run.from)
                || matches!(earlier.ending(), Some(Ending::PollTimeout(_) | Ending::Expelled(_)));
            let has_work = earlier.records_end > run.from.saturating_add(earlier.commit.is_some().into());
            earlier.from == run.from
                && has_gone
                && could_resume
                && has_work
                && !earlier.has_progress
                && earlier.committed() <= Some(run.from)
        })
    }

    /// It was added while the group read the topic, or a tool gave the group its first offsets and left it out.
    pub(super) fn is_owed_from_start(&self, run: &Run) -> bool {
        let Scope { group, key, .. } = self.scope;
        let is_set_up = |other: &Run| other.generations.0 == 1 && run.began_at <= other.began_at + TOLD_TOGETHER_WITHIN;
        let is_left_out =
            || is_set_up(run) && group.was_told_beside(&key.partition, run.began_at + TOLD_TOGETHER_WITHIN, is_set_up);
        self.holder.is_none()
            && self.books.end.is_none()
            && key.reader.group().is_some()
            && (group.is_added(&key.partition) || is_left_out())
    }

    /// Whether the group had a commit on another partition of the topic before this run began.
    pub(super) fn had_offsets_before(&self, run: &Run) -> bool {
        self.scope.group.was_told_beside(&self.scope.key.partition, run.began_at + TOLD_TOGETHER_WITHIN, |_| true)
    }

    /// A reader that starts at an offset of its own and has not committed keeps its offsets elsewhere.
    pub(super) fn does_commit(&self) -> bool {
        let is_on_its_own = |run: &Run| {
            run.commit.is_none()
                && !run.is_reset
                && run.told().is_some_and(|told| told.offset != run.from)
                && run.epoch_end.is_none()
        };
        (self.scope.group.has_commits || self.books.stored_at > Time::default())
            && !self.books.reader.is_some_and(is_on_its_own)
    }
}
