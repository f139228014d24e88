//! The ways in which one account changes: runs begin, go on and end.

mod commits;
mod fetches;
mod shares;

use std::time::Duration;

use super::account::Account;
use super::group::Member;
use super::log::Log;
use super::run::{End, Ending, MemberId, Origin, Run, RunId, Sight, Stage, StartedBy, Told, TopicTag};
use crate::conversation::Library;
use crate::model::{Holder, Name, Time};

/// An account that is being written to, with what it needs from around it.
pub struct Entry<'a> {
    pub account: &'a mut Account,
    pub log: &'a mut Log,
    pub(super) member: &'a mut Member,
    pub(super) who: &'a Who,
    pub(super) topic: TopicTag,
    pub(super) next_run: &'a mut RunId,
    pub(super) now: Time,
    /// Nothing has changed but times on which no verdict rests.
    pub is_idle: bool,
}

/// Whom an entry is about.
#[derive(Clone, Default)]
pub struct Who {
    pub client_id: Option<Name>,
    pub library: Library,
    pub member: MemberId,
    pub broker: Option<Name>,
    pub holder: Option<Holder>,
}

pub struct Fetch {
    pub offset: i64,
    pub at: Time,
    /// It takes up where the connection's last answer ended.
    pub continues: bool,
    /// What the coordinator has just told the reader, and when.
    pub told: Option<(Told, Time)>,
    /// The reader has just asked the log for this offset.
    pub is_listed: bool,
    /// It is known to be the reader's first, and the reader is known not to have asked the coordinator.
    pub is_unprompted: bool,
}

