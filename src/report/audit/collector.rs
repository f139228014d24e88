//! Gathers one group's records, and draws up its audit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::passage::{Passage, Sample, missed};
use super::statuses::{Statuses, flatten};
use super::{Audit, Partition, Question, Span, Totals, gaps};
use crate::engine::{Incident, Kind, Outcome, Position, Severity, State, Status};
use crate::history::{Checkpoint, Latest, MAX_POSITIONS, Occasion, Order, Record, Source};
use crate::model::{Name, TopicId};
use crate::report::topic;
use crate::report::words::list;

/// So many other groups and topics are remembered, to be named if the wanted one is not found.
const MAX_OTHERS: usize = 1_000;
/// Several rounds of the probe.
const FRESH_FOR: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Process,
    Folder,
    Logs,
}

pub struct Collector {
    pub(super) question: Question,
    pub(super) origin: Origin,
    /// By partition number, since a topic's name, id and cluster may each be learnt late.
    accounts: BTreeMap<i32, Vec<Account>>,
    size: usize,
    /// The group's incidents, and coverage.
    pub(super) rest: Latest,
    pub(super) as_of: Option<Timestamp>,
    pub(super) is_overfull: bool,
    checkpoints: i128,
    /// Until a group of that name shows, a reader with that client id and no group is meant.
    is_group: bool,
    other_groups: BTreeSet<Name>,
    other_topics: BTreeSet<Name>,
}

/// One partition of one topic. A topic that was created anew has another.
#[derive(Default)]
pub(super) struct Account {
    pub cluster_id: Option<Name>,
    topic: Option<Name>,
    topic_id: Option<TopicId>,
    pub partition: i32,
    pub partition_count: u32,
    pub first_seen: Option<Timestamp>,
    pub statuses: Statuses,
    pub passage: Passage,
    /// The lowest offset at which the group stood.
    lowest: Option<i64>,
    /// The group was seen to start here with no offset, so it had passed nothing earlier.
    pub is_from_beginning: bool,
    /// Each writer's last word.
    pub standing: BTreeMap<Option<Name>, Standing>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    rank: i128,
    pub is_assigned: bool,
    /// The probe or polling keeps its commit up to date.
    pub is_followed: bool,
}

/// An account with its outcome.
pub(super) struct Entry<'a> {
    pub account: &'a Account,
    pub partition: Partition,
    /// Where the account begins, whatever the period.
    pub start: Option<i64>,
    pub has_predecessor: bool,
}

impl Origin {
    pub fn of(source: &Source) -> Self {
        match source.order() {
            _ if source.is_running_process() => Self::Process,
            Order::AsWritten => Self::Folder,
            Order::ByTime => Self::Logs,
        }
    }
}

