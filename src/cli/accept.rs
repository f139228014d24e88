//! `offsetwatch accept`: closes losses that will not be recovered.

use clap::builder::NonEmptyStringValueParser;

use super::source::UrlArgs;
use super::{Failure, printing};
use crate::config::ConfigError;
use crate::engine::{Incident, MAX_REASON_CHARS, Outcome, Range};
use crate::history::{Accept, Reach};
use crate::model::{Name, Printable};
use crate::report::words::count;

const EXAMPLES: &str = "Examples:
  offsetwatch accept 583d349f0ef8 --reason 'the producer has sent them again'
  offsetwatch accept --group billing --reason 'test data' --url http://offsetwatch-hub:9640";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("losses").required(true))]
pub struct Args {
    /// The incidents to close; the start of an id is enough
    #[arg(value_name = "ID", group = "losses")]
    ids: Vec<String>,
    /// Close every open or expired loss of this group that is above info
    #[arg(long, group = "losses", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Why its records need not come back, in up to 500 characters; it is kept with the incident for good
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    source: UrlArgs,
}

pub fn run(Args { ids, group, reason, source }: Args) -> Result<(), Failure> {
    if !(1..=MAX_REASON_CHARS).contains(&reason.trim().chars().count()) {
        return Err(ConfigError::new(format!("--reason: say why, in at most {MAX_REASON_CHARS} characters")).into());
    }
    let source = source.open()?;
    let latest = source.latest(Reach::Incidents)?;
    let incidents = ids.iter().map(|id| source.find(&latest, id).map(|incident| incident.id.clone()));
    let request = Accept { incidents: incidents.collect::<Result<_, _>>()?, group: group.map(Name::from), reason };
    let incidents = source.accept(&request)?;
    let mut lines = Vec::from_iter(incidents.iter().map(|incident| describe(incident)));
    let left: u64 = incidents.iter().map(|incident| Range::total(&incident.recoverable())).sum();
    lines.extend(
        (left > 0).then(|| format!("The log still has {} of that, which replay can deliver.", count(left, "offset"))),
    );
    printing::print(&String::from_iter(lines.iter().map(|line| format!("{}\n", Printable(line)))))?;
    match incidents.iter().filter(|incident| incident.outcome.is_none()).count() {
        0 => Ok(()),
        open => Err(Failure::Found(format!("{} stayed open, since more is being lost", count(open, "incident")))),
    }
}

fn describe(incident: &Incident) -> String {
    let Incident { id, topic, partition, outcome, outcome_reason, .. } = incident;
    let place = format!("{id} on {}/{partition}", topic.as_deref().unwrap_or("?"));
    let missing = count(Range::total(&incident.missing()), "offset");
    match outcome {
        Some(Outcome::Accepted) => {
            format!("{place} is accepted, with {missing} missing: {}", outcome_reason.as_deref().unwrap_or_default())
        }
        Some(outcome) => format!("{place} needs no acceptance: its outcome is {}.", <&str>::from(outcome)),
        None => format!("{place} is still open, with {missing} missing."),
    }
}
