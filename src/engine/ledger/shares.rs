//! What became of the records that a share group's members were given. They take turns on a partition, so these are
//! facts about single ranges, and say nothing of the offsets in between.

use std::time::Duration;

use super::run::TopicTag;
use crate::engine::damage::Range;
use crate::engine::rules::Rule;
use crate::model::Time;

/// Kafka's default for `group.share.delivery.count.limit`.
const USUAL_DELIVERY_LIMIT: i16 = 5;
/// Failed deliveries that may not have been the last. Past this, the oldest go.
const MAX_FAILURES: usize = 256;
const MAX_JUMPS: usize = 32;

#[derive(Default)]
pub struct Shares {
    pub topic: TopicTag,
    /// In order, and apart from each other.
    pub accepted: Vec<Range>,
    /// Oldest first.
    pub misses: Vec<Miss>,
    /// Where a first delivery began above all that was known, since the log start was last listed.
    pub jumps: Vec<Miss>,
    /// The end of the furthest records that a member here was given, and when it last was given any.
    pub delivered: Option<(i64, Time)>,
    /// The members that read it through this proxy.
    pub sessions: u32,
    /// As the brokers last gave them.
    pub start_offset: Option<i64>,
    pub known_limit: Option<i16>,
    pub highest_count: i16,
}

/// Records that the group has passed without accepting them, or may have.
#[derive(Clone, Copy)]
pub struct Miss {
    pub range: Range,
    pub at: Time,
    pub by: MissedBy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MissedBy {
    Rejection,
    /// The delivery with this number ended in a release, or its lock ran out.
    Failure(i16),
    /// A member's records began right at the log start. It is proof if the group had no other member.
    Deletion {
        is_proven: bool,
    },
}

impl Shares {
    /// With whether it is only assumed.
    pub fn delivery_limit(&self, rule: &Rule) -> (i16, bool) {
        let given = self.known_limit.or(rule.delivery_limit);
        (given.unwrap_or(USUAL_DELIVERY_LIMIT).max(self.highest_count), given.is_none())
    }

    /// The misses after which Kafka does not deliver the records again.
    pub fn losses(&self, rule: &Rule) -> impl Iterator<Item = &Miss> {
        let (limit, _) = self.delivery_limit(rule);
        self.misses.iter().filter(move |miss| miss.is_final(limit))
    }

    /// The ledger's ranges and the incidents have these now.
    pub fn settle(&mut self, rule: &Rule) {
        let (limit, _) = self.delivery_limit(rule);
        self.misses.retain(|miss| !miss.is_final(limit));
    }

    /// Past `most` ranges, the oldest quarter goes.
    pub fn accept(&mut self, ranges: &[Range], most: usize) {
        self.accepted = Range::union(self.accepted.iter().chain(ranges).copied());
        if self.accepted.len() > most {
            self.accepted.drain(..self.accepted.len() - most / 4 * 3);
        }
        ranges.iter().for_each(|range| self.forget_failures(*range));
    }

    /// They have been delivered again, so the attempt before was not the last.
    pub fn forget_failures(&mut self, range: Range) {
        let is_outdated =
            |miss: &mut Miss| matches!(miss.by, MissedBy::Failure(_)) && miss.range.overlap(range).is_some();
        for miss in Vec::from_iter(self.misses.extract_if(.., is_outdated)) {
            miss.range.without(&[range]).into_iter().for_each(|range| self.miss(Miss { range, ..miss }));
        }
    }

    pub fn miss(&mut self, new: Miss) {
        let goes_on = |last: &&mut Miss| last.by == new.by && last.range.to() == new.range.from();
        if let Some(last) = self.misses.last_mut().filter(goes_on) {
            last.range = Range::new(last.range.from(), new.range.to()).unwrap_or(last.range);
            return;
        }
        // An incident knows its finding by the time.
        let at = self.misses.last().map_or(new.at, |last| new.at.max(last.at + Duration::from_micros(1)));
        self.misses.push(Miss { at, ..new });
        let is_failure = |miss: &Miss| matches!(miss.by, MissedBy::Failure(count) if count < self.highest_count);
        if self.misses.len() > MAX_FAILURES {
            let oldest = self.misses.iter().position(is_failure);
            self.misses.remove(oldest.unwrap_or(0));
        }
    }

    pub fn jump(&mut self, jump: Miss) {
        self.jumps.drain(..self.jumps.len().saturating_sub(MAX_JUMPS - 1));
        self.jumps.push(jump);
    }

    /// The log began at `start` at some time after `since`. Other members do not stop right there by chance.
    pub fn note_log_start(&mut self, start: i64, since: Time) {
        for jump in Vec::from_iter(self.jumps.extract_if(.., |jump| jump.at <= since || jump.range.to() == start)) {
            if jump.range.to() == start {
                self.miss(jump);
            }
        }
    }
}

impl Miss {
    fn is_final(&self, delivery_limit: i16) -> bool {
        !matches!(self.by, MissedBy::Failure(count) if count < delivery_limit)
    }
}
