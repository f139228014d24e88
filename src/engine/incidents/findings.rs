//! Keeps incidents in line with the findings that they follow.

use std::time::Duration;

use super::{Digest, Entry, Followers, Incidents, NEWS_FOR, Surroundings, open_for};
use crate::engine::damage::{Damage, Range};
use crate::engine::detect::{Cause, Finding, Life};
use crate::engine::event::PositionKey;
use crate::engine::incident::{Evidence, Incident, Kind, Severity, State};
use crate::engine::ledger::{Key, Stage};
use crate::engine::settings::Settings;
use crate::model::{Name, Time};

/// How long a finding waits for what would clear it. At a proxy that is the next fetch, which a long poll may hold
/// up. At a hub it is the last word of the pod before.
const DOUBT_AT_PROXY: Duration = Duration::from_millis(650);
const DOUBT_AT_HUB: Duration = Duration::from_millis(1500);
/// That pod is known to have more to say, unless it was killed.
const AWAIT_LAST_WORD_FOR: Duration = Duration::from_secs(25);

impl Incidents {
    /// Brings a position's incidents in line with its findings. Gives the time at which to call it again.
    pub fn follow(&mut self, key: &PositionKey, around: &Surroundings, findings: &[Finding]) -> Option<Time> {
        if findings.is_empty() && !self.followers.contains_key(key) {
            return None;
        }
        let (now, Followers { mut ids, doubted }) = (around.scope.now, self.followers.remove(key).unwrap_or_default());
        // Facts that come late may move a finding's beginning, so those that are left over pair by their kind alone.
        let mut pairs = vec![None; findings.len()];
        for is_exact in [true, false] {
            for (found, pair) in findings.iter().zip(&mut pairs).rev().filter(|(_, pair)| pair.is_none()) {
                let digest = |id: &Name| {
                    self.entries.get(id).and_then(|entry| entry.followed.as_ref()).map(|(digest, _)| digest)
                };
                let fits =
                    |it: &Digest| it.cause.kind() == found.cause.kind() && (it.first_at == found.first_at || !is_exact);
                *pair = ids.iter().rposition(|id| digest(id).is_some_and(fits)).map(|index| ids.remove(index));
            }
        }
        ids.iter().for_each(|id| self.withdraw(id, now));
        let (mut followers, mut due) = (Followers::default(), Vec::new());
        for (found, id) in findings.iter().zip(pairs) {
            let kind = found.cause.kind();
            let since = doubted.iter().find(|(own, _)| *own == kind).map_or(now, |(_, since)| *since);
            let id = id.or_else(|| self.take_over(found, around));
            if id.is_none() && now < since + self.doubt(found) {
                followers.doubted.push((kind, since));
                due.push(since + self.doubt(found));
            } else if let Some(id) = id.or_else(|| self.introduce(found, around)) {
                due.extend(self.update(&id, key, found, around));
                followers.ids.push(id);
            }
        }
        if !followers.ids.is_empty() || !followers.doubted.is_empty() {
            self.followers.insert(key.clone(), followers);
        }
        due.into_iter().min()
    }

    pub fn is_following_any(&self, key: &PositionKey) -> bool {
        self.followers.contains_key(key)
    }

    pub fn is_following_open(&self, key: &PositionKey) -> bool {
        self.is_following(key, |_| true)
    }

    pub fn is_following_loss(&self, key: &PositionKey) -> bool {
        self.is_following(key, |it| it.severity > Severity::Info && it.is_loss())
    }

    /// An open incident that matches, or a finding that may yet prove to be one.
    fn is_following(&self, key: &PositionKey, is_match: impl Fn(&Incident) -> bool) -> bool {
        let incident = |id: &Name| self.entries.get(id).map(|entry| &entry.incident);
        let counts = |id: &Name| incident(id).is_some_and(|it| it.state == State::Open && is_match(it));
        self.followers.get(key).is_some_and(|it| !it.doubted.is_empty() || it.ids.iter().any(counts))
    }

    pub fn is_doubting(&self, key: &PositionKey) -> bool {
        self.followers.get(key).is_some_and(|followers| !followers.doubted.is_empty())
    }

    pub fn doubted_in(&self, cluster: u64) -> Vec<Key> {
        let doubted = self.followers.iter().filter(|(key, it)| key.0 == cluster && !it.doubted.is_empty());
        doubted.map(|(key, _)| key.1.clone()).collect()
    }

