//! The Kafka topic through which sidecars tell a hub what they see. `docs/reference.md` describes its records.
//!
//! ```text
//! recorder ─ outlet ─ publisher ─ backlog ─ the topic ─ follower ─ hub
//! ```
//!
//! Only [`recoveries`] go both ways.

mod backlog;
mod entry;
mod follower;
mod publisher;
pub mod recoveries;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::Arc;

pub use entry::{Content, Entry, Unusable};
#[cfg(test)]
pub use entry::{Draft, Envelope};
#[cfg(test)]
pub use follower::READ_AGAIN;
pub use follower::{Delivery, Follower};
pub use publisher::Publisher;

use crate::client::{self, Client, Error};
use crate::coverage::{Coverage, Stage};
use crate::model::{BlindSpot, HostPort, Name, Reason};

#[derive(Clone)]
pub struct Journal {
    pub bootstrap: Vec<HostPort>,
    pub topic: Name,
    pub settings: Arc<client::Settings>,
}

impl Journal {
    fn client(&self) -> Client {
        Client::new(self.bootstrap.clone(), self.settings.clone())
    }

    /// `doing` is "written" or "read".
    fn report(&self, doing: &str, error: &Error, coverage: &Coverage) {
        let advice = match error {
            Error::UnknownTopic(_) => "; offsetwatch does not create it: see docs/deployment.md#running-a-hub",
            Error::WantsCredentials { .. } | Error::WantsTls { .. } => " or journal.command_config",
            _ => "",
        };
        coverage.fleet.set_journal(Stage::Failing, Some(error.to_string()));
        coverage.report(BlindSpot::new(Reason::Journal, format!("the journal cannot be {doing}: {error}{advice}")));
    }
}
