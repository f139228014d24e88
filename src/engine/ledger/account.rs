//! All the facts about one reader on one partition.

use std::hash::{BuildHasher, Hash, Hasher};

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::ranges::{Ranges, Span, Status};
use super::rhythm::Rhythm;
use super::run::{Commit, End, Ending, Origin, Run, RunId, Stage, StartedBy, TopicTag};
use super::shares::Shares;
use crate::model::{ErrorCode, Name, Time, Timeline, bytes_of, name_bytes};

/// With more runs and reports than this, the oldest are settled without waiting for late ones.
pub const MAX_FACTS: usize = 64;

#[derive(Default)]
pub struct Account {
    /// What the facts that are gone came to.
    pub settled: Ranges,
    /// Each oldest first.
    pub runs: Vec<Run>,
    pub reports: Vec<Report>,
    pub recalled: Option<Box<Recalled>>,
    pub fetches: Option<Fetches>,
    /// Only a share group has these, and it has no runs.
    pub shares: Option<Box<Shares>>,
    /// Who read it, as an earlier process knew.
    pub client_id: Option<Name>,
    pub trouble: Option<Box<Trouble>>,
    /// When it last had a reader, or its commit moved.
    pub active_at: Time,
    /// When the coordinator last showed the commit.
    pub confirmed_at: Time,
    /// When it last passed a [milestone](Run::milestones).
    pub changed_at: Time,
    /// When a change last had it judged and published.
    pub(super) shown_at: Time,
}

/// The ranges that an earlier hub had come to by `at`. The journal brings back some of the facts behind them, which
/// must not be judged against their own outcome, so these are not settled.
pub struct Recalled {
    pub at: Time,
    pub topic: TopicTag,
    pub ranges: Ranges,
}

/// The coordinator's word on the group's offset, from the first time that it was heard.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub commit: Option<Commit>,
    pub at: Time,
    pub topic: TopicTag,
    pub source: Source,
    pub members: Members,
    /// The coordinator has failed or moved since the word before.
    pub is_after_failover: bool,
    /// The offset was known already, so it has stood still.
    pub is_repeated: bool,
    /// The log start has passed the offset of the report just before.
    pub is_after_deletion: bool,
    /// The ends of the log, as known before the offset was last confirmed. 0 if they were only seen afterwards.
    pub log: (i64, i64),
    /// An end of the log that was listed afterwards, and lies below the offset.
    pub ends_at: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    /// Someone else asked, such as a lag tool.
    #[default]
    Client,
    Probe,
    Poll,
    /// An earlier process, or facts that have been settled.
    Memory,
}

/// Who was in the group at a report.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Members {
    #[default]
    Unknown,
    None,
    OnThisTopic,
    OnOtherTopics,
}

/// How sure it is that some fetches are a group's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Attribution {
    /// The operator said so.
    Configured,
    Confirmed,
    /// There is no evidence, but the only member that lacks a reader.
    Probable,
    Ambiguous,
    #[default]
    Unknown,
}

/// The latest fetches, across runs.
#[derive(Default)]
pub struct Fetches {
    pub attribution: Attribution,
    pub read_committed: bool,
    pub names_topic_id: bool,
    /// A commit has once named the very end of the records.
    pub has_caught_up: bool,
    pub offset: i64,
    pub delivered: i64,
    pub asked_at: Time,
    pub answered_at: Time,
    /// Since when the reader has fetched without a long pause, and the offset at which it went on after the last
    /// pause or error. The offset is -1 until it has been served again.
    pub since: Time,
    pub resumed_at: i64,
    /// Since when records up to this offset have waited for a commit.
    pub backlog: Option<(Time, i64)>,
    /// When the commit last moved.
    pub moved_at: Time,
    pub rhythm: Rhythm,
    pub timeline: Timeline,
}

/// What a healthy account lacks.
#[derive(Default)]
pub struct Trouble {
    pub failure: Option<Failure>,
    pub retries: Option<Retries>,
    /// Since when the coordinator has withheld the offset, and for which transaction, if that was seen.
    pub unstable: Option<(Time, Option<Name>)>,
    /// When the log start began to close in, and how far the reader was then.
    pub chased: Option<(Time, i64)>,
    /// When a follower refused this offset, and the reader had to ask the leader.
    pub refused_by_follower: Option<(Time, i64)>,
    /// A commit that went back before history had the one before it.
    pub undone: Option<Commit>,
    /// The groups between which an ambiguous reader cannot be told apart.
    pub candidates: Vec<Name>,
}

