//! Which records to replay: those that incidents skipped, or a range of offsets.

use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;

use crate::cli::Failure;
use crate::cli::source::SourceArgs;
use crate::client::TopicPartition;
use crate::config::ConfigError;
use crate::engine::Incident;
use crate::history::Reach;
use crate::model::{Name, TopicId};
use crate::recovery::replay::Wanted;
use crate::recovery::tell;

const RANGE: &str = "A range of offsets, instead of an incident";

#[derive(clap::Args)]
pub struct Choice {
    /// The incident whose skipped range to deliver; the start of its id is enough; may be repeated
    #[arg(long, value_name = "ID")]
    incident: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    range: GivenRange,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["incident", "source"])]
struct GivenRange {
    /// The topic to read
    #[arg(long, help_heading = RANGE, value_parser = NonEmptyStringValueParser::new())]
    topic: Option<String>,
    /// Its partition
    #[arg(long, value_name = "N", help_heading = RANGE, value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The first offset
    #[arg(long, value_name = "OFFSET", help_heading = RANGE, value_parser = value_parser!(i64).range(0..))]
    from: Option<i64>,
    /// The offset after the last
    #[arg(long, value_name = "OFFSET", help_heading = RANGE)]
    to: Option<i64>,
    /// Refuse any other cluster
    #[arg(long, value_name = "ID", help_heading = RANGE, allow_hyphen_values = true)]
    cluster_id: Option<String>,
    /// Refuse a topic that has been created again
    #[arg(long, value_name = "ID", help_heading = RANGE, allow_hyphen_values = true)]
    topic_id: Option<TopicId>,
}

impl Choice {
    pub fn wanted(self) -> Result<Vec<Wanted>, Failure> {
        if !self.incident.is_empty() {
            let source = self.source.open()?;
            let latest = source.latest(Reach::Incidents)?;
            let skipped = |id: &String| skipped_in(&*source.find(&latest, id)?).map_err(Failure::at_run_time);
            return self.incident.iter().map(skipped).collect::<Result<_, _>>().map(Wanted::merged);
        }
        let GivenRange {
            topic: Some(topic),
            partition: Some(partition),
            from: Some(from),
            to: Some(to),
            cluster_id,
            topic_id,
        } = self.range
        else {
            return Err(ConfigError::new("give --incident ID, or all of --topic, --partition, --from and --to").into());
        };
        Ok(vec![Wanted {
            partition: TopicPartition::new(&topic, partition),
            range: from..to,
            cluster_id: cluster_id.map(Name::from),
            topic_id,
        }])
    }
}

fn skipped_in(incident: &Incident) -> Result<Wanted, String> {
    let Incident { id, damage, summary, .. } = incident;
    let skipped = damage.skipped.ok_or_else(|| format!("incident {id} has no skipped range to deliver: {summary}"))?;
    let unnamed =
        || format!("incident {id} does not know its topic's name; give --topic, --partition, --from and --to");
    let topic = incident.topic.as_ref().ok_or_else(unnamed)?;
    if let Some(deleted) = damage.deleted {
        tell(&format!("Offsets {deleted} were already deleted at the time of incident {id}, and cannot be delivered."));
    }
    Ok(Wanted {
        partition: TopicPartition::new(topic, incident.partition),
        range: skipped.from()..skipped.to(),
        cluster_id: incident.cluster_id.clone(),
        topic_id: incident.topic_id,
    })
}
