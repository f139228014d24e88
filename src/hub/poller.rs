//! Asks a cluster for every group's commits and for the ends of their logs, at each interval.

mod dormancy;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dormancy::{Dormancy, Found};
use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::MissedTickBehavior;

use super::{Message, Settings};
use crate::client::{Client, Error, TopicPartition};
use crate::coverage::Coverage;
use crate::engine::{Poll, Questions};
use crate::model::{BlindSpot, Clock, Name, Reason};
use crate::output::Views;
use crate::probe::{self, Standing};

const MAX_GROUPS_AT_ONCE: usize = 100;
/// The engine holds all that follows from one answer at once.
const MAX_ROWS_AT_ONCE: usize = 5_000;
/// A broker's restart may spoil one round, and is no blind spot.
const FAILED_ROUNDS_TO_REPORT: u32 = 2;

pub struct Poller<F> {
    pub client: Client,
    /// For the commands that advice suggests.
    pub broker: Name,
    pub interval: Duration,
    pub settings: Settings,
    pub views: Arc<Views>,
    pub coverage: Coverage,
    pub clock: Clock,
    /// It blocks while the hub is busy.
    pub deliver: F,
}

/// What is known of a group as a round begins.
#[derive(Default)]
struct Known {
    has_members: bool,
    commits: BTreeMap<TopicPartition, i64>,
    active_at: Option<Timestamp>,
    has_had_sidecar: bool,
}

