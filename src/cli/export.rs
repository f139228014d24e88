//! `offsetwatch export`: a plan on stdout, and on stderr how far it can be trusted.

use jiff::Timestamp;

use super::printing::{note, print};
use super::source::SourceArgs;
use super::{Failure, moment};
use crate::config::ConfigError;
use crate::history::{Reach, Source};
use crate::model::Name;
use crate::recovery::export::{Collector, Export, Moment, Refusal};
use crate::report::words::count;

const EXAMPLES: &str = "Examples:
  offsetwatch export --group billing > now.csv
  offsetwatch export --group billing --at 2h --state-dir /var/lib/offsetwatch
  kubectl logs -l app=billing -c offsetwatch --tail=-1 |
    offsetwatch export --group billing --before-incident 583d349f0ef8 --format json --from-log -

--before-incident covers the whole event, on all of the group's partitions. A lost offset that no checkpoint
caught has no leader epoch or metadata. CSV refuses names that a spreadsheet or a terminal would act on.

The exit status is 3 if it wrote a plan that is known to lack some partitions, and 1 if it knows no commit.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Whose offsets to write [default: the incident's group]
    #[arg(long, required_unless_present = "before_incident")]
    group: Option<Name>,
    /// As they were at 2026-12-25T02:10:00Z, or 90m ago [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment::parse, conflicts_with = "before_incident")]
    at: Option<Timestamp>,
    /// As they were just before this incident; for offset_lost, the offsets that were lost
    #[arg(long, value_name = "ID")]
    before_incident: Option<String>,
    /// The cluster, if the group is known in several
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    cluster: Option<Name>,
    #[arg(long, value_enum, default_value_t = Format::Csv)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For `restore`, and for kafka-consumer-groups --reset-offsets --from-file
    Csv,
    /// For `restore`; it also keeps cluster id, topic id, leader epoch and metadata
    Json,
}

pub fn run(Args { mut group, at, before_incident, mut cluster, format, source }: Args) -> Result<(), Failure> {
    let mut source = source.open()?;
    let mut moment = at.map_or(Moment::Now, Moment::At);
    if let Some(id) = before_incident {
        source.allow_rereading()?;
        let latest = source.latest(Reach::Incidents)?;
        let incident = source.find(&latest, &id)?;
        group = group.or(incident.group.clone());
        if incident.group == group {
            cluster = cluster.or(incident.cluster_id.clone());
        } else if let Some(other) = &incident.group {
            return Err(
                ConfigError::new(format!("incident {id} is of the group `{other}`; use --at for another")).into()
            );
        }
        moment = Moment::Before(latest.event_of(&incident));
    }
    let group = group.ok_or_else(|| ConfigError::new("that incident has no known group; give one with --group"))?;
    let looks_back = !matches!(moment, Moment::Now);
    let mut collector = Collector::new(group.clone(), cluster, moment, source.order());
    source.read(Reach::CommitsOf(&group), &mut |record| collector.add(record))?;
    let Export { plan, seen, mut gaps, warnings } =
        collector.finish().map_err(|refusal| explain(refusal, &group, &source))?;
    let text = match format {
        Format::Csv => plan.to_csv().map_err(Failure::at_run_time)?,
        Format::Json => plan.to_json().map_err(Failure::at_run_time)?,
    };
    print(&text)?;

    let seen = seen.map_or_else(String::new, |(oldest, newest)| match oldest.as_second() == newest.as_second() {
        true => format!(", as seen at {newest:.0}"),
        false => format!(", as seen between {oldest:.0} and {newest:.0}"),
    });
    note(&format!("exported {} of {group}{seen}", count(plan.offsets.len(), "offset")));
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    if gaps.is_empty() {
        return Ok(());
    }
    gaps.extend((looks_back && source.is_running_process()).then(|| SHORT_MEMORY.to_owned()));
    Err(Failure::Found(format!("INCOMPLETE: {}", gaps.join("; "))))
}

const SHORT_MEMORY: &str =
    "a running offsetwatch serves only recent commits; --state-dir and --from-log reach further back";

fn explain(refusal: Refusal, group: &str, source: &Source) -> Failure {
    let hint = match refusal {
        Refusal::TooEarly(_) if source.is_running_process() => format!("; {SHORT_MEMORY}"),
        Refusal::UnknownGroup => "; `offsetwatch groups` lists those that are".to_owned(),
        _ => String::new(),
    };
    Failure::at_run_time(format!("cannot export `{group}` from {source}: {refusal}{hint}"))
}
