//! `offsetwatch audit`: what became of every offset that a group passed.

use jiff::Timestamp;

use super::printing::{print, print_json, remark};
use super::source::SourceArgs;
use super::{Failure, moment};
use crate::config::ConfigError;
use crate::history::Reach;
use crate::model::Name;
use crate::report::audit::{Collector, Origin, Question, text};
use crate::report::prose::terminal_width;

const EXAMPLES: &str = "Examples:
  offsetwatch audit --group billing --since 12h
  offsetwatch audit --group billing --since 25h --until 1h --url offsetwatch-hub:9640 --output json
  offsetwatch audit --group billing --state-dir /var/lib/offsetwatch --output markdown > audit.md

--since and --until refer to when the group passed the offsets, not to when the records were written, and the
statuses are always today's. Consecutive periods leave no offset out. A loss that may lie on either side of an
end counts as inside, and the period widens where history has been thinned.

The exit status is 0 if every offset was consumed or recovered, and 3 if any was missed or cannot be vouched
for, even in an accepted loss. It is 1 if the source is unreadable, or does not know the group or topic.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Whose offsets to account for; for a reader with no group, its client id
    #[arg(long)]
    group: Name,
    /// Only those of this topic
    #[arg(long)]
    topic: Option<Name>,
    /// Only those that it passed since 2026-12-25T02:10:00Z, or in the last 90m [default: since it was first seen]
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    since: Option<Timestamp>,
    /// Only those that it had passed by then [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    until: Option<Timestamp>,
    /// How to print them
    #[arg(long, short, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Markdown,
}

pub fn run(Args { group, topic, since, until, output, source }: Args) -> Result<(), Failure> {
    let question = Question { group: group.clone(), topic, since, until };
    question.check().map_err(ConfigError::new)?;
    let source = source.open()?;
    let mut collector = Collector::new(question, Origin::of(&source));
    source.read(Reach::CommitsOf(&group), &mut |record| collector.add(&record))?;
    let audit = collector.finish().map_err(|problem| {
        Failure::at_run_time(format!(
            "nothing to audit in {source}: {problem}; `offsetwatch groups` lists what is known"
        ))
    })?;
    match output {
        Format::Table => print(&text::table(&audit, terminal_width()))?,
        Format::Json => print_json(&audit)?,
        Format::Markdown => print(&text::document(&audit, &source.to_string()))?,
    }
    if output == Format::Table {
        let recorded =
            audit.as_of.filter(|_| !source.is_running_process()).map(|at| format!("As recorded until {at:.0}."));
        [text::verdict(&audit)].into_iter().chain(text::remarks(&audit)).chain(recorded).for_each(|line| remark(&line));
    }
    match output {
        _ if audit.complete => Ok(()),
        Format::Table => Err(Failure::Found("the audit is not complete".to_owned())),
        Format::Json | Format::Markdown => Err(Failure::Found(text::verdict(&audit))),
    }
}
