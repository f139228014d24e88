//! The facts that do not come from traffic: the probe's and polling's answers, the journal and the state folder.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Cluster, Context};
use crate::conversation::{Listed, ListedAs};
use crate::engine::detect::AT_ONCE;
use crate::engine::inquiry::{Answers, Assigned};
use crate::engine::ledger::{
    Attribution, Commit, End, Ending, Entry, Fetches, Key, Log, Members, Partition, Reader, Recalled, Report, Run,
    Sidecar, Sight, Slot, Source, Stage, Status, Who,
};
use crate::engine::position::{Advance, Position};
use crate::model::{Committed, Holder, Name, Row, Time, Topic, TopicRef};

/// So many groups do not lose their offsets together by anybody's wish.
const MANY_GROUPS: usize = 3;

/// The accounts that a poll has asked about. Each group's poll brings the ends of its logs anew, so they need not be
/// compared with every other group's commit as well. On a partition that is not here, they concern all readers.
type Asked = HashMap<Partition, Vec<Key>>;

impl Cluster {
    pub fn polled(&mut self, ends: Answers, commits: Answers, context: &mut Context) {
        // A group that is new has no log yet to note the ends in.
        self.learn_topics(&ends.topics, ends.requested_at.min(context.now), context);
        let stored = commits.commits.iter().flat_map(|(name, rows)| rows.iter().map(move |row| (name, row)));
        let shared = commits.shares.iter().flat_map(|it| it.offsets.iter().map(|row| (&it.group, row)));
        let stored = stored.map(|(name, row)| (name, row.with(row.data.is_some())));
        let mut asked = Asked::new();
        for (name, row) in stored.chain(shared.map(|(name, row)| (name, row.with(row.data.is_some())))) {
            let Some(key) = self.ledger.partition(&row).map(|partition| Key::of(name, &partition)) else { continue };
            if row.data {
                self.ledger.enter(&key, &Who::default(), context.now, |_| ());
            }
            asked.entry(key.partition.clone()).or_default().push(key);
        }
        [ends, commits].into_iter().for_each(|answers| self.answered(answers, Source::Poll, &asked, context));
    }

    pub fn probed(&mut self, answers: Answers, context: &mut Context) {
        self.answered(answers, Source::Probe, &Asked::new(), context);
    }

