//! Judges the accounts that have changed, publishes their positions, and lets go of what is old.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

use super::{Cluster, Context};
use crate::engine::detect::{self, Books, Scope};
use crate::engine::event::Event;
use crate::engine::incidents::Surroundings;
use crate::engine::ledger::{Account, Attribution, Commit, Key, MAX_FACTS, Members, Origin, Reader, Run, Source};
use crate::engine::position::Position;
use crate::model::{Name, Time};

/// Facts that have been quiet for this long are not expected to be joined by late ones.
const SETTLE_AFTER: Duration = Duration::from_secs(600);
const MANY_FACTS: usize = 16;
const SETTLE_MANY_AFTER: Duration = Duration::from_secs(15);
/// How long an ended run is published with its position, in case a record of the journal was dropped.
const PUBLISH_ENDED_FOR: Duration = Duration::from_secs(120);
/// How long a reader without a commit is remembered.
const KEEP_UNCOMMITTED_FOR: Duration = Duration::from_secs(86_400);
/// A reader outside any membership never says that it has stopped. This much silence is taken to.
const STANDALONE_SILENCE: Duration = Duration::from_secs(300);
/// Bounds that are so many of the probe's intervals old say nothing of a stopped group's lag.
const LAG_KNOWN_FOR_INTERVALS: u32 = 3;
const MAX_READERS_A_PARTITION: usize = 1_000;

impl Cluster {
    /// Call it after each input.
    pub fn review_urgent(&mut self, context: &mut Context) {
        for key in self.ledger.take_urgent() {
            self.review(&key, false, context);
            if self.ledger.readers_on(&key.partition) > MAX_READERS_A_PARTITION {
                self.crowded.insert(key.partition);
            }
        }
        self.make_room(context);
    }

    pub(super) fn review_outdated(&mut self, context: &mut Context) {
        for _ in 0..self.settings.positions_a_tick {
            let Some(key) = self.ledger.take_outdated(context.now) else { return };
            self.review(&key, true, context);
        }
    }

    /// Nothing more will be seen, so nothing is worth waiting for.
    pub fn review_all_doubts(&mut self, context: &mut Context) {
        context.incidents.doubted_in(self.number).iter().for_each(|key| self.ledger.touch(key));
        while let Some(key) = self.ledger.take_outdated(context.now) {
            self.review(&key, true, context);
        }
    }

