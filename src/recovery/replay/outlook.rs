//! Says how long a range will stay in the log, and how long its copies will in theirs.

use std::time::Duration;

use jiff::Timestamp;

use super::{Error, Replay};
use crate::client::{self, Bounds, Config};
use crate::model::Name;
use crate::recovery::retention::{self, Retention};
use crate::recovery::tell;
use crate::report::words::roughly;

pub struct Outlook {
    /// That of the first record.
    pub age: Option<Duration>,
    pub of_originals: String,
    pub of_copies: Option<String>,
}

impl Replay {
    pub(super) async fn look_ahead(&mut self, log: Bounds) -> Result<(), Error> {
        // This also shows, before anything is written, whether we may read the topic.
        let fetched = self.reader.fetch_one_batch(self.left.start).await?;
        let first = fetched.batches.first().map(|batch| batch.header.max_timestamp);
        let written = first.filter(|&millis| millis >= 0).and_then(|millis| Timestamp::from_millisecond(millis).ok());
        let age =
            written.map(|written| Duration::try_from(Timestamp::now().duration_since(written)).unwrap_or_default());

        let config = self.config(&self.source.topic).await;
        let fate = config
            .as_ref()
            .map_or_else(|error| format!("For how long is unknown ({error})."), |config| fate(config, age));
        self.say(&format!("Offsets {} to {} are in the log. {fate}", self.left.start, self.left.end));
        if log.last_stable < self.left.end {
            tell(&format!(
                "A transaction is open at offset {}{}; nothing from there on can be read until it ends.",
                log.last_stable,
                if self.is_part { format!(" of {}", self.source) } else { String::new() }
            ));
        }
        let mut outlook = Outlook { age, of_originals: fate, of_copies: None };
        if let Some(topic) = self.target.as_ref().map(|target| target.partition.topic.clone()) {
            // Copies are dated at their delivery, so without the ACL for this only the forecast is lost.
            let config = self.config(&topic).await.unwrap_or_default();
            let fate = format!("The copies are dated at their delivery.{}", fate_of_copies(&topic, &config));
            self.say(outlook.of_copies.insert(fate));
            self.target.iter_mut().for_each(|target| target.retention = Retention::of(&config));
        }
        self.outlook = Some(outlook);
        Ok(())
    }

    async fn config(&self, topic: &Name) -> Result<Config, client::Error> {
        let mut configs = self.client.topic_configs(std::slice::from_ref(topic), &retention::KEYS).await?;
        configs.remove(topic).unwrap_or_else(|| Err(client::Error::UnknownTopic(topic.clone())))
    }
}

/// A segment goes once its newest record is too old, so the first batch's age gives the earliest moment.
fn fate(config: &Config, age: Option<Duration>) -> String {
    let Some(retention) = Retention::of(config) else { return "For how long is unknown.".to_owned() };
    let mut fate = match (retention.after, age) {
        (None, _) => "The topic has no time limit.".to_owned(),
        (Some(kept), None) => format!("The topic keeps records for {}.", roughly(kept)),
        (Some(kept), Some(age)) if age >= kept => "Retention may delete them at any moment.".to_owned(),
        (Some(kept), Some(age)) => format!("Retention may begin to delete them in about {}.", roughly(kept - age)),
    };
    fate.extend(
        retention.beyond_bytes.map(|bytes| format!(" They go sooner if the partition outgrows {bytes} bytes.")),
    );
    if retention.compacts {
        fate += " Compaction removes, and may have removed, those whose key was written again.";
    }
    fate
}

fn fate_of_copies(topic: &str, config: &Config) -> String {
    let Some(retention) = Retention::of(config) else { return String::new() };
    let limits = [
        retention.after.map(|kept| format!(" {topic} keeps them for {}.", roughly(kept))),
        retention.beyond_bytes.map(|bytes| format!(" {topic} keeps {bytes} bytes in a partition.")),
        retention.compacts.then(|| format!(" {topic} is compacted, and keeps only the last copy with each key.")),
    ];
    limits.into_iter().flatten().collect()
}
