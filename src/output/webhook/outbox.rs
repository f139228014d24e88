//! What the webhook has yet to hear, gathered by event. It holds only the latest state of an incident, so
//! a receiver that comes back hears how things stand. It does no I/O and reads no clock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::{Incident, Outcome, Severity, State};
use crate::model::{BlindSpot, Budget, Name, Part, Reason};
use crate::report::event::{Event, Likeness};

/// An event is told once nothing has been added to it for this long, so that it has its partitions and damage.
const QUIET_FOR: Duration = Duration::from_secs(2);
const LONGEST_GATHERING: Duration = Duration::from_secs(10);
/// A stuck reader's loss grows with each step of retention, which is no reason for a message each time.
const GROWTH_WAITS_FOR: Duration = Duration::from_secs(300);

pub struct Outbox {
    min_severity: Severity,
    /// As many as the engine follows.
    open: HashMap<Name, Arc<Incident>>,
    waiting: BTreeMap<Subject, Batch>,
    waiting_count: usize,
    /// In bytes. Most incidents that wait are shared with the API.
    room: usize,
}

/// What one message is about. It never calls a loss recovered because another of its event was.
type Subject = (Likeness, Option<Outcome>);

fn subject(incident: &Incident) -> Subject {
    (Likeness::of(incident), incident.outcome)
}

struct Batch {
    incidents: HashMap<Name, Arc<Incident>>,
    /// When the last urgent change came.
    stirred_at: Option<Instant>,
    deadline: Instant,
}

impl Outbox {
    pub fn new(min_severity: Severity, budget: Budget) -> Self {
        Self {
            min_severity,
            open: HashMap::new(),
            waiting: BTreeMap::new(),
            waiting_count: 0,
            room: budget.of(Part::Engine) / 5,
        }
    }

    pub fn note(&mut self, incident: &Arc<Incident>, is_news: bool, now: Instant) -> Result<(), BlindSpot> {
        if incident.severity < self.min_severity && !self.open.contains_key(&incident.id) {
            return Ok(());
        }
        let before = match incident.state {
            State::Open => self.open.insert(incident.id.clone(), incident.clone()),
            State::Resolved => self.open.remove(&incident.id),
        };
        let before = before.as_deref();
        let headline = |i: &Incident| (subject(i), i.severity, i.damage.done().map(|(_, range)| range.is_some()));
        let has_grown = is_news && before.is_some_and(|before| before.damage.done() != incident.damage.done());
        let has_moved = before.is_some_and(|before| subject(before) != subject(incident) && self.withdraw(before));
        let is_urgent = has_moved || (is_news && before.is_none_or(|before| headline(before) != headline(incident)));
        let batch = self.waiting.get(&subject(incident));
        let is_waiting = batch.is_some_and(|batch| batch.incidents.contains_key(&incident.id));
        if !(is_urgent || has_grown || is_waiting) {
            return Ok(());
        }
        if !is_waiting && self.waiting_count >= self.room / incident.bytes() {
            let detail = "too many incidents are waiting for the webhook; it will not hear of further ones";
            return Err(BlindSpot::new(Reason::Webhook, detail));
        }
        let batch = self.add(incident.clone(), now + if is_urgent { LONGEST_GATHERING } else { GROWTH_WAITS_FOR });
        batch.stirred_at = is_urgent.then_some(now).or(batch.stirred_at);
        Ok(())
    }

    pub fn forget(&mut self, id: &str) {
        self.open.remove(id);
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.waiting.values().map(Batch::due_at).min()
    }

    /// The event that is due first.
    pub fn take(&mut self) -> Option<Event> {
        let key = self.waiting.iter().min_by_key(|(_, batch)| batch.due_at())?.0.clone();
        let batch = self.waiting.remove(&key)?;
        self.waiting_count -= batch.incidents.len();
        Event::of(batch.incidents.into_values().collect())
    }

    /// It goes behind what is already due, so that one message which always fails keeps back no other.
    pub fn put_back(&mut self, event: Event, now: Instant) {
        for sent in event.incidents {
            // One that has resolved meanwhile is already waiting as that.
            let latest = if sent.state == State::Open { self.open.get(&sent.id).cloned() } else { Some(sent) };
            latest.into_iter().for_each(|incident| _ = self.add(incident, now));
        }
    }