impl Entry<'_> {
    /// The member holds the partition, in these `generations` if its assignment was seen.
    pub fn assign(&mut self, generations: Option<(i32, i32)>, group_size: u16) {
        let member = self.who.member;
        for index in 0..self.account.runs.len() {
            if Some(&self.account.runs[index])
                .is_some_and(|run| run.end.is_none() && ![0, member].contains(&run.member))
            {
                self.end(index, Ending::Revoked);
            }
        }
        // librdkafka may say that it owns a partition only after the coordinator has taken that away again.
        let goes_on = |run: &Run| run.can_resume() || (generations.is_none() && self.is_handing_over(run));
        let index = self.own_run().filter(|index| goes_on(&self.account.runs[*index]));
        let index = index.unwrap_or_else(|| self.begin(Origin::Unseen));
        self.member.departure = None;
        self.member.arrival = self.member.arrival.or(generations.map(|(first, _)| (first, self.now)));
        let run = self.run(index);
        run.end = None;
        if let Some((first, last)) = generations {
            // A run that was under way before its first assignment was seen may have begun in any generation.
            let is_new = run.generations == (0, 0) && run.stage == Stage::Waiting && run.commit.is_none();
            (run.generations, run.group_size) = ((if is_new { first } else { run.generations.0 }, last), group_size);
        }
    }

    /// No other member had the partition in this generation either.
    pub fn hold_through(&mut self, generation: i32) {
        if let Some(index) =
            self.own_run().filter(|index| self.account.runs[*index].generations.1 == generation.saturating_sub(1))
        {
            self.run(index).generations.1 = generation;
        }
    }

    /// Ends a run, or else the member's latest. A lost connection is a poorer reason than any other.
    pub fn release(&mut self, id: Option<RunId>, how: Ending) {
        let index = id.map_or_else(|| self.own_run(), |id| self.index_of(id));
        let is_news = |run: &Run| match run.ending() {
            Some(Ending::Vanished) => matches!(how, Ending::Left(_) | Ending::PollTimeout(_)),
            _ => run.can_resume(),
        };
        if let Some(index) = index.filter(|index| is_news(&self.account.runs[*index])) {
            self.end(index, how);
        }
    }

    /// A reader that has not fetched yet will start from what it is told, so the offset matters at once.
    pub fn tell(&mut self, told: Told) {
        self.account.trouble.iter_mut().for_each(|trouble| trouble.unstable = None);
        if let Some(index) = self.waiting_run().filter(|index| self.account.runs[*index].refusal.is_none()) {
            self.run(index).origin = Origin::Stored(told);
        }
    }

    pub fn lose_sight(&mut self, id: RunId, sight: Sight) {
        if let Some(index) = self.index_of(id) {
            let run = self.run(index);
            run.sight = run.sight.max(sight);
        }
    }

    /// The latest run of the member, or of the client if that is in no group.
    pub fn own_run_id(&self) -> Option<RunId> {
        self.own_run().map(|index| self.account.runs[index].id)
    }

    /// A run for a reader whose fetches do not show.
    pub fn begin_unseen(&mut self) -> RunId {
        let index = self.begin(Origin::Unseen);
        if self.who.member == 0 {
            self.end(index, Ending::CutOff);
        }
        self.account.runs[index].id
    }

    /// Takes on a run that was not known to be this reader's, and gives its new id.
    pub fn adopt(&mut self, mut run: Run) -> RunId {
        if let Some(index) = self.waiting_run() {
            let waiting = &self.account.runs[index];
            (run.generations, run.group_size) = (waiting.generations, waiting.group_size);
            // The two overlap, and it is this one that shows what the start cost.
            let waiting = self.run(index);
            waiting.origin = Origin::Unseen;
            run.commit = run.commit.or(waiting.commit.take());
            self.end(index, Ending::Continued);
        }
        // What the probe heard before the reader's first commit was there before it began.
        for report in self.account.reports.iter_mut().filter(|_| run.started_by == StartedBy::OwnOffset) {
            report.at = report.at.min(run.began_at);
        }
        *self.next_run += 1;
        self.account.runs.reserve_exact(1);
        self.account.runs.push(Run { id: *self.next_run, member: self.who.member, ..run });
        *self.next_run
    }

    /// When its member came and went, from a run that another process saw.
    pub fn note_member_of(&mut self, run: &Run) {
        let arrival = Some((run.generations.0, run.began_at)).filter(|(first, _)| *first > 0);
        self.member.arrival = self.member.arrival.into_iter().chain(arrival).min();
        if run.ending().is_some_and(Ending::is_departure) && run.generations.1 > 0 {
            self.member.departure = self.member.departure.max(Some((run.generations.1, run.group_size)));
        }
    }

    /// Takes a run that a sidecar has published.
    pub fn merge(&mut self, run: Run) {
        let known = self.account.run(run.id);
        let stood_at = known.and_then(Run::committed).or(run.told().map(|told| told.offset)).unwrap_or(run.from);
        self.member.has_new_runs |= known.is_none();
        self.note_member_of(&run);
        if run.is_reader() && run.committed() > Some(stood_at) {
            self.member.progressed_at = self.now.max(self.member.progressed_at + Duration::from_micros(1));
        }
        self.account.confirmed_at =
            self.account.confirmed_at.max(run.commit.as_ref().map_or(Time::default(), |it| it.at));
        self.account.active_at = self.now;
        self.account.merge(run);
    }

    /// The reader of one run goes on in another.
    fn go_on(&mut self, earlier: usize, origin: Origin) -> usize {
        let Run { generations, group_size, position, epoch, started_by, ref end, .. } = self.account.runs[earlier];
        let (end, is_member) = (end.clone().filter(|_| !self.account.runs[earlier].can_resume()), self.who.member != 0);
        if self.account.runs[earlier].end.is_none() || matches!(origin, Origin::Position(_)) {
            self.end(earlier, Ending::Continued);
        }
        let index = self.begin(origin);
        let run = self.run(index);
        (run.position, run.epoch) = (position, if matches!(origin, Origin::Position(_)) { epoch } else { -1 });
        if !matches!(origin, Origin::Stored(_)) {
            run.started_by = started_by;
        }
        if is_member && end.is_none() {
            (run.generations, run.group_size) = ((generations.1, generations.1), group_size);
        }
        // A member that has lost the partition may still be refused, and does not hold it for that.
        run.end = end.filter(|_| is_member);
        index
    }

    fn begin(&mut self, origin: Origin) -> usize {
        *self.next_run += 1;
        self.member.has_new_runs = true;
        let Who { client_id, library, member, .. } = self.who.clone();
        let (id, began_at, topic) = (*self.next_run, self.now, self.topic);
        let run = Run {
            id,
            began_at,
            topic,
            client_id,
            library,
            member,
            origin,
            epoch: -1,
            highest_commit: -1,
            ..Run::default()
        };
        self.account.fetches.iter_mut().for_each(|fetches| fetches.backlog = None);
        self.account.runs.reserve_exact(1);
        self.account.runs.push(run);
        self.account.runs.len() - 1
    }

    fn end(&mut self, index: usize, how: Ending) {
        let Run { generations, group_size, member, .. } = self.account.runs[index];
        if how.is_departure() && member == self.who.member && generations.1 > 0 {
            self.member.departure = Some((generations.1, group_size));
        }
        if let Some(trouble) = self.account.trouble.as_mut().filter(|_| how != Ending::Continued) {
            trouble.failure.take_if(|failure| failure.is_by_member && how != Ending::CutOff);
            (trouble.retries, trouble.unstable) = (None, None);
        }
        let (start, run) = (self.log.start.map_or(0, |start| start.offset), &mut self.account.runs[index]);
        // It went before its first answer, but the log itself had given it that offset.
        let is_reset = run.is_reset && (run.sight < Sight::LacksAnything || self.log.start.is_some());
        if run.stage == Stage::Asked && is_reset && !matches!(how, Ending::Continued | Ending::CutOff) {
            (run.stage, run.log) =
                (Stage::Located, (start.min(run.from), self.log.end.map_or(0, |end| end.offset).max(run.from)));
        }
        self.run(index).end = Some(Box::new(End { at: self.now, how }));
    }

    fn run(&mut self, index: usize) -> &mut Run {
        self.account.active_at = self.now;
        let run = &mut self.account.runs[index];
        run.version = run.version.saturating_add(1);
        run
    }

    /// It has just lost the partition, and no other run has begun here.
    fn is_handing_over(&self, run: &Run) -> bool {
        run.is_just_revoked(self.now) && self.account.runs.last().is_some_and(|last| last.id == run.id)
    }

    fn index_of(&self, id: RunId) -> Option<usize> {
        self.account.runs.iter().rposition(|run| run.id == id)
    }

    fn own_run(&self) -> Option<usize> {
        let Who { member, client_id, .. } = self.who;
        self.account
            .runs
            .iter()
            .rposition(|run| run.is_reader() && run.member == *member && (*member != 0 || run.client_id == *client_id))
    }

    fn waiting_run(&self) -> Option<usize> {
        self.own_run().filter(|index| {
            Some(&self.account.runs[*index]).is_some_and(|run| run.stage == Stage::Waiting && run.end.is_none())
        })
    }
}
