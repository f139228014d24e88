//! Asks a cluster for every group's commits and for the ends of their logs, at each interval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::{Message, Settings};
use crate::client::{Client, Error};
use crate::coverage::Coverage;
use crate::engine::{Answers, Assigned, Questions};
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
    pub settings: Settings,
    pub views: Arc<Views>,
    pub coverage: Coverage,
    pub clock: Clock,
    /// Cancelled once the hub has caught up with its journal, and shows the groups that it remembers.
    pub started: CancellationToken,
    /// It blocks while the hub is busy.
    pub deliver: F,
}

#[derive(Default)]
struct Group {
    has_members: bool,
    is_share: bool,
    /// Where it has a commit, or had one.
    partitions: BTreeSet<(Name, i32)>,
}

type Groups = BTreeMap<Name, Group>;

impl<F: Fn(Message)> Poller<F> {
    pub async fn run(self) {
        let mut rounds = tokio::time::interval(self.settings.engine.probe_interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A wrong address shows at once.
        let mut failed_rounds = FAILED_ROUNDS_TO_REPORT - 1;
        let (mut standing, mut was_early) = (Standing::default(), false);
        loop {
            tokio::select! {
                _ = rounds.tick() => {}
                () = self.started.cancelled(), if was_early => rounds.reset(),
            }
            was_early = !self.started.is_cancelled();
            tokio::spawn(probe::ask_expiries(self.client.clone(), self.coverage.clone()));
            let mut errors = Vec::new();
            let hidden = match self.round(&mut errors).await {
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
    async fn round(&self, errors: &mut Vec<Error>) -> Result<bool, Error> {
        let cluster = self.client.metadata(&[]).await?;
        // A group that has vanished is not listed, and must be asked for by name.
        let mut groups = self.known_groups(&cluster.cluster_id);
        for listed in join_all(cluster.brokers.values().map(|broker| self.client.groups_by_type(broker))).await {
            let (consumers, shares) = listed.map_err(|error| errors.push(error)).unwrap_or_default();
            for (is_share, listed) in [(false, consumers), (true, shares)] {
                for (name, has_members) in listed {
                    let group = groups.entry(name).or_default();
                    (group.has_members, group.is_share) = (group.has_members || has_members, is_share);
                }
            }
        }
        self.poll_uncommitted(&cluster.cluster_id, errors).await;
        groups.retain(|name, _| self.settings.poll_groups.iter().any(|pattern| pattern.matches(name)));
        let mut has_found_any = false;
        while !groups.is_empty() {
            let mut some: Groups = std::iter::from_fn(|| groups.pop_first()).take(MAX_GROUPS_AT_ONCE).collect();
            has_found_any |= self.find_commits(&mut some, errors).await;
            some.retain(|_, group| !group.partitions.is_empty());
            while !some.is_empty() {
                let (mut part, mut rows) = (Groups::new(), 0);
                while rows < MAX_ROWS_AT_ONCE
                    && let Some((name, group)) = some.pop_first()
                {
                    rows += group.partitions.len();
                    part.insert(name, group);
                }
                self.poll(part, errors).await;
            }
        }
        Ok(has_found_any)
    }

    /// The log's ends are asked before the commits, since a commit that is below the log start then really is. For
    /// stopped groups they are asked again afterwards, since one that is beyond the end then really is.
    async fn poll(&self, groups: Groups, errors: &mut Vec<Error>) {
        let bounds = Vec::from_iter(BTreeSet::from_iter(groups.values().flat_map(|it| it.partitions.iter().cloned())));
        let topics: BTreeSet<Name> = bounds.iter().map(|(topic, _)| topic.clone()).collect();
        let ends = self.ask(Questions { topics: topics.clone(), bounds, ..Questions::default() }, errors).await;
        let commits = groups.iter().map(|(name, it)| (name.clone(), Vec::from_iter(it.partitions.clone()))).collect();
        let members = groups.iter().filter(|(_, group)| group.has_members).map(|(name, _)| name.clone()).collect();
        let stopped = groups.values().filter(|group| !group.has_members).flat_map(|it| it.partitions.iter().cloned());
        let bounds = Vec::from_iter(BTreeSet::from_iter(stopped));
        let share_groups = groups.iter().filter(|(_, group)| group.is_share).map(|(name, _)| name.clone()).collect();
        let questions = Questions { topics, bounds, commits, share_groups, members, ..Questions::default() };
        let mut stored = self.ask(questions, errors).await;
        for (name, Group { has_members, .. }) in groups {
            stored.members.entry(name).or_insert(if has_members { Assigned::Unknown } else { Assigned::NoMembers });
        }
        (self.deliver)(Message::Polled(Box::new([ends, stored])));
    }

    /// A reader that does not commit is known only from the journal, which has nothing new once it has stopped.
    async fn poll_uncommitted(&self, cluster_id: &Option<Name>, errors: &mut Vec<Error>) {
        let mut partitions = BTreeSet::new();
        self.views.each_position(|position| {
            let is_wanted = position.cluster_id == *cluster_id && position.read_offset.is_some();
            partitions.extend(position.topic.clone().filter(|_| is_wanted).map(|topic| (topic, position.partition)));
        });
        for bounds in Vec::from_iter(partitions).chunks(MAX_ROWS_AT_ONCE) {
            let (topics, bounds) = (bounds.iter().map(|(topic, _)| topic.clone()).collect(), bounds.to_vec());
            let ends = self.ask(Questions { topics, bounds, ..Questions::default() }, errors).await;
            (self.deliver)(Message::Polled(Box::new([Answers::default(), ends])));
        }
    }

    async fn ask(&self, questions: Questions, errors: &mut Vec<Error>) -> Answers {
        let questions = Box::new(Questions { path: self.broker.clone(), ..questions });
        let (answers, failures) = probe::ask(self.client.clone(), questions, self.clock).await;
        errors.extend(failures);
        // A hub goes by the wall clock, as its journal does.
        Answers { requested_at: answers.requested_at.shifted(self.clock.jump()), ..answers }
    }

    /// Gives whether there is any.
    async fn find_commits(&self, groups: &mut Groups, errors: &mut Vec<Error>) -> bool {
        let names =
            |is_share| groups.iter().filter(move |(_, it)| it.is_share == is_share).map(|(name, _)| name.clone());
        let mut answers = self.client.committed(names(false).map(|name| (name, None)).collect());
        let (mut shares, mut has_found_any) = (self.client.share_offsets(names(true).collect()), false);
        while let Some((name, offsets)) = shares.next().await {
            let found =
                offsets.map_err(|error| errors.push(error)).into_iter().flatten().inspect(|_| has_found_any = true);
            groups.entry(name).or_default().partitions.extend(found.map(|(at, _)| (at.topic, at.partition)));
        }
        while let Some((name, commits)) = answers.next().await {
            let commits = commits.map_err(|error| errors.push(error)).into_iter().flatten();
            let found = commits.filter(|(_, commit)| matches!(commit, Ok(Some(_)))).inspect(|_| has_found_any = true);
            groups.entry(name).or_default().partitions.extend(found.map(|(at, _)| (at.topic, at.partition)));
        }
        has_found_any
    }

    fn known_groups(&self, cluster_id: &Option<Name>) -> Groups {
        let mut groups = Groups::new();
        self.views.each_position(|position| {
            let is_wanted = position.cluster_id == *cluster_id && position.committed_offset.is_some();
            if let Some((name, topic)) = position.group.clone().zip(position.topic.clone()).filter(|_| is_wanted) {
                let group = groups.entry(name).or_default();
                group.is_share |= position.share_group;
                group.partitions.insert((topic, position.partition));
            }
        });
        groups
    }
}