/// Commits that have failed without a break.
#[derive(Clone)]
pub struct Failure {
    pub since: Time,
    pub at: Time,
    pub count: u64,
    pub offset: i64,
    /// `None` when no reply came.
    pub error: Option<ErrorCode>,
    pub is_by_member: bool,
    /// A share group's, which goes to the partition's leader.
    pub is_acknowledgement: bool,
    pub client_id: Option<Name>,
}

impl Failure {
    /// A broker that has ceased to lead forgets its share partitions, and then even says that it knows no such topic.
    pub fn is_session_lost(&self) -> bool {
        let error = self.error.and_then(ErrorCode::error).filter(|_| self.is_acknowledgement);
        error.is_some_and(|error| error.is_retriable() || error == ResponseError::FencedStateEpoch)
    }
}

/// A reader keeps going back to one offset.
#[derive(Clone, Copy)]
pub struct Retries {
    pub offset: i64,
    pub since: Time,
    pub at: Time,
    pub count: u64,
}

pub enum Fact<'a> {
    Run(&'a Run),
    Report(&'a Report),
    Recalled(&'a Recalled),
}

impl Report {
    pub fn offset(&self) -> Option<i64> {
        self.commit.as_ref().map(|commit| commit.offset)
    }
}

impl Account {
    /// In the order in which they began.
    pub fn facts(&self) -> impl Iterator<Item = Fact<'_>> {
        let (mut runs, mut reports) = (self.runs.iter().peekable(), self.reports.iter().peekable());
        let mut recalled = self.recalled.as_deref();
        std::iter::from_fn(move || {
            let is_next = |it: &mut &Recalled| {
                runs.peek().is_none_or(|run| it.at < run.began_at) && reports.peek().is_none_or(|next| it.at < next.at)
            };
            if let Some(recalled) = recalled.take_if(is_next) {
                return Some(Fact::Recalled(recalled));
            }
            let report = reports.next_if(|report| runs.peek().is_none_or(|run| report.at <= run.began_at));
            report.map(Fact::Report).or_else(|| runs.next().map(Fact::Run))
        })
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.id == id)
    }

    /// The run that is reading now, or else the one that read last.
    pub fn reader(&self) -> Option<&Run> {
        self.runs.iter().filter(|run| run.is_reader()).max_by_key(|run| run.is_live())
    }

    /// How the last reader that has fetched came by its offset.
    pub fn started_by(&self) -> StartedBy {
        let has_fetched = |run: &&Run| run.is_reader() && (run.stage > Stage::Waiting || run.refusal.is_some());
        self.runs.iter().rfind(has_fetched).map(|run| run.started_by).unwrap_or_default()
    }

    /// The offset that the coordinator was last known to have, and since when.
    pub fn stored(&self) -> Option<(Time, Option<i64>)> {
        let of_runs = self.runs.iter().filter_map(|run| match (run.committed(), run.told()) {
            _ if run.is_voided => Some((run.acted_at(), None)),
            (Some(offset), _) => Some((run.acted_at(), Some(offset))),
            (None, told) => told.map(|told| (run.began_at, (told.offset >= 0).then_some(told.offset))),
        });
        of_runs.chain(self.reports.iter().map(|report| (report.at, report.offset()))).max_by_key(|(at, _)| *at)
    }

    /// Anybody can name a partition, but only a real reader is served, or assigned it.
    pub fn has_been_read(&self) -> bool {
        self.runs.iter().any(|run| run.is_reader() && (run.stage == Stage::Served || run.member != 0))
            || self.shares.is_some()
            || self.settled.with_status(Status::Consumed).next().is_some()
    }

    /// A group that only a lag tool has asked about is neither probed nor judged.
    pub fn is_watched(&self) -> bool {
        !self.runs.is_empty()
            || self.shares.is_some()
            || self.reports.iter().any(|report| report.source != Source::Client)
    }

    /// Takes a run away that may be another reader's. Its member still holds the partition.
    pub fn disown(&mut self, id: RunId) -> Option<Run> {
        let run = self.runs.iter_mut().rfind(|run| run.id == id)?;
        let Run { version, began_at, topic, library, member, generations, group_size, .. } = *run;
        let (client_id, version) = (run.client_id.clone(), version.saturating_add(1));
        let held =
            Run { id, version, began_at, topic, client_id, library, member, generations, group_size, ..Run::default() };
        Some(Run { generations: (0, 0), ..std::mem::replace(run, held) })
    }

    pub fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    /// Adds a run, or brings it up to date. Neither the order of the calls nor a repeat makes a difference.
    pub fn merge(&mut self, mut run: Run) {
        let first = self.runs.first().filter(|first| first.is_settled && first.id != run.id);
        if first.is_some_and(|first| run.began_at < first.began_at) && self.run(run.id).is_none() {
            // It is too late to be judged, and can only fill a gap.
            return self.settled.mark(run.from, run.committed().unwrap_or(0).min(run.sent), Status::Consumed);
        }
        match self.runs.iter_mut().find(|known| known.id == run.id) {
            Some(known) if known.version > run.version => {}
            Some(known) => {
                // Each copy's times have come a little differently.
                (run.began_at, run.is_settled) = (known.began_at, known.is_settled);
                run.commit.iter_mut().for_each(|new| match &known.commit {
                    Some(old) if old.offset == new.offset && new.at.since(old.at).as_secs() == 0 => new.at = old.at,
                    old => new.at = new.at.max(old.as_ref().map_or(known.began_at, |old| old.at)),
                });
                run.has_progress |= known.has_progress;
                run.log = if known.stage == Stage::Served { known.log } else { run.log };
                *known = run;
            }
            None => {
                self.runs.reserve_exact(1);
                self.runs.push(run);
            }
        }
        for next in 1..self.runs.len() {
            let place = self.runs[..next].iter().rposition(|earlier| !self.runs[next].precedes(earlier));
            self.runs[place.map_or(0, |place| place + 1)..=next].rotate_right(1);
        }
        // A partition has one member at a time, whether or not the pod of the one before has said goodbye.
        let mut next = None;
        for run in self.runs.iter_mut().rev().filter(|run| run.member != 0 && run.is_reader()) {
            let Some((at, told)) = next.replace((run.began_at, run.told().map(|told| told.offset))) else { continue };
            // The next was told of this commit, so it came earlier, however late the word of it is.
            run.commit.iter_mut().filter(|it| Some(it.offset) == told).for_each(|it| it.at = it.at.min(at));
            let end = End { at: at.max(run.acted_at()), how: Ending::CutOff };
            run.end.get_or_insert_with(|| Box::new(end));
        }
    }

    /// Keeps only what a verdict can rest on: a rise that the next one carries on says nothing, and neither does a
    /// report from before the last commit of the run that it fell into.
    pub fn report(&mut self, mut new: Report) {
        let runs = &self.runs;
        self.reports.retain(|report| !runs.iter().any(|run| run.has_overtaken(report.at)));
        let last_run = runs.iter().map(Run::acted_at).max();
        let is_latest = |report: &Report| report.at <= new.at && Some(report.at) > last_run;
        let earlier = self.reports.last().filter(|last| is_latest(last)).and_then(Report::offset);
        new.is_after_deletion = earlier.is_some_and(|offset| offset < new.log.0 && Some(offset) < new.offset());
        match &mut self.reports[..] {
            [.., last] if is_latest(last) && (last.offset(), last.topic) == (new.offset(), new.topic) => {
                let latest = |known: i64, new: i64| if new == 0 { known } else { new };
                (last.log, last.is_repeated) = ((latest(last.log.0, new.log.0), latest(last.log.1, new.log.1)), true);
                if new.source != Source::Client {
                    (last.source, last.members) = (new.source, new.members);
                }
            }
            [.., before, last]
                if is_latest(last)
                    && before.commit.is_some()
                    && [before.offset(), last.offset(), new.offset()].is_sorted()
                    && (last.ends_at, last.topic) == (None, new.topic)
                    && !(last.is_after_deletion || new.is_after_deletion) =>
            {
                *last = new;
            }
            _ => {
                self.reports.reserve_exact(1);
                self.reports.insert(self.reports.partition_point(|report| report.at <= new.at), new);
            }
        }
    }

    /// ListOffsets gave the log's `end`. Unlike a fetch, it never gives the low watermark of a new leader.
    pub fn note_log_end(&mut self, end: i64, at: Time) {
        let Some(stored) = self.stored().filter(|(since, stored)| *since <= at && *stored > Some(end)).map(|it| it.1)
        else {
            return;
        };
        let tool = self.runs.last().filter(|run| run.origin == Origin::Tool && run.committed() == stored);
        // A reader that was served since has shown that the log did reach that far.
        let served_at = self.runs.iter().filter(|run| run.stage == Stage::Served).map(|run| run.began_at).max();
        if let Some(last) = self.reports.last_mut().filter(|last| last.offset() == stored && Some(last.at) > served_at)
        {
            last.ends_at.get_or_insert(end);
        } else if let Some(Run { commit, topic, .. }) = tool.cloned() {
            self.report(Report { commit, at, topic, source: Source::Probe, ends_at: Some(end), ..Report::default() });
        }
    }

    /// Replaces all but the latest facts by the `ranges` and the `commit` that they add up to.
    pub fn settle(&mut self, ranges: Ranges, commit: Option<Commit>, topic: TopicTag) {
        let reader = self.reader().map(|run| run.id);
        let last = self.runs.last().map(|run| run.id);
        let may_go_on = |run: &Run| run.is_reader() || (run.origin == Origin::Tool && Some(run.id) == last);
        self.runs.retain(|run| Some(run.id) == reader || (run.is_live() && may_go_on(run)));
        self.runs.drain(..self.runs.len().saturating_sub(MAX_FACTS / 8));
        self.runs.iter_mut().for_each(|run| run.is_settled = true);
        self.runs.shrink_to_fit();
        (self.settled, self.recalled) = (ranges, None);
        self.take_back_uncommitted();
        let last = self.reports.pop().filter(|last| Some(last.at) > self.runs.iter().map(Run::acted_at).max());
        self.reports = Vec::new();
        let offset = commit.as_ref().map(|commit| commit.offset);
        if let Some(commit) = commit.filter(|_| self.stored().map(|(_, stored)| stored) != Some(offset)) {
            self.reports.push(Report {
                at: commit.at,
                commit: Some(commit),
                topic,
                source: Source::Memory,
                ..Report::default()
            });
        }
        last.into_iter().for_each(|last| self.report(last));
        self.reports.shrink_to_fit();
    }

    /// What a reader was sent counts as consumed only for as long as it is not seen to commit.
    pub fn take_back_uncommitted(&mut self) {
        if let Some(from) = self.reader().and_then(|run| run.uncommitted_in(&self.settled)) {
            self.settled.cut(from);
        }
    }

    /// While it is open, and with the outputs' copies.
    pub(super) fn bytes(&self) -> usize {
        fn boxed<T>(value: &Option<Box<T>>) -> usize {
            value.as_ref().map_or(0, |_| size_of::<T>() + 16)
        }
        let of_run = |run: &Run| boxed(&run.end) + boxed(&run.refusal) + name_bytes(&run.client_id);
        let runs = bytes_of(&self.runs) + self.runs.iter().map(of_run).sum::<usize>();
        let shares =
            self.shares.iter().map(|it| 2 * bytes_of(&it.accepted) + bytes_of(&it.misses) + bytes_of(&it.jumps));
        let timeline = self.fetches.iter().map(|fetches| fetches.timeline.bytes());
        let lists = bytes_of(&self.reports) + size_of_val(self.settled.iter().as_slice()) + self.metadata_bytes();
        let boxes = boxed(&self.recalled) + boxed(&self.shares) + boxed(&self.trouble);
        size_of::<Self>() + runs + lists + boxes + shares.chain(timeline).sum::<usize>() + self.copied_bytes()
    }

    /// What the outputs' copies of it take beyond the usual.
    pub(super) fn copied_bytes(&self) -> usize {
        2 * self.metadata_bytes() + self.settled.iter().len().saturating_sub(1) * size_of::<Span>()
    }

    fn metadata_bytes(&self) -> usize {
        let commits = self.runs.iter().map(|run| &run.commit).chain(self.reports.iter().map(|report| &report.commit));
        name_bytes(commits.flatten().flat_map(|commit| &commit.metadata))
    }

    pub(super) fn milestones(&self) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        self.runs.iter().for_each(|run| run.milestones().hash(&mut hasher));
        let failures = self.trouble.as_ref().and_then(|trouble| trouble.failure.as_ref()).map(|it| it.count);
        (failures, self.shares.as_ref().map(|shares| shares.misses.len())).hash(&mut hasher);
        hasher.finish()
    }
}

impl Trouble {
    pub fn is_empty(&self) -> bool {
        let Self { failure, retries, unstable, chased, refused_by_follower, undone, candidates } = self;
        matches!(
            (failure, retries, unstable, chased, refused_by_follower, undone),
            (None, None, None, None, None, None)
        ) && candidates.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_without_the_ends_of_the_log_takes_no_deletion_back() {
        let mut account = Account::default();
        for log in [(68, 110), (0, 0)] {
            account.report(Report { commit: Some(Commit::default()), log, ..Report::default() });
        }
        assert_eq!(Vec::from_iter(account.reports.iter().map(|report| report.log)), [(68, 110)]);
    }
}
