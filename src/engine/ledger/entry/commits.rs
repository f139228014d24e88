//! What commits do to a run, whether they are stored or fail.

use std::time::Duration;

use super::Entry;
use crate::engine::ledger::account::Failure;
use crate::engine::ledger::run::{Commit, Ending, Origin, RunId, Sight, Stage};
use crate::model::ErrorCode;

/// Failed commits further apart than this have nothing to do with each other.
const FAILURES_APART: Duration = Duration::from_secs(600);

impl Entry<'_> {
    /// `id` is the committer's run. Without one, it is a tool. A negative offset takes the stored one away.
    pub fn commit(&mut self, id: Option<RunId>, commit: Commit) -> RunId {
        let (before, offset, now) = (self.account.stored().and_then(|(_, stored)| stored), commit.offset, self.now);
        let last_tool =
            self.account.runs.len().checked_sub(1).filter(|last| self.account.runs[*last].origin == Origin::Tool);
        let index = id.map_or(last_tool, |id| self.index_of(id)).unwrap_or_else(|| self.begin(Origin::Tool));
        let is_by_member = self.who.member != 0;
        if let Some(trouble) = &mut self.account.trouble {
            trouble.failure.take_if(|failure| failure.is_by_member || !is_by_member);
            trouble.refused_by_follower.take_if(|(_, refused)| offset > *refused);
            trouble.retries.take_if(|retries| offset > retries.offset);
        }
        if let Some(undone) = self.account.runs[index].commit.clone().filter(|it| offset < it.offset) {
            self.account.trouble().undone.get_or_insert(undone);
        }
        let committed_at = self.account.runs[index].commit.as_ref().map(|earlier| earlier.at);
        let (ends, has_start) = (self.log.start.map_or(0, |start| start.offset), self.log.start.is_some());
        let (ends, run) = ((ends, self.log.end.map_or(0, |end| end.offset)), self.run(index));
        (run.is_voided, run.was_voided) = (offset < 0, run.was_voided || offset < 0);
        if run.origin == Origin::Tool {
            (run.end, run.began_at) = (None, now);
        }
        let id = run.id;
        if offset < 0 {
            return id;
        }
        if run.stage == Stage::Asked && offset == run.from && (run.sight < Sight::LacksAnything || has_start) {
            (run.stage, run.log) = (Stage::Located, (ends.0.min(offset), ends.1));
        }
        // After a seek back, commits from before it may still be on their way.
        let is_stale = matches!(run.origin, Origin::Position(before) if (run.from..=before).contains(&offset));
        if offset <= run.sent && run.stage > Stage::Waiting {
            // It may have sought back unseen.
            run.highest_commit = if run.sight == Sight::LacksAnything {
                offset
            } else if is_stale {
                run.highest_commit
            } else {
                run.highest_commit.max(offset)
            };
            run.sight = if run.sight == Sight::LacksProgress { run.sight } else { Sight::Whole };
        }
        (run.commit, run.has_read_on, self.account.confirmed_at) = (Some(commit), false, now);
        let records_end = self.account.runs[index].records_end;
        if Some(offset) > before && self.account.runs[index].is_reader() {
            self.member.progressed_at = now;
        }
        let Some(fetches) = self.account.fetches.as_mut() else { return id };
        // A member may repeat its commit while it is stuck, or be silent while there is nothing to read.
        let waiting_since = fetches.backlog.filter(|_| Some(offset) > before).map(|(at, _)| at.max(fetches.moved_at));
        if let Some(since) = if is_by_member { waiting_since } else { committed_at } {
            fetches.rhythm.note(now.since(since));
        }
        if Some(offset) == before {
            return id;
        }
        fetches.has_caught_up |= offset == records_end;
        fetches.moved_at = now;
        // The times back to the commit before stay, to date a commit that goes back.
        fetches.timeline.forget_below(before.unwrap_or(0).min(offset).saturating_sub(1));
        if let Some((since, _)) = fetches.backlog.take_if(|(_, end)| offset >= *end) {
            self.member.worked_through = self.member.worked_through.max(since);
        }
        fetches.backlog = (offset < records_end).then(|| fetches.backlog.unwrap_or((now, records_end)));
        id
    }

    /// A member commits for a partition that it has given up.
    pub fn commit_as_former_owner(&mut self, commit: Commit) {
        let index = self.begin(Origin::FormerOwner);
        self.run(index).commit = Some(commit);
        self.end(index, Ending::Revoked);
    }

    /// `error` is `None` when no reply came.
    pub fn fail(&mut self, offset: i64, error: Option<ErrorCode>) {
        let (at, is_by_member, client_id) = (self.now, self.who.member != 0, self.who.client_id.clone());
        let is_acknowledgement = self.account.shares.is_some();
        let failure = &mut self.account.trouble().failure;
        let earlier = failure.take().filter(|it| it.is_by_member == is_by_member && at.since(it.at) < FAILURES_APART);
        let (since, count) = earlier.map_or((at, 1), |earlier| (earlier.since, earlier.count + 1));
        *failure = Some(Failure { since, at, count, offset, error, is_by_member, is_acknowledgement, client_id });
    }
}
