//! The topics that Kafka Streams makes for itself. Their names begin with the application's id, which is its group.

/// The last two serve joins on a foreign key.
const REPARTITION_ENDINGS: [&str; 3] =
    ["-repartition", "-subscription-registration-topic", "-subscription-response-topic"];

/// Streams deletes from these what it has committed, so the log start follows the commit by design.
pub fn is_purged_by(topic: &str, group: &str) -> bool {
    is_repartition(topic) && topic.strip_prefix(group).is_some_and(|rest| rest.starts_with('-'))
}

/// A changelog is read without a group.
pub fn is_internal(topic: &str) -> bool {
    is_repartition(topic) || topic.ends_with("-changelog")
}

fn is_repartition(topic: &str) -> bool {
    REPARTITION_ENDINGS.iter().any(|ending| topic.ends_with(ending))
}