impl Collector {
    pub fn new(question: Question, origin: Origin) -> Self {
        Self {
            question,
            origin,
            accounts: BTreeMap::new(),
            size: 0,
            rest: Latest::new(if origin == Origin::Logs { Order::ByTime } else { Order::AsWritten }),
            as_of: None,
            is_overfull: false,
            checkpoints: 0,
            is_group: false,
            other_groups: BTreeSet::new(),
            other_topics: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.as_of = self.as_of.max(Some(record.at()));
        match record {
            Record::Checkpoint(checkpoint) => {
                checkpoint.positions.iter().for_each(|position| self.add_position(checkpoint, position));
            }
            Record::Incident { incident, .. }
                if !self.is_wanted(&incident.group, &incident.client_id, &incident.topic) => {}
            other => self.rest.add(other.clone()),
        }
    }

    /// An error says that the group or the topic is not known at all.
    pub fn finish(mut self) -> Result<Audit, String> {
        let mut incidents = self.rest.incidents();
        incidents.retain(|incident| incident.group.is_some() == self.is_group);
        incidents.iter().for_each(|incident| self.add_incident(incident));
        if self.size == 0 {
            return Err(self.unknown());
        }
        let mut by_place: BTreeMap<_, Vec<&Account>> = BTreeMap::new();
        for account in self.accounts.values().flatten() {
            by_place.entry((&account.cluster_id, account.name(), account.partition)).or_default().push(account);
        }
        let mut losses: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for incident in incidents.iter().filter(|i| i.kind != Kind::LogTruncated && missed(i).is_some()) {
            losses.entry((&incident.topic, incident.partition)).or_default().push(incident);
        }
        let (mut entries, mut accepted) = (Vec::new(), 0_u64);
        for mut accounts in by_place.into_values() {
            accounts.sort_by_key(|account| account.first_seen);
            let existed =
                |account: &&Account| self.question.until.is_none_or(|until| account.first_seen <= Some(until));
            let index = accounts.iter().rposition(existed).unwrap_or(0);
            let account = accounts[index];
            let own = losses.get(&(&account.topic, account.partition)).into_iter().flatten().copied();
            let own = Vec::from_iter(own.filter(|i| account.is(&i.cluster_id, &i.topic, i.topic_id)));
            let entry = account.draw_up(&self.question, &own, index > 0);
            accepted = accepted.saturating_add(accepted_of(&entry.partition.ranges, &own));
            entries.push(entry);
        }
        let (gaps, unseen) = gaps::find(&self, &entries, &incidents);
        let mut partitions = Vec::from_iter(entries.into_iter().map(|entry| entry.partition).chain(unseen));
        partitions.sort_by(|a, b| (&a.cluster_id, &a.topic, a.partition).cmp(&(&b.cluster_id, &b.topic, b.partition)));
        let Question { group, since, until, .. } = self.question;
        Ok(Audit {
            group,
            complete: gaps.is_empty() && partitions.iter().all(Partition::is_accounted_for),
            since,
            until,
            as_of: self.as_of,
            totals: Totals { accepted, ..Totals::of(partitions.iter().flat_map(|partition| &partition.ranges)) },
            gaps,
            partitions,
        })
    }

    fn is_wanted(&mut self, group: &Option<Name>, client_id: &Option<Name>, topic: &Option<Name>) -> bool {
        if group.as_ref() == Some(&self.question.group) && !std::mem::replace(&mut self.is_group, true) {
            (self.accounts, self.size) = Default::default();
        }
        let reader = if self.is_group { group } else { client_id };
        let (others, name) = match &self.question {
            wanted if reader.as_ref() != Some(&wanted.group) || group.is_some() != self.is_group => {
                (&mut self.other_groups, group)
            }
            wanted if wanted.topic.is_some() && wanted.topic != *topic => (&mut self.other_topics, topic),
            _ => return true,
        };
        if let Some(name) = name.as_ref().filter(|name| others.len() < MAX_OTHERS && !others.contains(*name)) {
            others.insert(name.clone());
        }
        false
    }

    fn add_position(&mut self, Checkpoint { at, instance, reason, .. }: &Checkpoint, position: &Position) {
        if !self.is_wanted(&position.group, &position.client_id, &position.topic) {
            return;
        }
        self.checkpoints += 1;
        // One folder is one writer, whatever its pods were called.
        let (writer, rank) = match self.origin {
            Origin::Logs => (Some(instance), at.as_nanosecond()),
            Origin::Process | Origin::Folder => (None, self.checkpoints),
        };
        let question = self.question.clone();
        let Position { cluster_id, topic, topic_id, partition, .. } = position;
        let Some(account) = self.account(cluster_id, topic, *topic_id, *partition) else { return };
        let stood = match position.committed_offset {
            Some(offset) => Some((position.committed_by().unwrap_or(*at), offset)),
            None => position.ranges.passed().map(|offset| (position.fetched_at.unwrap_or(*at), offset)),
        };
        if let Some((at, offset)) = stood.filter(|(_, offset)| *offset >= 0) {
            account.passage.add(Sample { at, offset, is_thinned: *reason == Occasion::Thinned }, &question);
            account.lowest = account.lowest.into_iter().chain([offset]).min();
        }
        account.first_seen = account.first_seen.into_iter().chain([stood.map_or(*at, |(at, _)| at)]).min();
        account.statuses.add(writer, rank, *at, position);
        account.partition_count = account.partition_count.max(position.partition_count.unwrap_or(0));
        let standing = Standing { rank, is_assigned: position.assigned, is_followed: is_followed(position, *at) };
        let known = account.standing.entry(writer.cloned()).or_insert(standing);
        *known = standing.max(*known);
    }

    fn add_incident(&mut self, incident: &Incident) {
        let Incident { cluster_id, topic, topic_id, partition, kind, first_seen, damage, .. } = incident;
        // A log may hold a loss and no checkpoint of its partition.
        if missed(incident).is_none() && *kind != Kind::StartedWithoutOffset {
            return;
        }
        let Some(account) = self.account(cluster_id, topic, *topic_id, *partition) else { return };
        account.first_seen.get_or_insert(*first_seen);
        match damage.deleted {
            Some(cut) if *kind == Kind::LogTruncated => account.statuses.truncate(*first_seen, cut.from()),
            _ => {
                account.is_from_beginning |= *kind == Kind::StartedWithoutOffset && incident.severity == Severity::Info
            }
        }
    }

    fn account(
        &mut self,
        cluster: &Option<Name>,
        topic: &Option<Name>,
        id: Option<TopicId>,
        partition: i32,
    ) -> Option<&mut Account> {
        let accounts = self.accounts.entry(partition).or_default();
        let index = match accounts.iter().rposition(|account| account.is(cluster, topic, id)) {
            Some(index) => index,
            None if self.size >= MAX_POSITIONS => {
                self.is_overfull = true;
                return None;
            }
            None => {
                self.size += 1;
                accounts.push(Account { partition, ..Account::default() });
                accounts.len() - 1
            }
        };
        let account = &mut accounts[index];
        account.cluster_id = account.cluster_id.take().or_else(|| cluster.clone());
        account.topic = account.topic.take().or_else(|| topic.clone());
        account.topic_id = account.topic_id.or(id);
        Some(account)
    }

    fn unknown(&self) -> String {
        let Question { group, topic, .. } = &self.question;
        match topic.as_ref().filter(|_| !self.other_topics.is_empty()) {
            Some(topic) => format!("`{group}` was not seen on a topic `{topic}`, only on {}", list(&self.other_topics)),
            None if self.other_groups.is_empty() => format!("no group `{group}` was seen"),
            None => format!("no group `{group}` was seen, only {}", list(&self.other_groups)),
        }
    }
}

impl Account {
    pub fn name(&self) -> Name {
        topic(&self.topic, self.topic_id).into()
    }

