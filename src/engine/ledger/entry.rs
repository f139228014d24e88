//! The ways in which one account changes: runs begin, go on, commit and end.

use std::time::Duration;

use super::account::{Account, Failure, Fetches, Retries};
use super::group::Member;
use super::log::Log;
use super::run::{Commit, End, Ending, EpochEnd, MemberId, Origin, Refusal, Run, RunId, Sight, Stage, Told, TopicTag};
use crate::conversation::Library;
use crate::model::{ErrorCode, Name, Time};
use crate::wire::fetch::Records;

/// A session reports an idle partition every two seconds, which is no pause.
const PAUSE: Duration = Duration::from_secs(3);
/// Too short for a topic to be deleted, created and written to.
const BREATH: Duration = Duration::from_secs(1);
/// It may take the probe this long to find that a reader's topic is a new one.
const PROBE_ANSWERS_WITHIN: Duration = Duration::from_secs(15);
/// KafkaJS seeks by committing the target and asking for it, all within this.
const COMMIT_TO_SEEK: Duration = Duration::from_millis(650);
/// Failed commits further apart than this have nothing to do with each other.
const FAILURES_APART: Duration = Duration::from_secs(600);

/// An account that is being written to, with what it needs from around it.
pub struct Entry<'a> {
    pub account: &'a mut Account,
    pub log: &'a mut Log,
    pub(super) member: &'a mut Member,
    pub(super) who: &'a Who,
    pub(super) topic: TopicTag,
    pub(super) next_run: &'a mut RunId,
    pub(super) now: Time,
}

/// Whom an entry is about.
#[derive(Clone, Default)]
pub struct Who {
    pub client_id: Option<Name>,
    pub library: Library,
    pub member: MemberId,
    pub broker: Option<Name>,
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
        let index = self.own_run().filter(|index| self.account.runs[*index].can_resume());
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

    /// Gives the run that a fetch belongs to, when the one before belonged to `id`.
    pub fn fetch(&mut self, id: Option<RunId>, fetch: &Fetch) -> RunId {
        let (offset, mut index) = (fetch.offset, self.run_for(id, fetch));
        let run = &self.account.runs[index];
        if let Some(origin) = self.break_in(run, fetch) {
            index = self.go_on(index, origin);
        }
        let (log_start, log_end, topic) = (self.log.start, self.log.end, self.topic);
        let run = self.run(index);
        if run.can_resume() {
            run.end = None;
        }
        let has_gone_back = run.stage == Stage::Served && offset < run.position;
        if run.stage == Stage::Waiting || (run.stage < Stage::Served && run.from != offset) {
            if let Some((told, _)) = fetch.told.filter(|_| run.refusal.is_none() && run.origin == Origin::Unseen) {
                run.origin = Origin::Stored(told);
            }
            (run.from, run.sent, run.records_end, run.topic) = (offset, offset, offset, topic);
            // librdkafka may remember the log start, and then does not ask for it.
            run.is_reset = fetch.is_listed || log_start.is_some_and(|start| start.offset == offset);
            run.highest_commit = run.told().map(|told| told.offset).filter(|told| *told == offset).unwrap_or(-1);
            // An empty answer can take seconds to come, and is not needed if both ends have been listed.
            let since = run.refusal.as_ref().map_or(fetch.told.map_or(fetch.at, |(_, at)| at), |refusal| refusal.at);
            let ends = log_start.zip(log_end).filter(|(start, end)| start.at.min(end.at) >= since && fetch.is_listed);
            run.stage = if ends.is_some() { Stage::Located } else { Stage::Asked };
            run.log = ends.map_or((0, 0), |(start, end)| (start.offset.min(offset), end.offset));
        }
        (run.position, run.sent, run.topic) =
            (offset, run.sent.max(offset), if run.topic == 0 { topic } else { run.topic });
        let (id, is_starting) = (run.id, run.stage < Stage::Served);
        // How it was doing further on says nothing about its pace from here.
        self.account
            .trouble
            .iter_mut()
            .for_each(|it| _ = it.chased.take_if(|(_, needed)| is_starting && offset < *needed));

        let fetches = self.account.fetches.get_or_insert_with(|| Fetches { delivered: -1, ..Fetches::default() });
        let silence =
            if fetches.asked_at <= fetches.answered_at { fetch.at.since(fetches.answered_at) } else { Duration::ZERO };
        fetches.since = if silence > if has_gone_back { BREATH } else { PAUSE } { fetch.at } else { fetches.since };
        fetches.resumed_at = if silence > BREATH { -1 } else { fetches.resumed_at };
        self.account.runs[index].has_read_on |= std::mem::replace(&mut fetches.offset, offset) != offset;
        (fetches.asked_at, self.member.fetched_at) = (fetch.at, fetch.at);
        if has_gone_back {
            let (at, retries) = (fetch.at, &mut self.account.trouble().retries);
            let earlier = retries.filter(|retries| retries.offset == offset);
            *retries = Some(earlier.map_or(Retries { offset, since: at, at, count: 1 }, |it| Retries {
                at,
                count: it.count + 1,
                ..it
            }));
        }
        id
    }