    fn review(&mut self, key: &Key, is_published: bool, context: &mut Context) {
        let (now, id) = (context.now, self.position_key(key));
        let Some(scope) = self.scope(key, context) else { return };
        let (account, mut verdict) = (scope.account, detect::judge(scope));
        let surroundings = Surroundings {
            scope,
            cluster_id: self.id.as_ref(),
            signs: &|| self.health.signs(key.reader.group(), now),
            forerunner: &|run| self.forerunner(key, run),
        };
        let held_until = context.incidents.follow(&id, &surroundings, &verdict.findings);
        if context.incidents.has_anything_on(key.partition.topic(), key.partition.index()) {
            let (log_start, broker) = (scope.log.start.map(|start| start.offset), scope.group.broker.as_ref());
            context.incidents.reconcile(&self.place_of(key), &mut verdict.books.ranges, log_start, broker, now);
        }
        let has_incidents = context.incidents.is_following_open(&id);
        let keep_for = if verdict.books.end.is_some() && key.reader.group().is_some() {
            self.settings.remember_for
        } else {
            KEEP_UNCOMMITTED_FOR
        };
        let is_held = account.runs.iter().any(|run| run.is_live() && (run.member != 0 || run.sidecar.is_some()));
        let expires_at = if is_held || has_incidents { now } else { account.active_at } + keep_for;
        if expires_at <= now {
            return self.drop_account(key, context);
        }
        // An open incident follows its finding for as long as there is room for the facts.
        let facts = account.runs.len() + account.reports.len();
        let quiet_for = match () {
            () if verdict.books.is_provisional || context.incidents.is_doubting(&id) => None,
            () if facts > MANY_FACTS => Some(SETTLE_MANY_AFTER),
            () => (!has_incidents && (facts > 2 || account.runs.iter().any(|run| !run.is_settled)))
                .then_some(SETTLE_AFTER),
        };
        let settles_at = quiet_for.map(|quiet_for| account.changed_at + quiet_for);
        let mut due = Vec::from_iter([verdict.due, held_until, settles_at, Some(expires_at)].into_iter().flatten());
        if is_published {
            context.incidents.announce(now, context.events);
            let position = self.position(scope, &verdict.books, context.incidents.clock_jump, &mut due);
            // History must have a commit before the one that takes it back.
            let undone = account.trouble.as_ref().and_then(|trouble| trouble.undone.as_ref()).zip(position.as_ref());
            let undone = undone
                .map(|(commit, position)| with_commit(position.clone(), Some(commit), context.incidents.clock_jump));
            context.events.extend(undone.map(|position| Event::Position(id.clone(), Some(Box::new(position)))));
            context.events.push(Event::Position(id.clone(), position.map(Box::new)));
        }
        let is_settling = facts > MAX_FACTS || (is_published && settles_at.is_some_and(|at| at <= now));
        let settled =
            is_settling.then(|| (verdict.books.ranges.clone(), verdict.books.last_commit(), verdict.books.topic));
        if let Some(account) = self.ledger.account_mut(key) {
            account.trouble.iter_mut().filter(|_| is_published).for_each(|trouble| trouble.undone = None);
            settled.into_iter().for_each(|(ranges, commit, topic)| account.settle(ranges, commit, topic));
        }
        if is_settling {
            let findings = self
                .scope(key, context)
                .map(|scope| Vec::from_iter(detect::judge(scope).findings.iter().map(|it| (it.cause, it.offset))));
            context.incidents.settle(&id, &findings.unwrap_or_default(), now);
        }
        due.into_iter().filter(|due| *due > now).min().into_iter().for_each(|due| self.ledger.schedule(key, due));
    }

    fn scope<'a>(&'a self, key: &'a Key, context: &Context) -> Option<Scope<'a>> {
        let (group, log) = (self.ledger.group(&key.reader)?, self.ledger.log(&key.partition)?);
        let (account, topic) =
            (group.accounts.get(&key.partition)?, self.ledger.topics.current(&key.partition.0.topic));
        let (now, copies_from) = (context.now, self.copies_from(key, account, &context.incidents.recoveries));
        Some(Scope {
            key,
            account,
            group,
            log,
            topic,
            copies_from,
            many_fell_at: self.many_fell_at,
            settings: &self.settings,
            now,
        })
    }