    fn is(&self, cluster: &Option<Name>, topic: &Option<Name>, id: Option<TopicId>) -> bool {
        let is_same_topic = match self.topic_id.zip(id) {
            Some((own, id)) => own == id,
            None => self.topic == *topic,
        };
        is_same_topic && self.cluster_id.as_ref().zip(cluster.as_ref()).is_none_or(|(own, other)| own == other)
    }

    fn draw_up(&self, question: &Question, losses: &[&Arc<Incident>], has_predecessor: bool) -> Entry<'_> {
        let mut spans = Vec::from_iter(self.statuses.spans());
        // Incidents stand in where there are no ranges, as in a folder of release 0.1.0. They cannot tell whether
        // skipped records were read later.
        let known = spans.iter().map(|span| span.from).min();
        for loss in losses.iter().filter(|i| i.severity > Severity::Info && (known.is_none() || i.state == State::Open))
        {
            spans.extend(missed(loss).map(|(from, to)| Span { from, to, status: Status::Unwatched }));
            let deleted = loss.damage.deleted.map(|it| Span { from: it.from(), to: it.to(), status: Status::Deleted });
            spans.extend(deleted.and_then(|span| span.within(0, known.unwrap_or(i64::MAX))));
        }
        // A commit below the ranges is a rewind to offsets that were never owed, unless the group came from there.
        let lowest = if known.is_none() { self.lowest } else { self.passage.first.map(|first| first.offset) };
        let start = spans.iter().map(|span| span.from).chain(lowest).min();
        let end = spans.iter().map(|span| span.to).chain(self.passage.last.map(|last| last.offset)).max();
        let all = start.zip(end).map(|(start, end)| flatten(&spans, start, end)).unwrap_or_default();
        let ranges = self.passage.select(&all, question, losses);
        let is_pending = self.is_assigned()
            && matches!(all[..], [.., _, last] if last.status == Status::Unwatched && ranges.last().is_some_and(|it| it.to == last.to));
        let partition = Partition {
            cluster_id: self.cluster_id.clone(),
            topic: self.name(),
            partition: self.partition,
            ranges,
            is_pending,
        };
        Entry { account: self, partition, start, has_predecessor }
    }

    pub fn is_assigned(&self) -> bool {
        self.standing.values().any(|standing| standing.is_assigned)
    }
}

/// Whether it would show if the group read on out of sight. The probe and polling ask for commits and bounds together.
fn is_followed(position: &Position, at: Timestamp) -> bool {
    let is_fresh = position.bounds_seen_at.is_some_and(|seen| at.duration_since(seen) < FRESH_FOR);
    let has_no_more = position.high_watermark <= position.fetch_offset.max(position.log_start_offset);
    position.lag.is_some() || (is_fresh && (position.committed_offset.is_some() || has_no_more))
}

/// How many of the offsets that are still missing lie in a loss that was accepted.
fn accepted_of(ranges: &[Span], losses: &[&Arc<Incident>]) -> u64 {
    let accepted =
        losses.iter().filter(|incident| incident.outcome == Some(Outcome::Accepted)).filter_map(|i| missed(i));
    let accepted = Vec::from_iter(accepted.map(|(from, to)| Span { from, to, status: Status::Deleted }));
    let holes = ranges.iter().filter(|span| matches!(span.status, Status::Skipped | Status::Deleted));
    Totals::of(&Vec::from_iter(holes.flat_map(|hole| flatten(&accepted, hole.from, hole.to)))).deleted
}
