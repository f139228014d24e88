//! The partition that takes the copies, and whether it keeps them.

use super::{Error, bounds};
use crate::client::{Client, TopicPartition};
use crate::model::TopicId;
use crate::recovery::retention::Retention;

pub struct Target {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    /// Unknown without the ACL to read its settings.
    pub retention: Option<Retention>,
    /// No copy lies below this offset. `None` while there is no copy.
    pub copies_from: Option<i64>,
}

impl Target {
    /// Says why copies may be gone before they are read, if they may. This run has added `stored_bytes`.
    pub async fn doubt(&self, client: &Client, stored_bytes: u64) -> Result<Option<String>, Error> {
        let Self { partition, retention, copies_from: Some(from), .. } = self else { return Ok(None) };
        let log = bounds(client, partition).await?;
        Ok(match retention.and_then(|retention| retention.beyond_bytes) {
            _ if log.high_watermark <= *from => {
                Some(format!("{partition} was emptied or cut short, and has lost the copies"))
            }
            _ if log.log_start > *from => Some(format!(
                "{partition} has deleted its offsets {from} to {}, and copies may have gone with them",
                log.log_start
            )),
            Some(limit) if stored_bytes > limit => Some(format!(
                "the copies take {stored_bytes} bytes, and {partition} keeps only {limit} (retention.bytes)"
            )),
            _ => None,
        })
    }
}