    /// `due` gets the times at which it goes out of date by itself.
    fn position(&self, scope: Scope, books: &Books, jump: SignedDuration, due: &mut Vec<Time>) -> Option<Position> {
        let (Scope { key, account, log, topic, now, .. }, wall) = (scope, |time: Time| time.shifted(jump).wall());
        let (reader, fetches) = (account.reader(), account.fetches.as_ref());
        let last = reader.or(account.runs.last());
        if last.is_none() && books.stored.is_none() && account.client_id.is_none() {
            return None;
        }
        // Readers with no group and one client id look alike, so the first stands for them all.
        if let Reader::Client(client) = &key.reader {
            let other = |number| Key { reader: Reader::Client(Arc::new((client.0.clone(), number))), ..key.clone() };
            if (0..client.1).any(|number| self.ledger.account(&other(number)).is_some()) {
                return None;
            }
        }
        let heard_at =
            |run: &Run| run.acted_at().max(fetches.filter(|_| run.is_reader()).map_or(run.began_at, |it| it.asked_at));
        let silent_at = account
            .runs
            .iter()
            .filter(|run| run.is_live())
            .map(|run| (run.member == 0 && run.sidecar.is_none()).then(|| heard_at(run) + STANDALONE_SILENCE));
        let silent_at = silent_at.inspect(|at| due.extend(*at));
        let is_polled = account.reports.last().is_some_and(|report| {
            report.source == Source::Poll && report.members == Members::OnThisTopic && report.commit.is_some()
        });
        let assigned = silent_at.fold(is_polled, |is_assigned, at| is_assigned || at.is_none_or(|at| now < at));
        let stale_at = log
            .end
            .filter(|_| !assigned)
            .map(|end| end.at + self.settings.probe_interval.saturating_mul(LAG_KNOWN_FOR_INTERVALS));
        due.extend(stale_at);
        // KafkaJS voids its commit for a moment, to force a reset.
        let commit = books
            .stored
            .clone()
            .or_else(|| books.last_commit().filter(|_| last.is_some_and(|run| run.is_voided && run.is_reader())));
        let is_dropped =
            account.reports.last().is_some_and(|report| report.members == Members::OnOtherTopics) && !assigned;
        let end = log
            .readable_end(fetches.is_some_and(|it| it.read_committed))
            .filter(|_| stale_at.is_none_or(|at| now < at) && !is_dropped);
        // Markers at the end of the log take up offsets that no application is given, or has to commit.
        let end =
            end.map(|end| books.reader.filter(|run| run.position >= end).map_or(end, |run| run.records_end.min(end)));
        let is_exported = |run: &&Run| {
            let is_last = reader.is_some_and(|it| it.id == run.id);
            let is_recent = is_last || run.end.as_ref().is_none_or(|end| now.since(end.at) < PUBLISH_ENDED_FOR);
            // With no offset stored, only its last run tells the next hub how far the group had got.
            let is_kept_by_hub = is_last && books.stored.is_none();
            let is_wanted = if self.settings.is_hub { is_kept_by_hub } else { self.settings.exports_runs && is_recent };
            is_wanted && key.reader.group().is_some()
        };
        let mut runs = Vec::from_iter(account.runs.iter().filter(is_exported).cloned());
        runs.iter_mut().for_each(|run| run.retime(|time| time.shifted(jump)));
        let position = Position {
            cluster_id: self.id.clone(),
            group: key.reader.group().cloned(),
            attribution: fetches.map_or(Attribution::Confirmed, |fetches| fetches.attribution),
            candidates: account.trouble.as_ref().map(|trouble| trouble.candidates.clone()).unwrap_or_default(),
            client_id: last.map_or_else(|| account.client_id.clone(), |run| run.client_id.clone()),
            topic: key.partition.topic().cloned(),
            topic_id: topic.id,
            partition: key.partition.index(),
            partition_count: Some(topic.partitions).filter(|count| *count > 0),
            assigned,
            fetch_offset: fetches.map(|fetches| fetches.offset).filter(|offset| *offset >= 0),
            fetched_at: fetches.map(|fetches| wall(fetches.asked_at)),
            delivered_offset: fetches.map(|fetches| fetches.delivered).filter(|offset| *offset >= 0),
            log_start_offset: log.start.map(|seen| seen.offset),
            high_watermark: log.end.map(|seen| seen.offset),
            last_stable_offset: log.last_stable.map(|seen| seen.offset),
            bounds_seen_at: log.seen_at().map(wall),
            lag: end.zip(commit.as_ref()).map(|(end, commit)| end.saturating_sub(commit.offset).max(0)),
            ranges: books.ranges.clone(),
            waiting_since_millis: fetches
                .zip(commit.as_ref())
                .and_then(|(it, commit)| it.timeline.written_at(commit.offset)),
            instance: last.and_then(|run| run.sidecar.as_ref()).map(|sidecar| sidecar.instance.clone()),
            broker: scope.group.broker.clone().filter(|_| !runs.is_empty()),
            runs,
            ..Position::default()
        };
        Some(with_commit(position, commit.as_ref(), jump))
    }