    /// A fetch at `offset` was answered without error. `own_start` is that of the replica's log.
    pub fn serve(&mut self, id: RunId, offset: i64, records: Option<&Records>, own_start: Option<i64>) {
        let Some(index) = self.index_of(id).filter(|index| {
            Some(&self.account.runs[*index]).is_some_and(|run| run.position == offset && run.can_resume())
        }) else {
            return;
        };
        let (start, end, now) = (self.log.start.map(|start| start.offset).or(own_start), self.log.end, self.now);
        let run = self.run(index);
        if run.stage < Stage::Served {
            let end = if run.stage == Stage::Located { run.log.1 } else { end.map_or(offset, |end| end.offset) };
            // The log may have moved on while the answer was on its way.
            (run.stage, run.log) = (Stage::Served, (start.unwrap_or(0).min(offset), end));
        }
        if run.sight == Sight::LacksProgress {
            run.sight = Sight::Whole;
        }
        if let Some(records) = records {
            (run.position, run.sent) = (records.next_offset, run.sent.max(records.next_offset));
            run.records_end = run.records_end.max(records.data_end.unwrap_or(-1));
            run.epoch = records.last_epoch.unwrap_or(-1);
        }
        let waiting = Some(run.records_end).filter(|end| *end > run.committed().unwrap_or(run.from));
        let Some(fetches) = &mut self.account.fetches else { return };
        fetches.answered_at = now;
        if fetches.resumed_at < 0 {
            fetches.resumed_at = offset;
        }
        if let Some(records) = records {
            fetches.delivered = records.next_offset;
            fetches.timeline.extend(offset, &records.timeline);
            fetches.backlog = waiting.map(|end| fetches.backlog.unwrap_or((now, end)));
        }
    }

    /// A fetch failed, for another reason than its offset.
    pub fn interrupt(&mut self) {
        self.account.fetches.iter_mut().for_each(|it| (it.answered_at, it.resumed_at) = (self.now, -1));
    }

    /// The offset is not in the log. With no `id`, the member found that out before it fetched.
    pub fn refuse(&mut self, id: Option<RunId>, offset: Option<i64>, is_by_broker: bool) -> Option<RunId> {
        self.interrupt();
        self.account.trouble.iter_mut().for_each(|trouble| trouble.chased = None);
        let (index, at) = (self.interrupted(id)?, self.now);
        let run = self.run(index);
        let (is_reset, refusal) =
            (run.is_reset, run.refusal.get_or_insert_with(|| Box::new(Refusal { offset, ..Refusal::default() })));
        // A reader that drops its prefetch is refused further back. One whose reset came too late is not.
        refusal.offset = refusal.offset.into_iter().chain(offset.filter(|_| !is_reset)).min();
        (refusal.at, refusal.is_by_broker) = (at, refusal.is_by_broker || is_by_broker);
        refusal.count = refusal.count.saturating_add(u32::from(is_by_broker)).max(1);
        Some(run.id)
    }

    /// The records of an epoch end below where a run stands, or with no `id` below what the member was told.
    pub fn cut(&mut self, id: Option<RunId>, epoch_end: EpochEnd) -> Option<RunId> {
        let index = self.interrupted(id)?;
        let run = self.run(index);
        (run.position, run.epoch_end) = (epoch_end.end, Some(Box::new(epoch_end)));
        Some(run.id)
    }