    /// The facts behind them now lie under another key.
    pub fn follow_elsewhere(&mut self, from: &PositionKey, to: PositionKey) {
        if let Some(followers) = self.followers.remove(from) {
            self.followers.entry(to).or_default().ids.extend(followers.ids);
        }
    }

    /// The position's older facts are gone, and only these findings are left. The other incidents stand as they are.
    pub fn settle(&mut self, key: &PositionKey, left: &[(Cause, Option<i64>)], now: Time) {
        let Some(mut followers) = self.followers.remove(key) else { return };
        for id in std::mem::take(&mut followers.ids) {
            let digest = self.entries.get(&id).and_then(|entry| entry.followed.as_ref());
            match digest.is_some_and(|(it, _)| left.contains(&(it.cause, it.offset))) {
                true => followers.ids.push(id),
                false => self.orphan(&id, now, now),
            }
        }
        self.followers
            .extend((!followers.ids.is_empty() || !followers.doubted.is_empty()).then(|| (key.clone(), followers)));
    }

    /// A refusal is its own proof, and a condition has had its wait.
    fn doubt(&self, found: &Finding) -> Duration {
        use Kind::*;
        let is_condition = matches!(
            found.cause.kind(),
            CommitFailed | CommitStalled | PartitionAbandoned | TransactionBlocked | RetentionRisk
        );
        // No commit of the pod before can explain these.
        let is_proven = matches!(found.cause, Cause::Missing | Cause::BelowLogStart);
        let is_early = |run| !is_proven && found.earlier.is_some_and(|earlier| earlier.awaits_last_word(run));
        match found.run {
            _ if self.is_exiting || is_condition => Duration::ZERO,
            Some(run) if is_early(run) => AWAIT_LAST_WORD_FOR,
            _ if self.settings.is_hub => DOUBT_AT_HUB,
            Some(run) if run.refusal.is_some() && found.cause.kind() == OffsetOutOfRange => Duration::ZERO,
            _ if found.cause.kind() == StartedWithoutOffset => Duration::ZERO,
            _ => DOUBT_AT_PROXY,
        }
    }

    /// The incident that tells of the same thing already, and follows no finding.
    fn take_over(&mut self, found: &Finding, around: &Surroundings) -> Option<Name> {
        // A journal that no longer goes back to a group's first start makes a later one look like it.
        let knows_more = |it: &Incident| found.cause == Cause::NewGroup && it.severity > found.severity;
        let is_free = |entry: &Entry| entry.followed.is_none() && !knows_more(&entry.incident);
        let id = self.find(&around.blank(found, self.clock_jump), is_free)?;
        let entry = self.entries.get_mut(&id)?;
        entry.inherited = Damage { at_risk: None, ..entry.incident.damage };
        Some(id)
    }

    fn introduce(&mut self, found: &Finding, around: &Surroundings) -> Option<Name> {
        let (now, mut incident) = (around.scope.now, around.blank(found, self.clock_jump));
        // What has long been over was listed in its time, and has since made room for others.
        let is_aged = end_of(&incident, found.life, &self.settings, now).is_some_and(|end| end <= now);
        let is_old = around.scope.account.changed_at + NEWS_FOR < now;
        let is_closed = self.capacity.has_many_resolved() && self.standing(&incident).outcome.is_some();
        if (is_aged && is_old) || is_closed {
            return None;
        }
        let salt = found.run.map_or(found.first_at.wall().as_millisecond().unsigned_abs(), |run| run.id);
        incident.id = self.id_for(&incident, salt);
        if incident.severity > Severity::Info {
            let signs = (around.signs)()
                .into_iter()
                .map(|(at, what)| Evidence { at: at.shifted(self.clock_jump).wall(), what });
            incident.evidence.extend(signs);
        }
        self.add(incident, around.scope.group.holder(around.scope.account.has_been_read()), now)
    }

