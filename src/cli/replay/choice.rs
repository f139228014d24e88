//! Which records to replay: those that a group or its incidents skipped, or a range of offsets.

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;

use crate::cli::Failure;
use crate::cli::source::SourceArgs;
use crate::client::TopicPartition;
use crate::config::ConfigError;
use crate::engine::{Incident, Place};
use crate::history::{Claim, Latest, Reach};
use crate::model::{Name, TopicId};
use crate::recovery::replay::reporter::{self, Reporter};
use crate::recovery::replay::{Known, Owed, Wanted};
use crate::recovery::tell;

const ONLY_HERE: &str = "Only this machine will know of the copies, and the loss stays open.";
const RANGE: &str = "A range of offsets, instead of a group or an incident";

#[derive(clap::Args)]
pub struct Choice {
    /// Deliver all that this group has skipped and not got back, on every partition
    #[arg(long, conflicts_with_all = ["incident", "resume_from"], value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The incident whose skipped range to deliver; the start of its id is enough; may be repeated
    #[arg(long, value_name = "ID")]
    incident: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    range: GivenRange,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["group", "incident", "source"])]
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

pub enum Chosen {
    Group(Name),
    Ranges(Vec<Wanted>),
}

impl Choice {
    /// With `is_copying`, the source is claimed before it is asked what is back, and must be told of the copies.
    pub fn open(self, is_copying: bool) -> Result<(Chosen, Owed, Option<Reporter>), Failure> {
        if self.group.is_none() && self.incident.is_empty() {
            return Ok((Chosen::Ranges(vec![self.range.wanted()?]), Owed::new(Latest::default(), &[]), None));
        }
        let (source, group) = (self.source.open()?, self.group.map(Name::from));
        let latest = source.latest(if group.is_some() { Reach::Latest } else { Reach::Incidents })?;
        let incidents = self.incident.iter().map(|id| source.find(&latest, id)).collect::<Result<Vec<_>, _>>()?;
        let wanted =
            incidents.iter().map(|it| skipped_in(it)).collect::<Result<_, _>>().map_err(Failure::at_run_time)?;
        if let Some(group) = group.as_ref().filter(|group| !Owed::knows(&latest, group)) {
            return Err(Failure::at_run_time(format!(
                "{source} knows no group `{group}`; `offsetwatch groups` lists those that it does"
            )));
        }
        let groups = BTreeSet::from_iter(incidents.iter().map(|it| it.group.clone()).chain(group.clone().map(Some)));
        let mut claim = Some(Claim::new(groups.into_iter().collect())).filter(|_| is_copying && source.can_be_told());
        match claim.as_mut().map(|claim| reporter::claim(&source, claim)) {
            Some(Err(error)) if group.is_some() => {
                let problem = format!(
                    "{error}; nothing was delivered, since a second run would not know of it. --incident delivers without that"
                );
                return Err(Failure::at_run_time(problem));
            }
            Some(Err(error)) => {
                claim = None;
                tell(&format!("Warning: {error}. {ONLY_HERE}"));
            }
            None if is_copying => tell(&format!("Warning: a log cannot be told of the copies. {ONLY_HERE}")),
            Some(Ok(())) | None => {}
        }
        let recoveries = source.recoveries(&latest)?;
        let reporter = claim.map(|claim| Reporter::start(source, claim));
        Ok((
            group.map_or_else(|| Chosen::Ranges(Wanted::merged(wanted)), Chosen::Group),
            Owed::new(latest, &recoveries),
            reporter,
        ))
    }
}

impl GivenRange {
    fn wanted(self) -> Result<Wanted, Failure> {
        let GivenRange {
            topic: Some(topic),
            partition: Some(partition),
            from: Some(from),
            to: Some(to),
            cluster_id,
            topic_id,
        } = self
        else {
            return Err(ConfigError::new(
                "give --group GROUP, --incident ID, or all of --topic, --partition, --from and --to",
            )
            .into());
        };
        Ok(Wanted {
            partition: TopicPartition::new(&topic, partition),
            range: from..to,
            cluster_id: cluster_id.map(Name::from),
            topic_id,
            known: Known::default(),
        })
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
        known: Known { places: vec![Place::of_incident(incident)], ..Known::default() },
    })
}