    /// Another group that the same application had here, and its commit. In a rolling deploy it is still running.
    fn forerunner(&self, key: &Key, run: &Run) -> Option<(Name, i64)> {
        let (name, id) = (key.reader.group()?, run.client_id.as_deref());
        let of = |other: &Key| {
            let (group, account) = (other.reader.group().filter(|group| *group != name)?, self.ledger.account(other)?);
            let earlier = account.reader().filter(|earlier| earlier.began_at <= run.began_at)?;
            // Java puts the group's name into its default client id.
            let has_same_id = earlier
                .client_id
                .as_deref()
                .zip(id)
                .is_some_and(|(own, id)| own == id || own.replacen(&**group, name, 1) == id);
            let pods = earlier.sidecar.as_ref().zip(run.sidecar.as_ref());
            let signs = [
                has_same_id,
                pods.is_some_and(|(a, b)| workload(&a.instance) == workload(&b.instance)),
                !earlier.is_live(),
            ];
            (signs.into_iter().filter(|sign| *sign).count() >= 2).then_some((
                account.active_at,
                group.clone(),
                account.stored()?.1?,
            ))
        };
        self.ledger.keys_on(&key.partition).iter().filter_map(of).max().map(|(_, group, offset)| (group, offset))
    }

    /// What is let go first is what matters least: nothing has happened to it for longest, and nothing is open.
    fn make_room(&mut self, context: &mut Context) {
        let (max, mut doomed, crowded) = (self.settings.max_positions, Vec::new(), std::mem::take(&mut self.crowded));
        let worth = |key: &Key, account: Option<&Account>, context: &Context| {
            let is_read =
                account.and_then(Account::reader).is_some_and(|run| run.is_live() && run.origin != Origin::Tool);
            let has_been_read = account.is_some_and(|account| account.fetches.is_some());
            (
                context.incidents.is_following_open(&self.position_key(key)),
                is_read,
                has_been_read,
                account.map(|it| it.active_at),
            )
        };
        if self.ledger.len() > max {
            context
                .events
                .push(Event::limit(format!("more than {max} positions are tracked; the idlest were dropped")));
            doomed = self.ledger.keys(|_, _| true);
            doomed.sort_by_cached_key(|key| worth(key, self.ledger.account(key), context));
            doomed.truncate(self.ledger.len() - max + max / 10);
        }
        for partition in &crowded {
            let mut keys = self.ledger.keys_on(partition);
            keys.sort_by_cached_key(|key| worth(key, self.ledger.account(key), context));
            doomed.extend(keys.drain(..keys.len().saturating_sub(MAX_READERS_A_PARTITION)));
        }
        if !crowded.is_empty() {
            context.events.push(Event::limit(format!(
                "a partition has more than {MAX_READERS_A_PARTITION} groups or readers; the idlest was dropped"
            )));
        }
        doomed.iter().for_each(|key| self.drop_account(key, context));
    }

    pub(super) fn drop_account(&mut self, key: &Key, context: &mut Context) {
        if self.ledger.remove(key).is_some() {
            context.note_move(self.position_key(key), None);
        }
    }
}

fn with_commit(position: Position, commit: Option<&Commit>, jump: SignedDuration) -> Position {
    let at = |is_undated| {
        commit.filter(|commit| commit.is_undated == is_undated).map(|commit| commit.at.shifted(jump).wall())
    };
    Position {
        committed_offset: commit.map(|commit| commit.offset),
        committed_at: at(false),
        committed_before: at(true),
        committed_leader_epoch: commit.map(|commit| commit.epoch).filter(|epoch| *epoch >= 0),
        committed_metadata: commit.and_then(|commit| commit.metadata.clone()),
        ..position
    }
}

/// A pod's name without the hashes or the number that Kubernetes adds to it.
fn workload(mut name: &str) -> &str {
    let is_generated =
        |part: &str| part.chars().all(|c| c.is_ascii_hexdigit()) || !part.contains(['a', 'e', 'i', 'o', 'u']);
    while let Some((stem, _)) = name.rsplit_once('-').filter(|(_, part)| is_generated(part)) {
        name = stem;
    }
    name
}
