//! What the recorder does only for a journal, or only in a hub.

use super::{Recorder, State};
use crate::engine::{self};
use crate::history::PackedRecord;
use crate::history::outlet::{Batch, Outlet};
use crate::history::record::Record;

impl Recorder {
    pub fn publish_to(&self, journal: Outlet) {
        let mut state = self.state();
        (state.journal, state.tracker.has_journal) = (Some(journal), true);
    }

    /// Positions are still taken, so that `export` can look back on them.
    pub fn mute(&self) {
        self.state().is_muted = true;
    }

    /// Stands in for a checkpoint while muted, when the time is the journal's.
    pub fn note_interval(&self) {
        self.state().tracker.take_changed();
    }

    /// Writes how things now stand.
    pub fn unmute(&self) {
        let mut state = self.state();
        state.is_muted = false;
        state.tracker.mark_all_changed();
        state.write_part();
    }
}

impl State {
    /// They must not age out of the journal while they last.
    pub(super) fn publish_open_incidents(&mut self) {
        if self.journal.is_some() {
            let (at, all) = (self.stamp(), self.incidents.incidents().into_iter());
            let open = all.filter(|incident| incident.state == engine::State::Open);
            self.publish(Vec::from_iter(open.map(|incident| Record::Incident { at, incident })));
        }
    }

    pub(super) fn make_up_for_journal(&mut self) {
        if self.journal.as_ref().is_some_and(Outlet::take_wish_for_snapshot) {
            let snapshot = self.snapshot();
            self.journal.as_ref().inspect(|journal| journal.send(snapshot));
        } else if self.journal_of_hub.as_ref().is_some_and(Outlet::take_wish_for_snapshot) {
            let records = self.recovery_records();
            self.publish_recoveries(records);
        }
    }

    pub(super) fn publish(&self, records: Vec<impl Into<PackedRecord>>) {
        if let Some(journal) = self.journal.as_ref().filter(|_| !records.is_empty()) {
            journal.send(Batch::of(records));
        }
    }
}
