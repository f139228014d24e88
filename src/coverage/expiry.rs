//! When retention may delete skipped records. The page wants to know, and the probe or polling asks the brokers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jiff::Timestamp;

use crate::model::Name;

/// Further ones get no answer until these have gone unwanted.
const MAX_QUESTIONS: usize = 64;
/// Somebody may have lengthened the retention meanwhile.
const ASK_EVERY: Duration = Duration::from_secs(60);
const WANTED_FOR: Duration = Duration::from_secs(300);

/// The first records of a topic that somebody still wants: an offset on each partition.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub cluster_id: Option<Name>,
    pub topic: Name,
    pub offsets: BTreeMap<i32, i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expiry {
    /// The earliest time at which their age lets them be deleted. `None` if the topic has no time limit.
    pub at: Option<Timestamp>,
    /// `retention.bytes` or compaction may remove them at any time.
    pub has_other_limits: bool,
}

#[derive(Default)]
pub struct Expiries(DashMap<Wanted, Inquiry>);

struct Inquiry {
    wanted_at: Instant,
    asked_at: Option<Instant>,
    answer: Option<Result<Expiry, String>>,
}

impl Expiries {
    /// The last answer, if there is one yet. It is kept fresh for as long as it is asked for.
    pub fn of(&self, wanted: Wanted) -> Option<Result<Expiry, String>> {
        self.0.retain(|_, inquiry| inquiry.wanted_at.elapsed() < WANTED_FOR);
        if self.0.len() >= MAX_QUESTIONS && !self.0.contains_key(&wanted) {
            return None;
        }
        let wanted_at = Instant::now();
        let mut inquiry = self.0.entry(wanted).or_insert(Inquiry { wanted_at, asked_at: None, answer: None });
        inquiry.wanted_at = wanted_at;
        inquiry.answer.clone()
    }

    pub fn is_any_due(&self) -> bool {
        self.0.iter().any(|inquiry| inquiry.is_due())
    }

    pub fn take_due(&self, cluster_id: &Option<Name>) -> Vec<Wanted> {
        let due = self.0.iter_mut().filter(|inquiry| inquiry.key().cluster_id == *cluster_id && inquiry.is_due());
        let take = |mut inquiry: dashmap::mapref::multiple::RefMutMulti<Wanted, Inquiry>| {
            inquiry.asked_at = Some(Instant::now());
            inquiry.key().clone()
        };
        due.map(take).collect()
    }

    pub fn answer(&self, wanted: &Wanted, answer: Result<Expiry, String>) {
        if let Some(mut inquiry) = self.0.get_mut(wanted) {
            inquiry.answer = Some(answer);
        }
    }
}

impl Inquiry {
    fn is_due(&self) -> bool {
        self.wanted_at.elapsed() < WANTED_FOR && self.asked_at.is_none_or(|at| at.elapsed() >= ASK_EVERY)
    }
}
