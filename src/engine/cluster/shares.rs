//! The facts about share groups that do not come from traffic.

use super::Cluster;
use crate::engine::inquiry::{Answers, ShareAnswer, ShareOffset};
use crate::engine::ledger::{Key, Status, Who};
use crate::engine::position::Position;
use crate::model::{Committed, Time};

impl Cluster {
    /// Puts the share groups' offsets among the commits.
    pub(super) fn take_share_offsets(&mut self, answers: &mut Answers, now: Time) {
        for ShareAnswer { group, delivery_limit, offsets } in std::mem::take(&mut answers.shares) {
            let mut commits = Vec::new();
            for row in offsets {
                let Some(key) = self.ledger.partition(&row).map(|it| Key::of(&group, &it)) else { continue };
                if row.data.is_none() && self.ledger.account(&key).is_none() {
                    continue;
                }
                let offset = self.ledger.enter(&key, &Who::default(), now, |entry| {
                    let (stored, shares) = (entry.account.stored().and_then(|(_, stored)| stored), entry.shares());
                    shares.known_limit = delivery_limit.or(shares.known_limit);
                    let earlier_start = std::mem::replace(&mut shares.start_offset, row.data.map(|it| it.start));
                    // Only a tool takes a share group back, and that moves its start.
                    let floor = stored.filter(|_| earlier_start <= shares.start_offset);
                    row.data.map(|ShareOffset { done, .. }| done.max(floor.unwrap_or(done)))
                });
                commits.push(row.with(offset.map(Committed::from)));
            }
            answers.commits.push((group, commits));
        }
    }

    /// From a sidecar or an earlier process, which has raised the incidents itself.
    pub(super) fn merge_shares(&mut self, key: &Key, position: &Position, now: Time) {
        if !position.share_group || !self.is_in_current_topic(key, position) {
            return;
        }
        self.ledger.enter(key, &Who { broker: position.broker.clone(), ..Who::default() }, now, |entry| {
            entry.merge_accepted(&position.accepted);
            let delivered = position.delivered_offset.zip(position.fetched_at.map(Time::from));
            entry.shares().delivered = entry.shares().delivered.max(delivered);
            let holes = position.ranges.holes().filter(|hole| hole.status != Status::Recovered);
            holes.for_each(|hole| entry.account.settled.mark(hole.from, hole.to, hole.status));
            (entry.account.client_id, entry.account.active_at) = (position.client_id.clone(), now);
        });
    }
}
