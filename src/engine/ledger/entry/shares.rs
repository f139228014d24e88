//! What the traffic of a share group's members does to its account.

use super::Entry;
use crate::engine::damage::Range;
use crate::engine::ledger::{Members, Miss, MissedBy, Shares};

/// A hub must hold the ranges of all members until they have joined up.
const MAX_ACCEPTED: usize = 256;
const MAX_ACCEPTED_AT_HUB: usize = 4_096;

impl Entry<'_> {
    /// Makes it a share group's account. What was known of an earlier topic of that name goes.
    pub fn shares(&mut self) -> &mut Shares {
        let (topic, shares) = (self.topic, self.account.shares.get_or_insert_default());
        if ![0, topic].contains(&shares.topic) {
            **shares = Shares { sessions: shares.sessions, ..Shares::default() };
        }
        shares.topic = topic;
        shares
    }

    /// A member has been given these records, for the `count`th time.
    pub fn deliver(&mut self, range: Range, count: i16) {
        let (now, stored) = (self.now, self.account.stored().and_then(|(_, stored)| stored));
        let was_empty = self.account.reports.last().is_some_and(|report| report.members == Members::None);
        (self.account.active_at, self.account.client_id) = (now, self.who.client_id.clone());
        let shares = self.shares();
        let reached = shares.delivered.map(|(end, _)| end);
        if let Some(range) = stored.max(reached).and_then(|from| Range::new(from, range.from())).filter(|_| count == 1)
        {
            shares.jump(Miss { range, at: now, by: MissedBy::Deletion { is_proven: was_empty } });
        }
        shares.delivered = Some((range.to().max(reached.unwrap_or(0)), now));
        shares.highest_count = shares.highest_count.max(count);
        shares.forget_failures(range);
    }

    pub fn accept(&mut self, ranges: &[Range]) {
        self.shares().accept(ranges, MAX_ACCEPTED);
    }

    /// From a sidecar or an earlier process.
    pub fn merge_accepted(&mut self, ranges: &[Range]) {
        self.shares().accept(ranges, MAX_ACCEPTED_AT_HUB);
    }

    pub fn miss(&mut self, range: Range, by: MissedBy) {
        let at = self.now;
        self.shares().miss(Miss { range, at, by });
    }
}
