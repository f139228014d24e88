//! Whether the probe, or a hub's polling, can see the cluster as of its latest round.

use crate::coverage::{Coverage, Lapse};
use crate::model::BlindSpot;

#[derive(Default)]
pub struct Standing(Vec<Lapse>);

impl Standing {
    /// `troubles` are all that kept this round from seeing. What the round before had, and this has not, is over.
    pub fn note_round<'a>(&mut self, coverage: &Coverage, troubles: impl IntoIterator<Item = &'a BlindSpot>) {
        self.replace(troubles.into_iter().map(|spot| coverage.lapse(spot)).collect());
        if self.0.is_empty() {
            coverage.probe_answered();
        }
    }

    /// With nothing to ask, nothing goes unanswered.
    pub fn note_idle(&mut self) {
        self.replace(Vec::new());
    }

    fn replace(&mut self, lapses: Vec<Lapse>) {
        std::mem::replace(&mut self.0, lapses).into_iter().for_each(Lapse::mend);
    }
}
