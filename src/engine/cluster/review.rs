//! Judges the accounts that have changed, publishes their positions, and lets go of what is old.

use std::time::Duration;

use super::positions::with_commit;
use super::{Cluster, Context};
use crate::engine::detect::{self, Books, Scope};
use crate::engine::event::Event;
use crate::engine::incidents::Surroundings;
use crate::engine::ledger::{Account, Attribution, Key, MAX_FACTS, Reader, Run};
use crate::model::Name;

/// Facts that have been quiet for this long are not expected to be joined by late ones.
const SETTLE_AFTER: Duration = Duration::from_secs(600);
const MANY_FACTS: usize = 16;
const SETTLE_MANY_AFTER: Duration = Duration::from_secs(15);
/// How long a reader without a commit is remembered.
const KEEP_UNCOMMITTED_FOR: Duration = Duration::from_secs(86_400);

impl Cluster {
    /// Call it after each input.
    pub fn review_urgent(&mut self, context: &mut Context) {
        for key in self.ledger.take_urgent() {
            self.review(&key, false, context);
            self.limit_readers(&key.partition, context);
        }
    }

    pub(super) fn review_outdated(&mut self, most: usize, context: &mut Context) {
        self.ledger.touch_due(context.now);
        for _ in 0..most {
            let Some(key) = self.ledger.take_outdated() else { return };
            self.review(&key, true, context);
        }
    }

    /// Nothing more will be seen, so nothing is worth waiting for.
    pub fn review_all_doubts(&mut self, context: &mut Context) {
        context.incidents.doubted_in(self.number).iter().for_each(|key| self.ledger.touch(key));
        self.review_outdated(usize::MAX, context);
    }

    fn review(&mut self, key: &Key, is_published: bool, context: &mut Context) {
        self.ledger.pack();
        let (now, id) = (context.now, self.position_key(key));
        let Some(scope) = self.scope(key, context) else { return };
        let (account, mut verdict) = (scope.account, detect::judge(scope));
        if self.settings.is_hub && key.reader.group().is_none() {
            // The sidecar reports a refusal, and that report becomes the group's once a commit names one.
            verdict.findings.retain(|found| found.run.is_none_or(|run| run.refusal.is_none()));
        }
        let surroundings = Surroundings {
            scope,
            cluster_id: self.id.as_ref(),
            signs: &|| self.health.signs(key.reader.group(), now),
            forerunner: &|run| self.forerunner(key, run),
        };
        let held_until = context.incidents.follow(&id, &surroundings, &verdict.findings);
        if context.incidents.has_anything_on(key.partition.topic(), key.partition.index) {
            let (log_start, broker) = (scope.log.start.map(|start| start.offset), scope.group.broker.as_ref());
            context.incidents.reconcile(&self.place_of(key), &mut verdict.books.ranges, log_start, broker, now);
        }
        let has_incidents = context.incidents.is_following_open(&id);
        let keep_for = if verdict.books.end.is_some() && key.reader.group().is_some() {
            self.settings.remember_for
        } else {
            KEEP_UNCOMMITTED_FOR
        };
        let is_held = account.runs.iter().any(|run| run.is_live() && (run.member != 0 || run.sidecar.is_some()))
            || account.shares.as_ref().is_some_and(|shares| shares.sessions > 0);
        let expires_at = if is_held || has_incidents { now } else { account.active_at } + keep_for;
        if expires_at <= now {
            return self.drop_account(key, context);
        }
        // An open incident follows its finding for as long as there is room for the facts.
        let losses = account.shares.as_ref().map_or(0, |shares| shares.losses(scope.rule).count());
        let facts = account.runs.len() + account.reports.len() + losses;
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
        let Books { ranges, topic, .. } = &verdict.books;
        let settled = is_settling.then(|| (ranges.clone(), verdict.books.last_commit(), *topic, scope.rule.clone()));
        let has_undone = is_published && account.trouble.as_ref().is_some_and(|trouble| trouble.undone.is_some());
        if let Some(account) = (has_undone || is_settling).then(|| self.ledger.account_mut(key)).flatten() {
            account.trouble.iter_mut().filter(|_| is_published).for_each(|trouble| trouble.undone = None);
            if let Some((ranges, commit, topic, rule)) = settled {
                account.settle(ranges, commit, topic);
                account.shares.iter_mut().for_each(|shares| shares.settle(&rule));
            }
        }
        if is_settling && context.incidents.is_following_any(&id) {
            let findings = self
                .scope(key, context)
                .map(|scope| Vec::from_iter(detect::judge(scope).findings.iter().map(|it| (it.cause, it.offset))));
            context.incidents.settle(&id, &findings.unwrap_or_default(), now);
        }
        due.into_iter().filter(|due| *due > now).min().into_iter().for_each(|due| self.ledger.schedule(key, due));
    }

    fn scope<'a>(&'a self, key: &'a Key, context: &Context) -> Option<Scope<'a>> {
        let (group, log) = (self.ledger.group(&key.reader)?, self.ledger.log(&key.partition)?);
        let (account, topic) = (self.ledger.account(key)?, self.ledger.topics.current(&key.partition.of));
        let (now, copies_from) = (context.now, self.copies_from(key, account, &context.incidents.recoveries));
        Some(Scope {
            key,
            account,
            group,
            log,
            topic,
            copies_from,
            many_fell_at: self.many_fell_at,
            is_one_reader: self.is_one_reader(key, account),
            settings: &self.settings,
            rule: group.rule.get_or_init(|| self.settings.rules.of(key.reader.group(), key.reader.client_id()).into()),
            now,
        })
    }

    /// A client is not, if it may be some group's, or if another has read beside it under the same id.
    fn is_one_reader(&self, key: &Key, account: &Account) -> bool {
        let Reader::Client(client) = &key.reader else { return true };
        let second = Key { reader: Reader::client(client.0.clone(), 1), ..key.clone() };
        client.1 == 0
            && account.fetches.as_ref().is_none_or(|fetches| fetches.attribution == Attribution::Unknown)
            && self.ledger.account(&second).is_none()
            && key.reader.has_own_name()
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

    pub(super) fn drop_account(&mut self, key: &Key, context: &mut Context) {
        if self.ledger.remove(key).is_some() {
            context.note_move(self.position_key(key), None);
        }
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
