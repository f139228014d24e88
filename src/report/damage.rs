//! An incident's ranges, and their totals over many incidents.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::words::list;
use crate::engine::{Incident, Range, State};

const NAMES: [&str; 4] = ["deleted", "skipped", "replayed", "at risk"];

pub struct Harm {
    pub name: &'static str,
    pub from: i64,
    pub to: i64,
    /// When its records were written, if either end is known.
    pub written: Option<String>,
}

impl Harm {
    pub fn count(&self) -> u64 {
        self.to.abs_diff(self.from)
    }
}

pub fn harms(Incident { damage, record_times: times, .. }: &Incident) -> Vec<Harm> {
    let ranges = [damage.deleted, damage.skipped, damage.replayed, damage.at_risk];
    let times = [times.deleted, times.skipped, times.replayed, times.at_risk];
    let harms = NAMES.into_iter().zip(ranges).zip(times).filter_map(|((name, range), times)| {
        let written = times.and_then(|times| match (times.from, times.to) {
            (Some(from), Some(to)) => Some(format!("{from:.0} to {to:.0}")),
            (Some(from), None) => Some(format!("from {from:.0}")),
            (None, to) => to.map(|to| format!("until {to:.0}")),
        });
        Some(Harm { name, from: range?.from(), to: range?.to(), written })
    });
    harms.collect()
}

/// What has become of its skipped offsets since.
pub fn since(incident: &Incident) -> Vec<Harm> {
    let taken = incident.deleted_since.map(|range| range.without(&incident.recovered)).unwrap_or_default();
    let named =
        incident.recovered.iter().map(|it| ("recovered", *it)).chain(taken.into_iter().map(|it| ("deleted since", it)));
    named.map(|(name, range)| Harm { name, from: range.from(), to: range.to(), written: None }).collect()
}

/// Offsets by kind of damage. One that two incidents of a reader both name counts once, and what was
/// at risk counts only while its incident is open.
pub fn totals(incidents: &[Arc<Incident>]) -> [(&'static str, u64); 4] {
    let mut ranges = Vec::new();
    for i in incidents {
        let place = place_of(i);
        let counted = harms(i).into_iter().filter(|harm| harm.name != "at risk" || i.state == State::Open);
        ranges.extend(counted.map(|harm| (harm.name, place, harm.from, harm.to)));
    }
    ranges.sort();
    NAMES.map(|name| {
        let (mut total, mut reached) = (0_u64, None);
        for (_, place, from, to) in ranges.iter().filter(|range| range.0 == name) {
            let from = reached.filter(|(last, _)| *last == place).map_or(*from, |(_, end): (_, i64)| end.max(*from));
            total = total.saturating_add(from.max(*to).abs_diff(from));
            reached = Some((place, from.max(*to)));
        }
        (name, total)
    })
}

/// What has become of the offsets that were missed. One that two incidents of a reader both name counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recovery {
    pub recovered: u64,
    /// Still in the log when that was last seen.
    pub recoverable: u64,
    pub gone: u64,
}

impl Recovery {
    pub fn of(incidents: &[Arc<Incident>]) -> Self {
        let mut by_place: BTreeMap<_, Vec<&Incident>> = BTreeMap::new();
        incidents.iter().for_each(|incident| by_place.entry(place_of(incident)).or_default().push(incident));
        let mut sum = Self::default();
        for incidents in by_place.values() {
            let all = |ranges: fn(&Incident) -> Vec<Range>| Range::union(incidents.iter().flat_map(|i| ranges(i)));
            let (recovered, gone) =
                (all(|i| i.recovered.clone()), all(|i| i.damage.deleted.into_iter().chain(i.deleted_since).collect()));
            let less =
                |ranges: &[Range], others: &[Range]| Vec::from_iter(ranges.iter().flat_map(|it| it.without(others)));
            let missing = less(&all(|i| i.damage.missed().collect()), &recovered);
            let recoverable = Range::total(&less(&missing, &gone));
            sum.recovered = sum.recovered.saturating_add(Range::total(&recovered));
            sum.recoverable = sum.recoverable.saturating_add(recoverable);
            sum.gone = sum.gone.saturating_add(Range::total(&missing) - recoverable);
        }
        sum
    }

    pub fn has_missed(&self) -> bool {
        *self != Self::default()
    }
}

fn place_of(i: &Incident) -> impl Ord + Copy {
    (&i.cluster_id, i.group.as_ref().ok_or(&i.client_id), &i.topic, i.topic_id, i.partition)
}

/// "300 deleted, 600 skipped", if there is any damage.
pub fn in_words(totals: impl IntoIterator<Item = (&'static str, u64)>) -> Option<String> {
    let known = totals.into_iter().filter(|(_, total)| *total > 0);
    Some(list(known.map(|(name, total)| format!("{total} {name}")))).filter(|words| !words.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::history::tests::incident;

    #[test]
    fn an_offset_that_two_incidents_name_counts_once() {
        let skipping = |(partition, from, to): (i32, i64, i64)| {
            let damage = serde_json::from_value(json!({"skipped": {"from": from, "to": to}})).unwrap();
            Arc::new(Incident { damage, ..incident("x", partition, 0, 0) })
        };
        let incidents = [(0, 0, 100), (0, 50, 120), (0, 60, 70), (0, 200, 201), (1, 0, 10)].map(skipping);
        assert_eq!(totals(&incidents).map(|(_, total)| total), [0, 131, 0, 0]);
    }
}