    /// `id` is the committer's run. Without one, it is a tool. A negative offset takes the stored one away.
    pub fn commit(&mut self, id: Option<RunId>, commit: Commit) -> RunId {
        let (before, offset, now) = (self.account.stored().and_then(|(_, stored)| stored), commit.offset, self.now);
        let last_tool =
            self.account.runs.len().checked_sub(1).filter(|last| self.account.runs[*last].origin == Origin::Tool);
        let index = id.map_or(last_tool, |id| self.index_of(id)).unwrap_or_else(|| self.begin(Origin::Tool));
        let is_by_member = self.who.member != 0;
        if let Some(trouble) = &mut self.account.trouble {
            trouble.failure.take_if(|failure| failure.is_by_member || !is_by_member);
            trouble.retries.take_if(|retries| offset > retries.offset);
        }
        if let Some(undone) = self.account.runs[index].commit.clone().filter(|it| offset < it.offset) {
            self.account.trouble().undone.get_or_insert(undone);
        }
        let ends = self.log.start.map_or(0, |start| start.offset);
        let (ends, run) = ((ends, self.log.end.map_or(0, |end| end.offset)), self.run(index));
        (run.is_voided, run.was_voided) = (offset < 0, run.was_voided || offset < 0);
        if run.origin == Origin::Tool {
            (run.end, run.began_at) = (None, now);
        }
        let id = run.id;
        if offset < 0 {
            return id;
        }
        if run.stage == Stage::Asked && offset == run.from {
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
        let Some(fetches) = self.account.fetches.as_mut().filter(|_| Some(offset) != before) else { return id };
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
        let failure = &mut self.account.trouble().failure;
        let earlier = failure.take().filter(|it| it.is_by_member == is_by_member && at.since(it.at) < FAILURES_APART);
        let (since, count) = earlier.map_or((at, 1), |earlier| (earlier.since, earlier.count + 1));
        *failure = Some(Failure { since, at, count, offset, error, is_by_member, client_id });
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

    /// Before it started, the reader found that the epoch of its stored offset ends below that.
    pub fn start_after(&mut self, id: RunId, epoch_end: Option<EpochEnd>) {
        if let Some(index) = self.index_of(id).filter(|index| self.account.runs[*index].stage < Stage::Served) {
            let run = self.run(index);
            run.epoch_end = run.epoch_end.take().or(epoch_end.map(Box::new));
        }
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
        *self.next_run += 1;
        self.account.runs.push(Run { id: *self.next_run, member: self.who.member, ..run });
        *self.next_run
    }

    /// Takes a run that a sidecar has published.
    pub fn merge(&mut self, run: Run) {
        let known = self.account.run(run.id);
        let stood_at = known.and_then(Run::committed).or(run.told().map(|told| told.offset)).unwrap_or(run.from);
        self.member.has_new_runs |= known.is_none();
        let arrival = Some((run.generations.0, run.began_at)).filter(|(first, _)| *first > 0);
        self.member.arrival = self.member.arrival.into_iter().chain(arrival).min();
        if run.is_reader() && run.committed() > Some(stood_at) {
            self.member.progressed_at = self.now.max(self.member.progressed_at + Duration::from_micros(1));
        }
        if run.ending().is_some_and(Ending::is_departure) && run.generations.1 > 0 {
            self.member.departure = self.member.departure.max(Some((run.generations.1, run.group_size)));
        }
        self.account.confirmed_at =
            self.account.confirmed_at.max(run.commit.as_ref().map_or(Time::default(), |it| it.at));
        self.account.active_at = self.now;
        self.account.merge(run);
    }

    /// The topic's id has shown, or has changed from the `earlier` one. A reader that sees no ids may have crossed
    /// into the new topic already, which it can do only at a break in its fetching.
    pub fn learn_topic(&mut self, earlier: TopicTag) {
        let topic = self.topic;
        if earlier == 0 {
            self.account.runs.iter_mut().filter(|run| run.topic == 0).for_each(|run| run.topic = topic);
            return self.account.reports.iter_mut().filter(|it| it.topic == 0).for_each(|it| it.topic = topic);
        }
        let Some(index) = self.account.runs.iter().rposition(|run| run.is_reader()).filter(|_| earlier != topic) else {
            return;
        };
        let (run, fetches) = (&self.account.runs[index], self.account.fetches.as_mut());
        let Some(fetches) = fetches.filter(|it| !it.names_topic_id && run.sidecar.is_none() && run.end.is_none())
        else {
            return;
        };
        let (resumed_at, is_fetching) = (
            fetches.resumed_at,
            fetches.asked_at > fetches.answered_at || self.now.since(fetches.answered_at) < BREATH,
        );
        let has_lost_its_place = run.refusal.is_some() || run.told().is_some_and(|told| told.offset < 0);
        if has_lost_its_place && index > 0 && self.now.since(run.began_at) < PROBE_ANSWERS_WITHIN {
            self.run(index).topic = topic;
        } else if is_fetching
            && run.stage == Stage::Served
            && (run.from.saturating_add(1)..run.sent).contains(&resumed_at)
        {
            let old = run.clone();
            let new = self.go_on(index, Origin::Position(resumed_at));
            let Run { id, began_at, origin, .. } = self.account.runs[new];
            let (from, log, refusal, epoch_end) = (resumed_at, (0, old.sent), None, None);
            // The streams know the run by its id.
            self.account.runs[new] = Run {
                topic,
                began_at,
                origin,
                from,
                log,
                refusal,
                epoch_end,
                is_reset: false,
                is_settled: false,
                ..old
            };
            let before = self.run(index);
            (before.id, before.position, before.sent, before.records_end) = (id, resumed_at, resumed_at, resumed_at);
            before.commit.take_if(|commit| commit.offset > resumed_at);
        }
    }

    /// Where a run must begin for this fetch, if it does not go on with `run`.
    fn break_in(&self, run: &Run, fetch: &Fetch) -> Option<Origin> {
        let (offset, position) = (fetch.offset, run.position);
        let told = fetch.told.map(|(told, _)| told);
        let afresh = told.map_or(Origin::Unseen, Origin::Stored);
        if run.stage < Stage::Served
            && run.sight == Sight::LacksAnything
            && told.is_none()
            && !fetch.is_listed
            && run.origin != Origin::Unseen
        {
            return Some(Origin::Unseen);
        } else if run.stage < Stage::Served {
            let is_retold = told.is_some_and(|told| run.origin != Origin::Unseen && run.told() != Some(told));
            return (!run.can_resume() || (is_retold && !run.is_voided) || (run.end.is_some() && told.is_some()))
                .then_some(afresh);
        }
        // It drops what it had prefetched, or tries a record again.
        let floor = run.from.max(run.highest_commit);
        let is_retry = (floor..position).contains(&offset) && !(fetch.is_listed && run.commit.is_none());
        let has_just_committed =
            run.commit.as_ref().is_some_and(|it| it.offset == offset && fetch.at.since(it.at) < COMMIT_TO_SEEK);
        match told {
            _ if run.topic != self.topic && run.topic != 0 => {
                Some(told.map_or(Origin::Position(position), Origin::Stored))
            }
            Some(_) if run.end.is_some() => Some(afresh),
            _ if offset == position => None,
            Some(told) if is_retry && told.offset == offset && offset == floor => None,
            Some(_) if !has_just_committed => Some(afresh),
            _ if run.sight == Sight::LacksAnything => Some(Origin::Unseen),
            _ if fetch.continues || is_retry => None,
            _ if !run.can_resume() || (run.sight == Sight::LacksProgress && offset > position) => Some(Origin::Unseen),
            _ => Some(Origin::Position(position)),
        }
    }

    fn run_for(&mut self, id: Option<RunId>, fetch: &Fetch) -> usize {
        let known = id.and_then(|id| self.index_of(id));
        let own = self.own_run().filter(|index| self.account.runs[*index].can_resume() && self.who.member != 0);
        match (known, own.or(self.waiting_run())) {
            // Its member has been given the partition again since.
            (Some(known), Some(own)) if known < own && self.account.runs[known].end.is_some() => own,
            (Some(index), _) | (None, Some(index)) => index,
            (None, None) => self.begin(fetch.told.map_or(Origin::Unseen, |(told, _)| Origin::Stored(told))),
        }
    }

    /// The run that must now find a new place to start.
    fn interrupted(&mut self, id: Option<RunId>) -> Option<usize> {
        let mut index = id.map_or_else(|| self.waiting_run(), |id| self.index_of(id))?;
        if let Run { stage: Stage::Served, position, .. } = self.account.runs[index] {
            index = self.go_on(index, Origin::Position(position));
        }
        self.run(index).stage = Stage::Waiting;
        Some(index)
    }

    /// The reader of one run goes on in another.
    fn go_on(&mut self, earlier: usize, origin: Origin) -> usize {
        let Run { generations, group_size, position, epoch, ref end, .. } = self.account.runs[earlier];
        let (end, is_member) = (end.clone().filter(|_| !self.account.runs[earlier].can_resume()), self.who.member != 0);
        if self.account.runs[earlier].end.is_none() || matches!(origin, Origin::Position(_)) {
            self.end(earlier, Ending::Continued);
        }
        let index = self.begin(origin);
        let run = self.run(index);
        (run.position, run.epoch) = (position, if matches!(origin, Origin::Position(_)) { epoch } else { -1 });
        if is_member && end.is_none() {
            (run.generations, run.group_size) = ((generations.1, generations.1), group_size);
        }
        // A member that has lost the partition may fetch a little longer, and does not hold it for that.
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
        if run.stage == Stage::Asked && run.is_reset && !matches!(how, Ending::Continued | Ending::CutOff) {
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
