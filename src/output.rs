//! Where the engine's events go. None of this runs on a forwarding thread.

pub mod api;
mod audit;
mod compressed;
mod exposition;
pub mod log;
pub mod metrics;
mod page;
pub mod stdout;
#[cfg(test)]
mod tests;
mod views;
pub mod webhook;

use std::sync::Arc;

pub use views::Views;
use webhook::Webhook;

use crate::coverage::Coverage;
use crate::engine::{Event, PackedPosition};
use crate::history::Recorder;
use crate::probe::Inbox;

pub struct Outputs {
    pub views: Arc<Views>,
    pub coverage: Coverage,
    pub history: Recorder,
    pub webhook: Option<Webhook>,
    pub probe: Inbox,
}

impl Outputs {
    /// Only its views and its coverage show anything.
    #[cfg(test)]
    pub fn unconnected(coverage: Coverage) -> Self {
        let when_full = crate::model::BlindSpot::new(crate::model::Reason::OutputBlocked, "");
        let (stdout, _) = crate::history::outlet::channel(coverage.clone(), when_full);
        let history = Recorder::new("a".into(), std::time::Duration::from_secs(30), coverage.clone(), stdout);
        Self { views: Arc::default(), coverage, history, webhook: None, probe: Inbox::closed() }
    }

    pub fn publish(&self, event: Event) {
        match event {
            Event::Incident { incident, is_news } => {
                self.views.set_incident(incident.clone());
                self.webhook.iter().for_each(|webhook| webhook.note(&incident, is_news));
                self.history.note_incident(incident, is_news);
            }
            Event::IncidentForgotten(id) => {
                self.views.forget_incident(&id);
                self.history.forget_incident(&id);
                self.webhook.iter().for_each(|webhook| webhook.forget(&id));
            }
            Event::Position(key, position) => {
                // The views and the history share one copy.
                let packed = position.as_deref().map(PackedPosition::from);
                let before = self.views.set_position(key, packed.clone());
                self.history.note_position(before.as_ref(), position.as_deref().zip(packed));
            }
            Event::Recovery(recovery) => self.history.note_recovery(&recovery),
            Event::Count(labels, counter, amount) => {
                if let Err(spot) = self.views.count(labels, counter, amount) {
                    self.coverage.report(spot);
                }
            }
            Event::Took(what, duration) => metrics::took(what, duration),
            Event::Coordinator(labels, answers) => self.views.set_coordinator(labels, answers),
            Event::Probe(questions) => self.probe.ask(questions),
            Event::Blind(spot) => self.coverage.report(spot),
        }
    }
}