    /// The commits were asked for before the bounds.
    fn answered(&mut self, mut answers: Answers, source: Source, asked: &Asked, context: &mut Context) {
        let (at, now) = (answers.requested_at, context.now);
        // A client may have seen a topic created anew while these answers were on their way.
        if answers.topics.iter().any(|topic| self.ledger.topics.resolve(&TopicRef::Id(topic.id)).is_none()) {
            return;
        }
        self.learn_topics(&answers.topics, now, context);
        self.take_share_offsets(&mut answers, now);
        // Their offsets went with them. Only a reader that was watched can be hurt when one is created anew.
        for partition in Vec::from_iter(
            answers.deleted_topics.into_iter().flat_map(|name| self.ledger.partitions_of(&TopicRef::Name(name))),
        ) {
            let is_only_polled =
                |key: &Key| source == Source::Poll && self.ledger.account(key).is_some_and(|it| it.runs.is_empty());
            let keys = Vec::from_iter(self.ledger.keys_on(&partition).into_iter().filter(is_only_polled));
            keys.iter().for_each(|key| self.drop_account(key, context));
        }
        let who = Who {
            broker: (source == Source::Poll && !answers.path.is_empty()).then(|| answers.path.clone()),
            ..Who::default()
        };
        for (name, rows) in answers.commits {
            self.note_failover(&name);
            let epochs = &answers.coordinator_epochs;
            let epoch = epochs.get(offsets_partition(&name, epochs.len())).copied();
            if let Some(group) = self.ledger.group_mut(&Reader::Group(name.clone())).filter(|_| epoch.is_some()) {
                group.failover_at =
                    group.failover_at.max(group.coordinator_epoch.filter(|known| Some(*known) != epoch).map(|_| at));
            }
            let assigned = answers.members.get(&name);
            let mut has_moved = false;
            for row in rows {
                let Some(key) = self.ledger.partition(&row).map(|partition| Key::of(&name, &partition)) else {
                    continue;
                };
                let (commit, members) =
                    (row.data.map(|stored| Commit::of(stored, at)), members(assigned, &key.partition));
                // A group that is deleted has not come back to life.
                let (is_stored, report) =
                    (commit.is_some(), Report { commit, at, source, members, ..Report::default() });
                has_moved |= self.report(&key, report, &who, context) && is_stored;
            }
            if let Some(group) = self.ledger.group_mut(&Reader::Group(name)) {
                group.coordinator_epoch = epoch.or(group.coordinator_epoch);
                if has_moved
                    || assigned.is_some_and(|it| *it != Assigned::NoMembers)
                    || group.active_at == Time::default()
                {
                    group.active_at = at;
                }
            }
        }
        for rows in answers.bounds.chunk_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition)) {
            let Some(partition) = self.ledger.partition(&rows[0]) else { continue };
            let keys = asked.get(&partition).cloned().unwrap_or_else(|| self.ledger.keys_on(&partition));
            let change = |log: &mut Log| rows.iter().for_each(|row| log.listed(row.data, at));
            self.ledger.change_log_for(&keys, &partition, now, change);
            let listed = |what| rows.iter().find(|row| row.data.what == what).map(|row| row.data.offset);
            listed(ListedAs::HighWatermark).into_iter().for_each(|end| self.ledger.note_log_end(&keys, end, at));
            let Some(start) = listed(ListedAs::LogStart) else { continue };
            let is_concerned = |slot: &Slot| slot.is_shared() || slot.stored().is_some_and(|stored| stored < start);
            for key in self.ledger.keys_where(&keys, is_concerned) {
                let Some(account) = self.ledger.account_mut(&key) else { continue };
                account.shares.iter_mut().for_each(|shares| shares.note_log_start(start, at));
                // Only a commit that is still there afterwards proves that the log start has passed it.
                let (start, stored) = (Some(start), account.stored().and_then(|(_, stored)| stored));
                let is_passed = stored.is_some() && stored < start && !account.reader().is_some_and(Run::is_live);
                if is_passed
                    && !account.reports.last().is_some_and(|last| Some(last.log.0) == start && last.is_repeated)
                {
                    self.probing.doubts.insert(partition.clone().into());
                }
            }
        }
    }

    /// Completes a report from what the ledger knew, and files it. Returns whether a commit that was known has moved.
    fn report(&mut self, key: &Key, mut report: Report, who: &Who, context: &mut Context) -> bool {
        let (account, offset, at, now) = (self.ledger.account(key), report.offset(), report.at, context.now);
        let (known, confirmed_at) = account.map(|it| (it.stored(), it.confirmed_at)).unwrap_or_default();
        if account.is_none() || known.map_or(offset.is_none(), |(since, _)| at < since) {
            return false;
        }
        let (has_moved, is_first) = (known.is_some_and(|(_, known)| known != offset), confirmed_at == Time::default());
        if let Some(group) = key.reader.group().filter(|_| known.is_some_and(|(_, known)| offset < known)) {
            self.note_fall(group, now);
        }
        if let Some(offset) = offset.filter(|_| is_first && known.is_some()) {
            context.incidents.note_restored(key, offset, now);
        }
        // It moved since it was last confirmed, which dates it well enough if that was only a round ago.
        report.commit.iter_mut().for_each(|commit| commit.is_undated = !has_moved || is_first);
        report.topic = self.ledger.topics.current(&key.partition.of).tag();
        report.is_after_failover = self.ledger.group(&key.reader).is_some_and(|it| it.failover_at > Some(confirmed_at));
        report.is_repeated = known.is_some() && !has_moved;
        self.ledger.enter(key, who, now, |Entry { account, log, .. }| {
            report.log =
                [log.start, log.end].map(|seen| seen.filter(|it| it.at <= at).map_or(0, |it| it.offset)).into();
            account.confirmed_at = at;
            if has_moved || (report.source == Source::Poll && offset.is_some()) {
                account.active_at = now;
            }
            // What only bears out a reader that is at work says nothing.
            if has_moved || !account.reader().is_some_and(|run| run.is_live() && run.stage == Stage::Served) {
                account.report(report);
            }
        });
        has_moved
    }

    fn note_fall(&mut self, group: &Name, now: Time) {
        self.fallen.retain(|(at, other)| now.since(*at) < AT_ONCE && other != group);
        self.fallen.push_back((now, group.clone()));
        if self.fallen.len() < MANY_GROUPS {
            return;
        }
        self.many_fell_at = Some(now);
        while self.fallen.len() >= MANY_GROUPS
            && let Some((_, group)) = self.fallen.pop_front()
        {
            self.fallen.iter().map(|(_, other)| other).chain([&group]).for_each(|group| self.ledger.touch_group(group));
        }
    }

    /// A position as a sidecar published it, with its times on this process's clock.
    pub fn published(&mut self, sidecar: &Arc<Sidecar>, position: Position, at: Time, context: &mut Context) {
        let first_at = position.runs.iter().map(|run| run.began_at).max().unwrap_or(at);
        let Some(key) = self.key_of(&position, first_at, context).filter(|_| position.has_facts()) else { return };
        self.merge_shares(&key, &position, context.now);
        self.drop_stand_in(&key, sidecar, &position, context);
        let is_current = self.is_in_current_topic(&key, &position);
        for mut run in position.runs.iter().cloned() {
            (run.sidecar, run.client_id) = (Some(sidecar.clone()), position.client_id.clone());
            let holder = Some(Holder::at(sidecar.boot as u32, position.client_id.as_ref()));
            let who = Who { member: run.member, broker: position.broker.clone(), holder, ..Who::default() };
            self.ledger.enter(&key, &who, context.now, |entry| entry.merge(run));
        }
        self.ledger.note_partitions(&key, position.partition_count.unwrap_or(0));
        self.ledger.enter(&key, &Who::default(), context.now, |entry| {
            let bounds = [
                (ListedAs::HighWatermark, position.high_watermark),
                (ListedAs::LastStable, position.last_stable_offset),
                (ListedAs::LogStart, position.log_start_offset),
            ];
            for (what, offset) in bounds.into_iter().filter(|_| is_current) {
                offset.into_iter().for_each(|offset| {
                    entry.log.listed(Listed { what, offset }, position.bounds_seen_at.map_or(at, Time::from))
                });
            }
            let is_latest = entry.account.reader().is_some_and(|run| run.sidecar.as_ref() == Some(sidecar));
            if let Some((offset, asked_at)) = position.fetch_offset.zip(position.fetched_at).filter(|_| is_latest) {
                let (delivered, asked_at, attribution) =
                    (position.delivered_offset.unwrap_or(-1), asked_at.into(), position.attribution);
                // Only its lag shows whether the reader stops at the last stable offset.
                let lag_to_end =
                    position.high_watermark.zip(position.committed_offset).map(|(end, committed)| end - committed);
                let read_committed = position.last_stable_offset < position.high_watermark && position.lag < lag_to_end;
                let fetches = entry.account.fetches.insert(Fetches {
                    attribution,
                    read_committed,
                    offset,
                    delivered,
                    asked_at,
                    ..Fetches::default()
                });
                if let Some((committed, millis)) = position.committed_offset.zip(position.waiting_since_millis) {
                    fetches.timeline.push(committed, committed.saturating_add(1), millis);
                }
            }
        });
    }

    /// One whose run is not known is passed over: the sidecar repeats its whole positions now and then.
    pub fn advanced(
        &mut self,
        sidecar: &Arc<Sidecar>,
        names: &Position,
        advance: &Advance,
        context: &mut Context,
    ) -> Option<()> {
        let reader = names.group.clone().map_or_else(|| Reader::client(names.client_id.clone(), 0), Reader::Group);
        let row = Row { topic: TopicRef::Name(names.topic.clone()?), partition: advance.partition, data: () };
        let account = self.ledger.account(&Key { reader, partition: self.ledger.partition(&row)? })?;
        let run = Run { end: None, ..account.run(advance.run)?.clone() };
        let attribution = account.fetches.as_ref().map_or(Attribution::Confirmed, |fetches| fetches.attribution);
        let (client_id, partition) = (run.client_id.clone(), advance.partition);
        let mut position = Position { client_id, partition, attribution, runs: vec![run], ..names.clone() };
        advance.apply(&mut position);
        self.published(sidecar, position, context.now, context);
        Some(())
    }

    pub(super) fn is_in_current_topic(&self, key: &Key, position: &Position) -> bool {
        position.topic_id.is_none_or(|id| self.ledger.topics.current(&key.partition.of).id == Some(id))
    }

    /// Until its first commit, a reader may have been published under its client id.
    fn drop_stand_in(&mut self, key: &Key, sidecar: &Arc<Sidecar>, position: &Position, context: &mut Context) {
        let client = Key { reader: Reader::client(position.client_id.clone(), 0), partition: key.partition.clone() };
        let is_same = |run: &Run| {
            let has_same_start = |own: &Run| own.from == run.from && own.stage > Stage::Waiting;
            run.sidecar.as_ref() == Some(sidecar) && run.end.is_none() && position.runs.iter().any(has_same_start)
        };
        if client != *key && self.ledger.account(&client).is_some_and(|account| account.runs.iter().any(is_same)) {
            self.ledger.remove(&client);
            context.note_move(self.position_key(&client), Some(self.position_key(key)));
        }
    }

    /// A position as an earlier process left it. What it had found is not found again.
    pub fn remember(&mut self, position: Position, context: &mut Context) {
        let at = position.active_at().map_or(context.now, Time::from).min(context.now);
        let Some(key) = self.key_of(&position, at, context) else { return };
        let topic = self.ledger.topics.current(&key.partition.of);
        // Positions in a topic that has since been created anew are worth nothing.
        if !self.is_in_current_topic(&key, &position) {
            return;
        }
        self.merge_shares(&key, &position, context.now);
        let committed_at = position.committed_by().map_or(at, Time::from).min(context.now);
        let (leader_epoch, metadata, is_undated) =
            (position.committed_leader_epoch, position.committed_metadata, position.committed_at.is_none());
        let commit = position.committed_offset.map(|offset| Commit {
            is_undated,
            ..Commit::of(Committed { offset, leader_epoch, metadata }, committed_at)
        });
        let source = if position.client_id.is_some() || self.settings.is_hub { Source::Memory } else { Source::Client };
        let run = position.runs.into_iter().rfind(Run::is_reader).filter(|run| run.acted_at() <= context.now);
        let (who, now) = (
            Who { broker: position.broker, member: run.as_ref().map_or(0, |run| run.member), ..Who::default() },
            context.now,
        );
        self.ledger.enter(&key, &who, now, |entry| {
            run.iter().for_each(|run| entry.note_member_of(run));
            let account = &mut *entry.account;
            let mut ranges = position.ranges;
            // Where the offset has moved since the last reader, the next one may yet show that nobody came between.
            let read_to = run.as_ref().map(|run| run.committed().unwrap_or(run.from));
            let tail =
                ranges.iter().next_back().filter(|it| it.status == Status::Unwatched && read_to == Some(it.from));
            tail.map(|tail| tail.from).into_iter().for_each(|from| ranges.cut(from));
            let is_in_journal = account.runs.iter().any(|run| run.sidecar.is_some());
            // What it was sent counted as consumed for want of a commit, and the journal may have one by now.
            let uncommitted = run.as_ref().filter(|_| is_in_journal).and_then(|run| run.uncommitted_in(&ranges));
            uncommitted.into_iter().for_each(|from| ranges.cut(from));
            match is_in_journal {
                true => account.recalled = Some(Box::new(Recalled { at, topic: topic.tag(), ranges })),
                false => account.settled.extend(&ranges),
            }
            account.client_id = position.client_id.clone();
            if let Some(mut run) = run.filter(|_| !is_in_journal) {
                run.end.get_or_insert_with(|| Box::new(End { at, how: Ending::CutOff }));
                // It may have read on, or sought back, after the last checkpoint.
                if run.can_resume() {
                    (run.sight, run.highest_commit) = (run.sight.max(Sight::LacksProgress), -1);
                }
                (run.is_settled, run.client_id) = (true, position.client_id);
                account.runs.insert(0, run);
                account.take_back_uncommitted();
            }
            let report = Report { commit, at: committed_at, topic: topic.tag(), source, ..Report::default() };
            let (since, stored) = account.stored().unwrap_or_default();
            if report.commit.is_none() && stored.is_some() && !is_in_journal {
                account.report(Report { at: at.max(since + Duration::from_millis(1)), ..report });
            } else if report.commit.is_some()
                && account.runs.first().and_then(Run::committed) != report.offset()
                && !account.runs.iter().any(|run| run.has_overtaken(report.at))
            {
                account.report(report);
            }
            account.active_at = if account.runs.len() > 1 { now } else { at };
        });
        // It has lasted through a restart.
        self.ledger.group_mut(&key.reader).into_iter().for_each(|group| group.since = Time::default());
        self.ledger.account_mut(&key).filter(|it| it.active_at < now).into_iter().for_each(|it| it.changed_at = at);
        self.ledger.note_partitions(&key, position.partition_count.unwrap_or(0));
    }

    /// Whose sidecars have gone or come back.
    pub fn note_presence(&mut self, sidecars: &[Arc<Sidecar>]) {
        let is_theirs = |run: &Run| run.end.is_none() && run.sidecar.as_ref().is_some_and(|it| sidecars.contains(it));
        for key in self.ledger.keys(|group| sidecars.iter().any(|sidecar| group.runs.has_any_of(sidecar))) {
            if self.ledger.slot(&key).is_some_and(|slot| slot.peek(|account| account.runs.iter().any(is_theirs))) {
                self.ledger.touch(&key);
            }
        }
    }

    /// `at` is when the position's topic id was seen.
    fn key_of(&mut self, position: &Position, at: Time, context: &mut Context) -> Option<Key> {
        let client = || (!position.runs.is_empty()).then(|| Reader::client(position.client_id.clone(), 0));
        let (reader, name) = (position.group.clone().map(Reader::Group).or_else(client)?, position.topic.clone()?);
        if let Some(id) = position.topic_id {
            self.learn_topics(
                &[Topic { name: name.clone(), id, partitions: position.partition_count.unwrap_or(0) }],
                at,
                context,
            );
        }
        let row = Row { topic: TopicRef::Name(name), partition: position.partition, data: () };
        Some(Key { reader, partition: self.ledger.partition(&row)? })
    }
}

fn members(assigned: Option<&Assigned>, partition: &Partition) -> Members {
    match assigned {
        None => Members::Unknown,
        Some(Assigned::NoMembers) => Members::None,
        Some(Assigned::Topics(topics)) if partition.topic().is_some_and(|it| !topics.contains(it)) => {
            Members::OnOtherTopics
        }
        Some(_) => Members::OnThisTopic,
    }
}

/// The partition of `__consumer_offsets` that holds a group, by Java's hash of its name.
fn offsets_partition(group: &str, count: usize) -> usize {
    let hash = group.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % count.max(1)
}
