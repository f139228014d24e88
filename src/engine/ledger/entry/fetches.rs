//! What fetches and their answers do to a run: carry it on, or break it so that another begins.

use std::time::Duration;

use super::{Entry, Fetch};
use crate::conversation::Library;
use crate::engine::ledger::account::{Fetches, Retries};
use crate::engine::ledger::run::{EpochEnd, Origin, Refusal, Run, RunId, Sight, Stage, StartedBy, TopicTag};
use crate::wire::fetch::Records;

/// A session reports an idle partition every two seconds, which is no pause.
const PAUSE: Duration = Duration::from_secs(3);
/// Too short for a topic to be deleted, created and written to.
const BREATH: Duration = Duration::from_secs(1);
/// It may take the probe this long to find that a reader's topic is a new one.
const PROBE_ANSWERS_WITHIN: Duration = Duration::from_secs(15);
/// KafkaJS seeks by committing the target and asking for it, all within this.
const COMMIT_TO_SEEK: Duration = Duration::from_millis(650);

impl Entry<'_> {
    /// Gives the run that a fetch belongs to, when the one before belonged to `id`.
    pub fn fetch(&mut self, id: Option<RunId>, fetch: &Fetch) -> RunId {
        let (offset, mut index) = (fetch.offset, self.run_for(id, fetch));
        let run = &self.account.runs[index];
        let origin = self.break_in(run, fetch);
        // A member may go on fetching a partition that it has lost, and librdkafka may never stop.
        if self.who.member != 0 && !run.can_resume() {
            if !self.is_handing_over(run) || (run.stage == Stage::Served && origin.is_some()) {
                return run.id;
            }
        } else if let Some(origin) = origin {
            index = self.go_on(index, origin);
        }
        self.is_idle = fetch.continues && fetch.told.is_none() && self.is_caught_up(index, offset);
        let (log_start, log_end, topic) = (self.log.start, self.log.end, self.topic);
        let run = self.run(index);
        if run.can_resume() {
            run.end = None;
        }
        let has_gone_back = run.stage == Stage::Served && offset < run.position;
        let is_elsewhere = run.from != offset || (run.origin == Origin::Unseen && run.topic != topic);
        if run.stage == Stage::Waiting || (run.stage < Stage::Served && is_elsewhere) {
            if let Some((told, _)) = fetch.told.filter(|_| run.refusal.is_none() && run.origin == Origin::Unseen) {
                run.origin = Origin::Stored(told);
            }
            (run.from, run.sent, run.records_end, run.topic) = (offset, offset, offset, topic);
            // librdkafka may remember the log start, and then does not ask for it.
            run.is_reset = fetch.is_listed || log_start.is_some_and(|start| start.offset == offset);
            run.reset_at = run.is_reset.then_some(fetch.at);
            run.started_by = started_by(run, fetch);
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
        self.is_idle &= silence <= PAUSE;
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
        // Only a commit can show that an answer after the revocation still reached the application.
        let is_late = |run: &Run| self.is_handing_over(run) && run.told().is_some_and(|told| told.offset >= 0);
        let is_awaited = |run: &Run| run.position == offset && (run.can_resume() || is_late(run));
        let Some(index) = self.index_of(id).filter(|index| is_awaited(&self.account.runs[*index])) else {
            return;
        };
        self.is_idle = records.is_none() && self.is_caught_up(index, offset);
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
        self.account.trouble.iter_mut().for_each(|it| (it.chased, it.refused_by_follower) = (None, None));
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

    /// Before it started, the reader found that the epoch of its stored offset ends below that.
    pub fn start_after(&mut self, id: RunId, epoch_end: Option<Box<EpochEnd>>) {
        if let Some(index) = self.index_of(id).filter(|index| self.account.runs[*index].stage < Stage::Served) {
            let run = self.run(index);
            run.epoch_end = run.epoch_end.take().or(epoch_end);
            if run.epoch_end.is_some() && run.told().is_some() {
                run.started_by = StartedBy::Coordinator;
            }
        }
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
        let awaits_first_answer = run.origin == Origin::Unseen && matches!(run.stage, Stage::Asked | Stage::Located);
        if awaits_first_answer || has_lost_its_place && index > 0 && self.now.since(run.began_at) < PROBE_ANSWERS_WITHIN
        {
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

    /// Whether the run is asking for `offset` again, with nothing to read and nothing to commit.
    fn is_caught_up(&self, index: usize, offset: i64) -> bool {
        let (run, log) = (&self.account.runs[index], &self.log);
        (run.stage, run.sight, run.position, &run.end) == (Stage::Served, Sight::Whole, offset, &None)
            && self.account.fetches.as_ref().is_some_and(|it| it.offset == offset && it.backlog.is_none())
            && self.account.trouble.is_none()
            && (log.end.map(|end| end.offset), log.outdated_since, log.held_back_since) == (Some(offset), None, None)
    }

    /// Where a run must begin for this fetch, if it does not go on with `run`.
    fn break_in(&self, run: &Run, fetch: &Fetch) -> Option<Origin> {
        let (offset, position) = (fetch.offset, run.position);
        let told = fetch.told.map(|(told, _)| told);
        let afresh = told.map_or(Origin::Unseen, Origin::Stored);
        if run.stage < Stage::Served
            && run.sight == Sight::LacksAnything
            && told.is_none()
            && (!fetch.is_listed || run.refusal.is_none())
            && (run.origin != Origin::Unseen || run.refusal.is_some() || run.epoch_end.is_some())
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
        let has_rebalanced = run.generations.0 < run.generations.1;
        match told {
            _ if run.topic != self.topic && run.topic != 0 => {
                Some(if told.is_none() && run.sight == Sight::Whole { Origin::Position(position) } else { afresh })
            }
            Some(_) if run.end.is_some() => Some(afresh),
            // A rebalance has made it reset again, and drop what it had been sent since the last reset.
            Some(told) if told.offset < 0 && fetch.is_listed && run.from < offset && has_rebalanced => Some(afresh),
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
        let is_open = |run: &Run| run.can_resume() || run.is_just_revoked(self.now);
        let own = self.own_run().filter(|index| is_open(&self.account.runs[*index]) && self.who.member != 0);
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
}

/// For a run that starts with this fetch.
fn started_by(run: &Run, fetch: &Fetch) -> StartedBy {
    match run.origin {
        _ if run.refusal.is_some() || run.epoch_end.is_some() || run.was_voided => run.started_by,
        Origin::Unseen if fetch.is_unprompted && fetch.is_listed => StartedBy::Seek,
        Origin::Unseen if fetch.is_unprompted => StartedBy::OwnOffset,
        Origin::Stored(told) if told.offset == fetch.offset => StartedBy::Coordinator,
        Origin::Stored(_) if !run.is_reset => StartedBy::OwnOffset,
        // Other libraries check the stored offset against the log, and reset without being refused.
        Origin::Stored(told) if told.offset >= 0 && fetch.is_listed && run.library == Library::Java => StartedBy::Seek,
        _ => run.started_by,
    }
}
