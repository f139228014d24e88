//! An account as a position, for people and programs to read.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::SignedDuration;

use super::Cluster;
use crate::engine::detect::{Books, Scope};
use crate::engine::ledger::{Attribution, Commit, Key, Members, Reader, Run, Source};
use crate::engine::position::Position;
use crate::model::Time;

/// How long an ended run is published with its position, in case a record of the journal was dropped.
const PUBLISH_ENDED_FOR: Duration = Duration::from_secs(120);
/// A reader outside any membership never says that it has stopped. This much silence is taken to.
const STANDALONE_SILENCE: Duration = Duration::from_secs(300);
/// Bounds that are so many of the probe's intervals old say nothing of a stopped group's lag.
const LAG_KNOWN_FOR_INTERVALS: u32 = 3;

impl Cluster {
    /// `due` gets the times at which it goes out of date by itself.
    pub(super) fn position(
        &self,
        scope: Scope,
        books: &Books,
        jump: SignedDuration,
        due: &mut Vec<Time>,
    ) -> Option<Position> {
        let (Scope { key, account, log, topic, now, .. }, wall) = (scope, |time: Time| time.shifted(jump).wall());
        let (reader, fetches) = (account.reader(), account.fetches.as_ref());
        let last = reader.or(account.runs.last());
        let shares = account.shares.as_deref();
        if (last.is_none() && books.stored.is_none() && account.client_id.is_none()) || self.is_hidden(key) {
            return None;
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
        let is_shared = shares.is_some_and(|shares| shares.sessions > 0);
        let assigned =
            silent_at.fold(is_polled || is_shared, |is_assigned, at| is_assigned || at.is_none_or(|at| now < at));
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
            // The next hub reads only the end of the journal, where the runs that are under way show again.
            let is_kept_by_hub = is_last && (books.stored.is_none() || !run.is_live());
            let is_wanted = if self.settings.is_hub { is_kept_by_hub } else { self.settings.exports_runs && is_recent };
            is_wanted && scope.is_one_reader
        };
        let mut runs = Vec::from_iter(account.runs.iter().filter(is_exported).map(Run::as_stored));
        runs.iter_mut().for_each(|run| run.retime(|time| time.shifted(jump)));
        let stands_at = books.read_to.or(commit.as_ref().map(|commit| commit.offset));
        let (delivered, delivered_at) = shares.and_then(|shares| shares.delivered).unzip();
        let is_stored = self.settings.exports_runs || self.settings.is_hub;
        let unseen = if key.reader.group().is_some() { Attribution::Confirmed } else { Attribution::Unknown };
        let position = Position {
            cluster_id: self.id.clone(),
            group: key.reader.group().cloned(),
            share_group: shares.is_some(),
            attribution: fetches.map_or(unseen, |fetches| fetches.attribution),
            candidates: account.trouble.as_ref().map(|trouble| trouble.candidates.clone()).unwrap_or_default(),
            client_id: last.map_or_else(|| account.client_id.clone(), |run| run.client_id.clone()),
            topic: key.partition.topic().cloned(),
            topic_id: topic.id,
            partition: key.partition.index,
            partition_count: Some(topic.partitions).filter(|count| *count > 0),
            assigned,
            fetch_offset: fetches.map(|fetches| fetches.offset).filter(|offset| *offset >= 0),
            fetched_at: fetches.map(|fetches| fetches.asked_at).or(delivered_at).map(wall),
            delivered_offset: fetches.map(|fetches| fetches.delivered).filter(|offset| *offset >= 0).or(delivered),
            read_offset: books.read_to,
            log_start_offset: log.start.map(|seen| seen.offset),
            high_watermark: log.end.map(|seen| seen.offset),
            last_stable_offset: log.last_stable.map(|seen| seen.offset),
            bounds_seen_at: log.seen_at().map(wall),
            lag: end.zip(stands_at).map(|(end, offset)| end.saturating_sub(offset).max(0)),
            ranges: books.ranges.clone(),
            // The next record of a reader that does not commit has not been seen, so the last one stands in.
            waiting_since_millis: fetches
                .zip(stands_at)
                .and_then(|(it, offset)| it.timeline.written_at(offset - i64::from(books.read_to.is_some()))),
            accepted: shares.filter(|_| is_stored).map(|shares| shares.accepted.clone()).unwrap_or_default(),
            instance: last.and_then(|run| run.sidecar.as_ref()).map(|sidecar| sidecar.instance.clone()),
            broker: scope.group.broker.clone().filter(|_| !runs.is_empty() || shares.is_some()),
            runs,
            ..Position::default()
        };
        Some(with_commit(position, commit.as_ref(), jump))
    }

    /// Readers with no group and one client id look alike, so one stands for them all: the first that is reading.
    fn is_hidden(&self, key: &Key) -> bool {
        let Reader::Client(client) = &key.reader else { return false };
        let rank = |number| {
            let account =
                self.ledger.account(&Key { reader: Reader::client(client.0.clone(), number), ..key.clone() })?;
            let is_live = account.reader().is_some_and(Run::is_live);
            Some((is_live, (!is_live).then_some(account.active_at), Reverse(number)))
        };
        (0..=client.1.saturating_add(1)).any(|number| rank(number) > rank(client.1))
    }
}

pub(super) fn with_commit(position: Position, commit: Option<&Commit>, jump: SignedDuration) -> Position {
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
