//! Recoveries come from the API, the state folder, the journal and the engine. The recorder is where they meet: it
//! writes them out at once, and holds them until the engine's thread comes for them.

use std::sync::Arc;

use super::{Recorder, State};
use crate::engine::{Input, Place, Recovery};
use crate::history::outlet::{Batch, Outlet};
use crate::history::record::Record;

impl Recorder {
    /// A hub writes nothing else to the journal.
    pub fn publish_recoveries_to(&self, journal: Outlet) {
        self.state().journal_of_hub = Some(journal);
    }

    /// One that this process is the first to hear of.
    pub fn note_recovery(&self, recovery: &Recovery) {
        let mut state = self.state();
        let records = Vec::from_iter(state.add_recovery(recovery));
        state.publish_recoveries(records);
    }

    /// One from the journal, where it need not be written again.
    pub fn learn_recovery(&self, recovery: &Recovery) {
        self.state().add_recovery(recovery);
    }

    pub fn recoveries(&self) -> Vec<Arc<Recovery>> {
        self.state().incidents.recoveries.all().cloned().collect()
    }

    /// What the engine has yet to hear. It should be given a tick next.
    pub fn take_recoveries(&self) -> Option<Input> {
        let state = &mut *self.state();
        state.is_engine_behind |= !state.untaken.is_empty();
        let untaken = std::mem::take(&mut state.untaken);
        (!untaken.is_empty()).then(|| Input::Recovered(untaken.into_values().collect()))
    }

    /// Whether the incidents and the positions show every recovery so far.
    pub fn shows_recoveries(&self) -> bool {
        let state = self.state();
        state.untaken.is_empty() && !state.is_engine_behind
    }
}

impl State {
    /// Gives its record, if it was news.
    pub(super) fn add_recovery(&mut self, recovery: &Recovery) -> Option<Record> {
        let recovery = self.incidents.recoveries.merge(recovery)?;
        self.untaken.insert(Place::clone(&recovery.place), recovery.clone());
        let record = Record::Recovery { at: self.stamp(), instance: self.instance.clone(), recovery };
        for outlet in self.folder.iter().chain(self.stdout.iter().filter(|_| !self.is_muted)) {
            outlet.send(Batch::of([record.clone()]));
        }
        Some(record)
    }

    pub(super) fn recovery_records(&mut self) -> Vec<Record> {
        let at = self.stamp();
        self.incidents.recovery_records(at, &self.instance)
    }

    pub(super) fn publish_recoveries(&self, records: Vec<Record>) {
        if let Some(journal) = self.journal.as_ref().or(self.journal_of_hub.as_ref()).filter(|_| !records.is_empty()) {
            journal.send(Batch::of(records));
        }
    }
}