    /// Gives the time at which to call it again.
    fn update(&mut self, id: &Name, key: &PositionKey, found: &Finding, around: &Surroundings) -> Option<Time> {
        let (now, &Finding { first_at, cause, severity, life, offset, damage, count, .. }) = (around.scope.now, found);
        let entry = self.entries.get_mut(id)?;
        let is_known = found.run.is_some_and(|run| run.stage >= Stage::Located) || !entry.inherited.is_loss();
        let damage = if is_known { damage } else { Damage { at_risk: damage.at_risk, ..entry.inherited } };
        let log_start = around
            .scope
            .log
            .start
            .map(|start| start.offset)
            .filter(|start| damage.skipped.is_some_and(|it| it.from() < *start));
        let (run, cluster_id, key) =
            (found.run.map(|run| (run.id, run.stage)), around.cluster_id.cloned(), key.clone());
        let digest = Digest { first_at, cause, severity, life, offset, damage, count, run, log_start, cluster_id, key };
        let timeline = around
            .scope
            .account
            .fetches
            .as_ref()
            .map(|it| &it.timeline)
            .filter(|it| it.is_exact() && !self.settings.is_hub);
        let has_new_dates =
            entry.incident.state == State::Open && entry.dates.update(&damage, |offset| timeline?.written_at(offset));
        match &entry.followed {
            Some((known, _)) if *known == digest && !has_new_dates => return None,
            // Each new figure is a line in the log, so those of a growing risk come ever further apart.
            Some((known, at))
                if cause.kind() == Kind::CommitStalled
                    && *known == (Digest { damage: known.damage, ..digest.clone() }) =>
            {
                let due = *at + at.since(first_at) / 10;
                if now < due {
                    return Some(due);
                }
            }
            _ => {}
        }
        let is_rewritten =
            entry.followed.replace((digest, now)).is_some_and(|(known, _)| known.life == life && known.count == count);
        let (earlier, found) = (&mut entry.incident, Finding { damage, ..found.clone() });
        let blank = around.blank(&found, self.clock_jump);
        let found_by = blank.found_by.max(earlier.found_by.filter(|_| cause.kind() != Kind::StartedWithoutOffset));
        let (id, first_seen, record_times) =
            (id.clone(), earlier.first_seen.min(blank.first_seen), entry.dates.of(&damage));
        let (severity, count) = (blank.severity.max(earlier.severity), blank.count.max(earlier.count));
        let evidence = std::mem::take(&mut earlier.evidence);
        // Its offsets stay those of the topic that it happened in.
        let is_in_present_topic = found.run.is_none_or(|run| [0, around.scope.topic.tag()].contains(&run.topic));
        let has_new_topic = cause == Cause::TopicIdChanged && is_in_present_topic;
        let topic_id = earlier.topic_id.filter(|_| !has_new_topic).or(blank.topic_id);
        *earlier = Incident {
            id: id.clone(),
            state: earlier.state,
            outcome: earlier.outcome,
            outcome_at: earlier.outcome_at,
            outcome_reason: earlier.outcome_reason.take(),
            recovered: std::mem::take(&mut earlier.recovered),
            deleted_since: damage
                .skipped
                .zip(log_start)
                .and_then(|(it, start)| Range::new(it.from(), start.min(it.to()))),
            severity,
            count,
            first_seen,
            found_by,
            record_times,
            evidence,
            topic_id,
            ..blank
        };
        let ends_at = end_of(earlier, life, &self.settings, now);
        // New words do not reopen what has had its time.
        let stays_over = is_rewritten && earlier.outcome == Some(earlier.outcome_by_age());
        entry.broker = around.scope.group.broker.clone();
        for (at, what) in around.tell(&found, earlier, &mut entry.advice_around) {
            entry.add_evidence(Evidence { at: at.shifted(self.clock_jump).wall(), what });
        }
        self.set_end(&id, if stays_over { Some(ends_at.unwrap_or(now).min(now)) } else { ends_at }, now);
        None
    }

    /// The finding is no more: its trouble has ended, or later facts have shown that there was none.
    pub(super) fn withdraw(&mut self, id: &Name, now: Time) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if std::mem::take(&mut entry.inherited).is_loss() {
            return self.orphan(id, now, now);
        }
        let what = if entry.incident.damage.is_loss() {
            "Later facts show that nothing was missed or repeated."
        } else {
            "It has ended."
        };
        entry.followed = None;
        if entry.incident.state == State::Open || entry.incident.damage.is_loss() {
            entry.add_evidence(Evidence { at: now.shifted(self.clock_jump).wall(), what: what.to_owned() });
            (entry.incident.damage, entry.incident.record_times, entry.incident.remedies) = Default::default();
            (entry.incident.recovered, entry.incident.deleted_since) = Default::default();
            self.set_end(id, Some(now), now);
        }
    }
}

fn end_of(incident: &Incident, life: Life, settings: &Settings, now: Time) -> Option<Time> {
    let open_for = open_for(incident, settings)?;
    match life {
        Life::Ongoing => None,
        Life::MovedOn(at) => Some(at + open_for),
        Life::Over => Some(now),
    }
}
