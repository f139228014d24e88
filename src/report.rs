//! History as people read it: tables for a terminal, an incident's story, and a post-mortem.
//!
//! Names come from the wire, and a log can hold anything, so all text is escaped on its way out.

pub mod advice;
pub mod audit;
pub mod damage;
pub mod event;
pub mod groups;
pub mod incidents;
mod markdown;
pub mod moment;
pub mod post_mortem;
pub mod prose;
mod table;
pub mod watched;
pub mod words;

use jiff::Timestamp;

use crate::engine::Incident;
use crate::model::{Name, TopicId};

/// What a table shows for something unknown, as Kafka's own tools do.
const UNKNOWN: &str = "-";

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

pub fn reader(group: &Option<Name>, client_id: &Option<Name>) -> String {
    group.as_deref().map_or_else(|| format!("(client {})", or_unknown(client_id.as_ref())), str::to_owned)
}

/// Its id, until a Metadata reply has named it.
pub fn topic(name: &Option<Name>, id: Option<TopicId>) -> String {
    name.as_deref().map_or_else(|| or_unknown(id), str::to_owned)
}

/// "orders/3".
pub fn place(incident: &Incident) -> String {
    format!("{}/{}", topic(&incident.topic, incident.topic_id), incident.partition)
}

/// "45s", "12m", "3h", "9d".
pub fn short_duration(seconds: i64) -> String {
    let unit = [(86_400, 'd'), (3_600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= 2 * size);
    let (size, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds.max(0) / size)
}

pub fn age(at: Timestamp) -> String {
    short_duration(Timestamp::now().duration_since(at).as_secs())
}
