//! How the journal is doing, and which sidecars a hub has heard in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Lapse, Spells};
use crate::model::{BlindSpot, Name, Printable, Reason};

const JOURNAL_UP: &str = "offsetwatch_journal_up";
const INSTANCES: &str = "offsetwatch_instances";

pub struct Fleet {
    spells: Spells,
    /// From the journal's failure until it is current again.
    lapse: Mutex<Option<Lapse>>,
    journal: ArcSwapOption<JournalState>,
    instances: ArcSwapOption<Vec<Instance>>,
    bookmark: ArcSwapOption<Bookmark>,
}

/// When a hub had last read all of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub topic: Name,
    pub read_until: Timestamp,
}

#[derive(Serialize)]
pub struct JournalState {
    topic: Name,
    pub state: Stage,
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Connecting,
    CatchingUp,
    Current,
    Failing,
}

#[derive(Clone, Serialize)]
pub struct Instance {
    pub instance: Name,
    /// "running", "silent" or "stopped".
    pub state: &'static str,
    pub first_heard: Timestamp,
    pub last_heard: Timestamp,
    /// The reasons of those that it has had.
    pub blind_spots: BTreeSet<String>,
    /// Those that are going on while it runs, each with its detail.
    pub blindness: BTreeMap<&'static str, String>,
}

impl Fleet {
    pub(super) fn new(spells: Spells) -> Self {
        let (lapse, journal, instances, bookmark) = Default::default();
        Self { spells, lapse, journal, instances, bookmark }
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        self.bookmark.load().as_deref().cloned()
    }

    pub fn set_bookmark(&self, bookmark: Option<Bookmark>) {
        self.bookmark.store(bookmark.map(Arc::new));
    }

    pub fn note_read_until(&self, read_until: Timestamp) {
        self.set_bookmark(self.journal().map(|journal| Bookmark { topic: journal.topic.clone(), read_until }));
    }

    pub fn open_journal(&self, topic: Name) {
        metrics::describe_gauge!(JOURNAL_UP, "Whether the journal is being written, or is read and caught up with.");
        self.journal.store(Some(Arc::new(JournalState { topic, state: Stage::Connecting, error: None })));
        self.set_journal(Stage::Connecting, None);
    }

    pub fn set_journal(&self, state: Stage, error: Option<String>) {
        let Some(before) = self.journal() else { return };
        metrics::gauge!(JOURNAL_UP).set(u8::from(state == Stage::Current));
        let mut lapse = self.lapse.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(error) = &error {
            let spot = BlindSpot::new(Reason::Journal, format!("the journal fails: {error}"));
            *lapse = Some(self.spells.hold(&spot, self.spells.time.steady()));
        } else if state == Stage::Current {
            lapse.take().into_iter().for_each(Lapse::mend);
        }
        self.journal.store(Some(Arc::new(JournalState { topic: before.topic.clone(), state, error })));
        if state == Stage::Current && before.state != state {
            tracing::info!("the journal in topic {} is up to date", Printable(&before.topic));
        }
    }

    /// `None` without a journal.
    pub fn journal(&self) -> Option<Arc<JournalState>> {
        self.journal.load_full()
    }

    pub fn is_catching_up(&self) -> bool {
        self.journal().is_some_and(|journal| journal.state == Stage::CatchingUp)
    }

    pub fn set_instances(&self, instances: Vec<Instance>) {
        metrics::describe_gauge!(INSTANCES, "Sidecars that a hub has heard in the last day.");
        for state in ["running", "silent", "stopped"] {
            let count = instances.iter().filter(|instance| instance.state == state).count();
            metrics::gauge!(INSTANCES, "state" => state).set(count as f64);
        }
        self.instances.store(Some(Arc::new(instances)));
    }

    /// `None` except in a hub.
    pub fn instances(&self) -> Option<Arc<Vec<Instance>>> {
        self.instances.load_full()
    }
}
