//! offsetwatch's own Kafka client: a dozen kinds of request, and no group membership.
//! rdkafka would add a second TLS stack for that little.
//!
//! A question about many partitions or groups gives a stream with one result for each, in the order in
//! which their brokers answer. Collect it into a map to wait for all.

mod alter_commits;
mod commits;
mod configs;
mod connection;
mod error;
mod groups;
mod iam;
mod log_offsets;
mod metadata;
mod oauth;
mod partition;
mod pool;
mod reader;
mod records;
mod rights;
mod routing;
mod sasl;
mod settings;
mod throttle;
mod writer;

use std::sync::Arc;

pub use commits::Commit;
pub use configs::Config;
use error::Operation;
pub use error::{Acl, Error, Resource};
pub use groups::{Member, Membership};
use kafka_protocol::protocol::StrBytes;
pub use log_offsets::Bounds;
pub use metadata::{Metadata, Partition, Topic};
pub use partition::TopicPartition;
use pool::Pool;
pub use reader::Reader;
pub use records::{Batch, Record};
pub use routing::Answers;
pub use settings::Settings;
pub use writer::Writer;

use crate::model::HostPort;

/// Cheap to clone. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pool: Arc<Pool>,
}

impl Client {
    /// Connects only once it is asked something.
    pub fn new(bootstrap: Vec<HostPort>, settings: Arc<Settings>) -> Self {
        Self { pool: Arc::new(Pool::new(bootstrap, settings)) }
    }

    /// Tries each address once, so that a wrong one is reported at once.
    pub async fn connect(bootstrap: Vec<HostPort>, settings: Arc<Settings>) -> Result<Self, Error> {
        let client = Self::new(bootstrap, settings);
        client.try_metadata(Some(&[])).await?;
        Ok(client)
    }

    /// Closes the connections that are not in use.
    pub fn hang_up(&self) {
        self.pool.hang_up();
    }

    pub fn settings(&self) -> &Settings {
        &self.pool.settings
    }
}

/// Text for any of kafka-protocol's string types.
fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