    pub fn open(&self) -> Vec<Arc<Incident>> {
        self.open.values().cloned().collect()
    }

    fn add(&mut self, incident: Arc<Incident>, deadline: Instant) -> &mut Batch {
        let empty = || Batch { incidents: HashMap::new(), stirred_at: None, deadline };
        let batch = self.waiting.entry(subject(&incident)).or_insert_with(empty);
        batch.deadline = batch.deadline.min(deadline);
        self.waiting_count += usize::from(batch.incidents.insert(incident.id.clone(), incident).is_none());
        batch
    }

    /// Returns whether it was waiting.
    fn withdraw(&mut self, incident: &Incident) -> bool {
        let key = subject(incident);
        let Some(batch) = self.waiting.get_mut(&key) else { return false };
        let was_waiting = batch.incidents.remove(&incident.id).is_some();
        self.waiting_count -= usize::from(was_waiting);
        if batch.incidents.is_empty() {
            self.waiting.remove(&key);
        }
        was_waiting
    }
}

impl Batch {
    fn due_at(&self) -> Instant {
        self.stirred_at.map_or(self.deadline, |at| self.deadline.min(at + QUIET_FOR))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::history::tests::incident;

    fn skipping(to: i64) -> Arc<Incident> {
        let damage = serde_json::from_value(json!({"skipped": {"from": 0, "to": to}})).unwrap();
        Arc::new(Incident { damage, ..incident("a", 0, 0, 0) })
    }

    #[test]
    fn an_event_is_due_once_it_is_quiet_or_has_gathered_for_long_enough() {
        let (mut outbox, start) = (Outbox::new(Severity::Warning, Budget::default()), Instant::now());
        for partition in 0..200 {
            let now = start + Duration::from_millis(partition as u64 * 45);
            outbox.note(&Arc::new(incident(&partition.to_string(), partition, 0, 0)), true, now).unwrap();
            assert_eq!(outbox.due_at(), Some((now + QUIET_FOR).min(start + LONGEST_GATHERING)));
        }
        assert_eq!((outbox.take().unwrap().partitions(), outbox.due_at()), (200, None));
    }

    #[test]
    fn growth_waits_and_notes_repeats_and_memories_are_not_told() {
        let (mut outbox, now) = (Outbox::new(Severity::Warning, Budget::default()), Instant::now());
        let note = Incident { severity: Severity::Info, ..incident("note", 1, 0, 0) };
        for (incident, is_news) in [(skipping(10), false), (skipping(10), true), (Arc::new(note), true)] {
            outbox.note(&incident, is_news, now).unwrap();
        }
        assert_eq!((outbox.due_at(), outbox.open().len()), (None, 1));
        outbox.note(&skipping(20), true, now).unwrap();
        assert_eq!(outbox.due_at(), Some(now + GROWTH_WAITS_FOR));
    }

    #[test]
    fn a_failed_message_does_not_reopen_what_has_resolved() {
        let (mut outbox, now) = (Outbox::new(Severity::Warning, Budget::default()), Instant::now());
        outbox.note(&skipping(10), true, now).unwrap();
        let failed = outbox.take().unwrap();
        outbox.note(&Arc::new(Incident { state: State::Resolved, ..(*skipping(10)).clone() }), true, now).unwrap();
        outbox.put_back(failed, now);
        let states: Vec<_> = std::iter::from_fn(|| outbox.take()).map(|event| event.worst.state).collect();
        assert_eq!(states, [State::Resolved]);
    }

    #[test]
    fn it_is_bounded_and_says_so() {
        let (mut outbox, now) = (Outbox::new(Severity::Warning, Budget::default()), Instant::now());
        let over = Incident { state: State::Resolved, ..incident("", 0, 0, 0) };
        let most = outbox.room / over.bytes();
        let numbered = (0..most + 5).map(|id| Arc::new(Incident { id: id.to_string().into(), ..over.clone() }));
        assert_eq!(numbered.filter(|incident| outbox.note(incident, true, now).is_err()).count(), 5);
        assert_eq!((outbox.take().unwrap().incidents.len(), outbox.waiting_count), (most, 0));
    }
}
