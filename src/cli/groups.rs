//! `offsetwatch groups`: where each group stands.

use std::collections::BTreeMap;

use super::Failure;
use super::printing::{print, print_json, remark};
use super::source::SourceArgs;
use crate::history::Reach;
use crate::model::Printable;
use crate::report::prose::terminal_width;
use crate::report::{groups, watched};

const EXAMPLES: &str = "Examples:
  offsetwatch groups
  offsetwatch groups billing --url billing-7f9c:9640
  offsetwatch groups --state-dir /var/lib/offsetwatch --output json

ASSIGNED counts the partitions that have a reader, out of those seen. LAG is the sum over the partitions, with
a + if some are unknown, and LAG-TIME is the largest lag in seconds. A reader with no known group is listed as
(client ID).";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show this group's partitions
    group: Option<String>,
    /// How to print them; wide keeps the columns that do not fit
    #[arg(long, short, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
}

pub fn run(Args { group, output, source }: Args) -> Result<(), Failure> {
    let source = source.open()?;
    let latest = source.latest(Reach::Latest)?;
    let mut groups = groups::all(&latest);
    if let Some(name) = &group {
        groups.retain(|known| known.group.as_deref() == Some(name));
        if groups.is_empty() {
            return Err(Failure::at_run_time(watched::no_such_group(name, &latest, &source)));
        }
    }
    let width = terminal_width().filter(|_| matches!(output, Format::Table));
    match (output, &groups[..]) {
        (Format::Json, _) => print_json(&BTreeMap::from([("groups", &groups)]))?,
        (_, []) => {}
        (_, _) if group.is_none() => print(&groups::overview(&groups, width))?,
        (_, [only]) => print(&groups::describe(only, width))?,
        (_, several) => several.iter().try_for_each(|group| {
            print(&format!("Cluster {}\n{}\n", Printable(&group.cluster()), groups::describe(group, width)))
        })?,
    }
    let emptiness = groups.is_empty().then(|| format!("No groups. {}", watched::summary(&latest, &source)));
    emptiness.into_iter().chain(watched::caveats(&latest, &source)).for_each(|line| remark(&line));
    Ok(())
}