impl<F: Fn(Message)> Poller<F> {
    pub async fn run(self) {
        let mut rounds = tokio::time::interval(self.interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A wrong address shows at once.
        let (mut dormancy, mut failed_rounds) =
            (Dormancy::new(self.settings.dormant_after), FAILED_ROUNDS_TO_REPORT - 1);
        let mut standing = Standing::default();
        loop {
            rounds.tick().await;
            let mut errors = Vec::new();
            let hidden = match self.round(&mut dormancy, &mut errors).await {
                Ok(false) if errors.is_empty() => self.hidden_by_acls().await,
                outcome => outcome.map(|_| None),
            };
            let hidden = hidden.map_err(|error| errors.push(error)).unwrap_or_default();
            errors.retain(|error| !matches!(error, Error::UnknownTopic(_) | Error::UnknownPartition(_)));
            let (refusals, failures): (Vec<_>, Vec<_>) = errors.into_iter().partition(Error::is_refusal);
            let refusals = refusals.iter().map(|refusal| format!("polling was refused: {refusal}")).chain(hidden);
            let refusals = BTreeSet::from_iter(refusals.map(|detail| BlindSpot::new(Reason::ProbeRefused, detail)));
            let failure =
                failures.first().map(|error| BlindSpot::new(Reason::ProbeFailed, format!("polling fails: {error}")));
            standing.note_round(&self.coverage, refusals.first().into_iter().chain(&failure));
            failed_rounds = if failure.is_none() { 0 } else { failed_rounds.saturating_add(1) };
            let failure = failure.filter(|_| failed_rounds >= FAILED_ROUNDS_TO_REPORT);
            refusals.into_iter().chain(failure).for_each(|spot| self.coverage.report(spot));
        }
    }

    /// A cluster whose groups or topics are all hidden answers just like one that has none.
    async fn hidden_by_acls(&self) -> Result<Option<String>, Error> {
        let lacking =
            |what| Some(format!("polling finds no commit, and may not see any: it takes the ACL Describe on {what}"));
        for pattern in self.settings.poll_groups.iter().map(ToString::to_string) {
            if !self.client.may_describe_groups(&pattern).await? {
                return Ok(lacking(format!("group {pattern}")));
            }
        }
        Ok(if self.client.may_describe_all_topics().await? { None } else { lacking("the groups' topics".to_owned()) })
    }

    /// Gives whether it found any commit.
    async fn round(&self, dormancy: &mut Dormancy, errors: &mut Vec<Error>) -> Result<bool, Error> {
        let cluster = self.client.metadata(&[]).await?;
        // A group that has vanished is not listed, and must be asked for by name.
        let mut groups = self.known_groups(&cluster.cluster_id);
        for listed in join_all(cluster.brokers.values().map(|broker| self.client.groups_in_use(broker))).await {
            for (name, has_members) in listed.map_err(|error| errors.push(error)).unwrap_or_default() {
                groups.entry(name).or_default().has_members |= has_members;
            }
        }
        groups.retain(|name, _| self.settings.poll_groups.iter().any(|pattern| pattern.matches(name)));
        dormancy.retain(|name| groups.contains_key(name));
        let mut has_found_any = false;
        while !groups.is_empty() {
            let mut some: BTreeMap<_, _> = std::iter::from_fn(|| groups.pop_first()).take(MAX_GROUPS_AT_ONCE).collect();
            let found = self.find_commits(&some, errors).await;
            has_found_any |= found.values().any(|commits| !commits.is_empty());
            while !some.is_empty() {
                let (mut part, mut rows) = (BTreeMap::new(), 0);
                while rows < MAX_ROWS_AT_ONCE
                    && let Some((name, known)) = some.pop_first()
                {
                    rows += known.commits.len().max(found.get(&name).map_or(0, BTreeMap::len));
                    part.insert(name, known);
                }
                self.poll(part, &found, dormancy, errors).await;
            }
        }
        Ok(has_found_any)
    }

    /// The log's ends come before the commits, since a commit that is below the log start then really is.
    async fn poll(
        &self,
        groups: BTreeMap<Name, Known>,
        found: &Found,
        dormancy: &mut Dormancy,
        errors: &mut Vec<Error>,
    ) {
        let places = |(name, known): (&Name, &Known)| {
            let all: BTreeSet<_> =
                known.commits.keys().chain(found.get(name).into_iter().flat_map(BTreeMap::keys)).collect();
            (name.clone(), Vec::from_iter(all.into_iter().map(|at| (at.topic.clone(), at.partition))))
        };
        let commits: BTreeMap<_, _> = groups.iter().map(places).filter(|(_, places)| !places.is_empty()).collect();
        let bounds = Vec::from_iter(BTreeSet::from_iter(commits.values().flatten().cloned()));
        let topics: BTreeSet<Name> = bounds.iter().map(|(topic, _)| topic.clone()).collect();
        let ends = self.ask(Questions { topics: topics.clone(), bounds, ..Questions::default() }, errors).await;
        let activities = dormancy.judge(&self.client, &groups, found, &ends.answers).await;
        let groups_with_members =
            groups.into_iter().filter_map(|(name, known)| known.has_members.then_some(name)).collect();
        (self.deliver)(Message::Polled(Box::new(ends), activities));
        let stored = self.ask(Questions { topics, commits, ..Questions::default() }, errors).await;
        (self.deliver)(Message::Polled(Box::new(Poll { groups_with_members, ..stored }), HashMap::new()));
    }

    async fn ask(&self, questions: Questions, errors: &mut Vec<Error>) -> Poll {
        let questions = Box::new(Questions { path: self.broker.clone(), ..questions });
        let (answers, failures) = probe::ask(self.client.clone(), questions, self.clock).await;
        let deleted = failures.iter().filter_map(|error| match error {
            Error::UnknownTopic(name) => Some(name.clone()),
            _ => None,
        });
        let poll = Poll { answers, deleted_topics: deleted.collect(), groups_with_members: HashSet::new() };
        errors.extend(failures);
        poll
    }

    async fn find_commits(&self, groups: &BTreeMap<Name, Known>, errors: &mut Vec<Error>) -> Found {
        let mut answers = self.client.committed(groups.keys().map(|name| (name.clone(), None)).collect());
        let mut found = Found::new();
        while let Some((name, commits)) = answers.next().await {
            let commits = commits.map_err(|error| errors.push(error)).into_iter().flatten();
            found.insert(name, commits.filter_map(|(at, commit)| Some((at, commit.ok()??.offset))).collect());
        }
        found
    }

    fn known_groups(&self, cluster_id: &Option<Name>) -> BTreeMap<Name, Known> {
        let mut groups = BTreeMap::<Name, Known>::new();
        for position in self.views.positions(|position| position.cluster_id == *cluster_id) {
            let (Some(name), Some(topic), Some(offset)) = (&position.group, &position.topic, position.committed_offset)
            else {
                continue;
            };
            let known = groups.entry(name.clone()).or_default();
            known.commits.insert(TopicPartition { topic: topic.clone(), partition: position.partition }, offset);
            known.active_at = known.active_at.max(position.committed_at).max(position.fetched_at);
            known.has_had_sidecar |= position.instance.is_some();
        }
        groups
    }
}
