//! Each group's lag over the last hour. Prometheus is the place for more.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Budget, Name, Part};
use crate::output::Views;
use crate::report::groups::Group;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(5);
pub const KEPT_SECONDS: u32 = 3600;
/// An hour of samples, and a long name.
const GROUP_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Sample {
    pub unix_seconds: u32,
    pub lag: f32,
}

/// Cluster and group.
type Key = (Option<Name>, Name);

#[derive(Default)]
pub struct Trends(Mutex<HashMap<Key, Vec<Sample>>>);

impl Trends {
    pub fn sample(&self, views: &Views, now: Timestamp, budget: Budget) {
        let mut lags: HashMap<Key, f64> = HashMap::new();
        views.each_packed(|position| {
            if let Some((group, lag)) = position.group.clone().zip(position.lag()) {
                *lags.entry((position.cluster_id.clone(), group)).or_default() += lag as f64;
            }
        });
        self.add(lags, u32::try_from(now.as_second()).unwrap_or_default(), budget.of(Part::Trends) / GROUP_BYTES);
    }

    /// Oldest first.
    pub fn of(&self, group: &Group) -> Vec<Sample> {
        let key = group.group.clone().map(|name| (group.cluster_id.clone(), name));
        key.and_then(|key| self.all().get(&key).cloned()).unwrap_or_default()
    }

    fn add(&self, lags: HashMap<Key, f64>, unix_seconds: u32, most_groups: usize) {
        let mut all = self.all();
        let kept = unix_seconds.saturating_sub(KEPT_SECONDS) + 1..unix_seconds;
        all.retain(|_, samples| {
            // By both ends, since the clock may have been set back.
            samples.retain(|sample| kept.contains(&sample.unix_seconds));
            !samples.is_empty()
        });
        for (key, lag) in lags {
            if all.len() < most_groups || all.contains_key(&key) {
                let samples = all.entry(key).or_default();
                crate::model::make_room(samples);
                samples.push(Sample { unix_seconds, lag: lag as f32 });
            }
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Key, Vec<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_and_groups_are_bounded() {
        let trends = Trends::default();
        let groups = |count: usize| (0..count).map(|group| ((None, group.to_string().into()), 1.0)).collect();
        trends.add(groups(11), 10_000, 10);
        assert_eq!(trends.all().len(), 10);
        (0..1000).for_each(|turn| trends.add(groups(1), 20_000 + turn * 5, 10));
        assert_eq!(trends.all().values().map(Vec::len).collect::<Vec<_>>(), [720]);
    }
}
