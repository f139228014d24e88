//! One event opens an incident on each partition that it hits. People want to hear of it once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::damage::{in_words, totals};
use super::words::count;
use super::{or_unknown, place, reader};
use crate::engine::{Incident, Kind, Outcome, Severity, State};
use crate::history::MAX_EVENT_SPREAD;
use crate::model::Name;

/// What the incidents of an event have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    cluster_id: Option<Name>,
    /// The group, or else the client id.
    reader: Result<Name, Option<Name>>,
    kind: Kind,
    state: State,
    is_note: bool,
}

impl Likeness {
    pub fn of(incident: &Incident) -> Self {
        Self {
            cluster_id: incident.cluster_id.clone(),
            reader: incident.group.clone().ok_or_else(|| incident.client_id.clone()),
            kind: incident.kind,
            state: incident.state,
            is_note: incident.severity == Severity::Info,
        }
    }

    /// A loss stays one event while its partitions are recovered or accepted one by one.
    pub fn whole(incident: &Incident) -> Self {
        let state = if incident.needs_closing() { State::Open } else { incident.state };
        Self { state, ..Self::of(incident) }
    }
}

pub struct Event {
    /// It speaks for the rest.
    pub worst: Arc<Incident>,
    /// By topic and partition.
    pub incidents: Vec<Arc<Incident>>,
}

/// Open ones first, then the most severe, then the newest.
pub fn fold(incidents: impl IntoIterator<Item = Arc<Incident>>) -> Vec<Event> {
    fold_by(Likeness::of, incidents)
}

pub fn fold_whole(incidents: impl IntoIterator<Item = Arc<Incident>>) -> Vec<Event> {
    fold_by(Likeness::whole, incidents)
}

fn fold_by(likeness: fn(&Incident) -> Likeness, incidents: impl IntoIterator<Item = Arc<Incident>>) -> Vec<Event> {
    let mut alike: BTreeMap<Likeness, Vec<Arc<Incident>>> = BTreeMap::new();
    incidents.into_iter().for_each(|incident| alike.entry(likeness(&incident)).or_default().push(incident));
    let mut events = Vec::new();
    for mut incidents in alike.into_values() {
        incidents.sort_by_key(|incident| incident.first_seen);
        let runs = incidents.chunk_by(|a, b| b.first_seen.duration_since(a.first_seen) <= MAX_EVENT_SPREAD);
        events.extend(runs.filter_map(|run| Event::of(run.to_vec())));
    }
    events.sort_by_key(|Event { worst, .. }| (worst.state, Reverse(worst.severity), Reverse(worst.first_seen)));
    events
}

impl Event {
    pub fn of(mut incidents: Vec<Arc<Incident>>) -> Option<Self> {
        incidents.sort_by(|a, b| (&a.topic, a.partition, &a.id).cmp(&(&b.topic, b.partition, &b.id)));
        let harm = |i: &&Arc<Incident>| {
            let [deleted, skipped, replayed] = i.damage.done().map(|(_, range)| range.map_or(0, |range| range.count()));
            // Once all are closed, the one that ended worst speaks for them.
            let ending =
                [Outcome::Recovered, Outcome::Accepted].iter().position(|it| i.outcome == Some(*it)).unwrap_or(2);
            Reverse((i.state == State::Open, ending, i.severity, deleted.saturating_add(skipped), replayed))
        };
        Some(Self { worst: incidents.iter().min_by_key(harm)?.clone(), incidents })
    }

    pub fn reader(&self) -> String {
        reader(&self.worst.group, &self.worst.client_id)
    }

    pub fn topics(&self) -> BTreeSet<&Name> {
        self.incidents.iter().filter_map(|incident| incident.topic.as_ref()).collect()
    }

    pub fn partitions(&self) -> usize {
        self.incidents.iter().map(|i| (&i.topic, i.topic_id, i.partition)).collect::<BTreeSet<_>>().len()
    }

    /// "orders/3", "12 partitions of orders" or "40 partitions of 3 topics".
    pub fn place(&self) -> String {
        match (self.partitions(), self.topics()) {
            (1, _) => place(&self.worst),
            (many, topics) if topics.len() > 1 => format!("{many} partitions of {}", count(topics.len(), "topic")),
            (many, topics) => format!("{many} partitions of {}", or_unknown(topics.first())),
        }
    }

    /// "billing: offset_lost on 12 partitions of orders; offsets: 600 skipped".
    pub fn headline(&self) -> String {
        let damage = in_words(totals(&self.incidents)).map(|damage| format!("; offsets: {damage}")).unwrap_or_default();
        format!("{}: {} on {}{damage}", self.reader(), <&str>::from(self.worst.kind), self.place())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::incident;

    #[test]
    fn partitions_fold_into_one_event_unless_the_group_the_state_or_the_hour_differs() {
        let mut incidents: Vec<_> =
            (0..3).map(|partition| incident(&format!("a{partition}"), partition, 0, 0)).collect();
        incidents.push(Incident { state: State::Resolved, ..incident("over", 3, 0, 0) });
        incidents.push(Incident { group: Some("audit".into()), severity: Severity::Warning, ..incident("b", 0, 0, 0) });
        incidents.push(incident("later", 0, 0, 3600));
        let headlines: Vec<_> = fold(incidents.into_iter().map(Arc::new)).iter().map(Event::headline).collect();
        let expected = [
            "billing: offset_lost on orders/0",
            "billing: offset_lost on 3 partitions of orders",
            "audit: offset_lost on orders/0",
            "billing: offset_lost on orders/3",
        ];
        assert_eq!(headlines, expected);
    }
}
