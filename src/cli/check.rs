//! `offsetwatch check`: its flags, its report and its exit status.

use super::Failure;
use super::brokers::Cluster;
use super::printing::{print, print_json};
use crate::engine::Severity;
use crate::model::Printable;
use crate::recovery::check::{self, Report};
use crate::report::words::{count, wrapped};

const WIDTH: usize = 110;
const FINDINGS: &str = "Kinds of finding, which are warnings unless marked:
  offsets_replication          __consumer_offsets has, or will get, fewer than 3 replicas (critical with 1)
  offsets_min_in_sync          its min.insync.replicas is 1, or equals its replica count
  offsets_out_of_sync          one of its replicas is out of sync (critical once commits fail)
  offsets_leaderless           one of its partitions has no leader (critical)
  offsets_cleanup_policy       its policy is not just compact (critical)
  offsets_topic_absent         it does not exist (info)
  unclean_election             a topic allows unclean elections (critical on __consumer_offsets)
  offsets_retention            a topic keeps records for longer than offsets.retention.minutes; compacted
                               topics and Kafka Streams' own count only if a group reads them
  commit_below_log_start       a commit is below the log (critical)
  commit_beyond_log_end        a commit is beyond the log (critical)
  commit_just_below_log_start  a commit is one below the log start (info, unless records are waiting)
  commit_near_log_start        a group's next record has used 80% of retention.ms, or lies in the first 10%
                               of a log that retention has trimmed

It changes nothing. The exit status is 3 if it finds a problem, and otherwise 1 if it could not check everything.";

#[derive(clap::Args)]
#[command(after_help = FINDINGS)]
pub struct Args {
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

pub fn run(Args { output, cluster }: Args) -> Result<(), Failure> {
    let report = cluster.with_client(async |client| Ok(check::audit(&client, &cluster.bootstrap()).await?))?;
    match output {
        Format::Text => print(&(as_text(&report) + "\n"))?,
        Format::Json => print_json(&report)?,
    }
    match (problems(&report), report.unchecked.first()) {
        (0, None) => Ok(()),
        (0, Some(gap)) => Err(Failure::at_run_time(format!("could not check {gap}"))),
        (problems, _) => Err(Failure::Found(format!("found {}", count(problems, "problem")))),
    }
}

fn problems(report: &Report) -> usize {
    report.findings.iter().filter(|finding| finding.severity != Severity::Info).count()
}

fn as_text(report: &Report) -> String {
    let paragraph = |text: &str| wrapped("  ", text, WIDTH);
    let mut lines = Vec::new();
    for finding in &report.findings {
        lines.extend([
            format!("{} {}", <&str>::from(finding.severity).to_uppercase(), finding.kind),
            paragraph(&finding.summary),
            paragraph(&finding.remedy),
        ]);
        lines.extend(finding.command.iter().map(|command| format!("      {}", Printable(command))));
        lines.push(String::new());
    }
    for gap in &report.unchecked {
        lines.extend(["NOT CHECKED".to_owned(), paragraph(gap), String::new()]);
    }
    lines.push(format!(
        "Cluster {}: {} in the {}, {} and {} that offsetwatch may see.",
        Printable(report.cluster_id.as_deref().unwrap_or("without an id")),
        count(problems(report), "problem"),
        count(report.brokers, "broker"),
        count(report.topics, "topic"),
        count(report.groups, "group"),
    ));
    lines.join("\n")
}
