//! `offsetwatch restore`: its flags, the files that it reads and writes, and what it prints.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Failure;
use super::brokers::Cluster;
use crate::client::Client;
use crate::config::{ConfigError, Span};
use crate::model::Printable;
use crate::recovery::plan::Plan;
use crate::recovery::restore::{Preview, members};
use crate::recovery::tell;
use crate::report::words::{count, list, quoted, wrapped};

const MAX_PLAN_BYTES: u64 = 64 << 20;
const WIDTH: usize = 110;
const EXAMPLES: &str = "Examples:
  offsetwatch restore plan.json --bootstrap kafka:9092                       shows what would change
  offsetwatch restore plan.json --bootstrap kafka:9092 --wait 2m --execute   once the group has stopped

A table's columns may be separated by commas, semicolons, tabs, bars or spaces, so you can also paste the output
of `offsetwatch groups GROUP` or of `restore` itself. Under a header they may be in any order. The offset comes
from a column such as target or new-offset, or else from offset, or else from one such as current-offset.

It changes nothing and exits with 1 if the group has members, if an offset is outside the log, or if the plan
names another cluster, another topic id or an unknown partition. It also exits with 1 if Kafka refuses only some
partitions, which it names. A plan that is empty, contradicts itself or has a negative offset gives 2.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// JSON from `offsetwatch export`, CSV rows of [group,]topic,partition,offset, or the table of
    /// `kafka-consumer-groups --describe`; - reads stdin
    plan: PathBuf,
    /// Commit the offsets; without this, nothing changes
    #[arg(long)]
    execute: bool,
    /// The group of a plan that names none; otherwise, the only group to restore
    #[arg(long)]
    group: Option<String>,
    /// How long to wait for the group's members to leave
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    wait: Span,
    /// Where to save the plan that undoes the change [default: a new file beside PLAN]
    #[arg(long, value_name = "FILE")]
    undo_file: Option<PathBuf>,
    /// Commit offsets that lie outside the log too, as undoing a repair may have to
    #[arg(long)]
    allow_outside_log: bool,
    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let name = args.plan.display();
    let bytes = read(&args.plan).map_err(|error| ConfigError::new(format!("cannot read {name}: {error}")))?;
    let (plan, notes) =
        Plan::parse(&bytes, args.group.as_deref()).map_err(|problem| ConfigError::new(format!("{name}: {problem}")))?;
    notes.iter().for_each(|note| tell(&format!("offsetwatch: {name}: {note}")));
    args.cluster.with_client(async |client| {
        let preview = args.preview(&client, &plan).await?;
        if args.execute {
            args.execute(&client, &preview).await
        } else {
            print("Nothing was changed. Add --execute to commit these offsets.")
        }
    })
}

impl Args {
    /// Shows the table, and refuses what must not be carried out.
    async fn preview(&self, client: &Client, plan: &Plan) -> Result<Preview, Failure> {
        // A plan for another cluster is not worth waiting for.
        Preview::identify(client, plan).await.map_err(refused)?;
        let waiting =
            |occupied: &[String]| tell(&format!("Waiting up to {:?}, as {}.", self.wait.0, occupied.join("; ")));
        let occupied = members::remaining(client, plan, self.wait.0, waiting).await.map_err(refused)?;
        // Only now, since a member commits once more as it leaves.
        let preview = Preview::take(client, plan).await.map_err(refused)?;
        writeln!(io::stdout(), "{}\n", preview.table())?;
        preview.remarks().iter().try_for_each(|remark| writeln!(io::stdout(), "{}\n", wrapped("", remark, WIDTH)))?;

        let (outside, mut problems) = (preview.outside_logs(), Vec::new());
        if !outside.is_empty() && !self.allow_outside_log {
            problems.push(format!("outside the log: offset {}", list(outside)));
        }
        if !occupied.is_empty() {
            problems.push(format!("{}; stop them, and see --wait", occupied.join("; ")));
        }
        if problems.is_empty() { Ok(preview) } else { Err(refused(problems.join("; "))) }
    }

    async fn execute(&self, client: &Client, preview: &Preview) -> Result<(), Failure> {
        let path = self.undo_path();
        let unsaved =
            |error| refused(format!("cannot save the undo plan as {}: {error}; see --undo-file", path.display()));
        save(&path, &preview.undo()).map_err(unsaved)?;
        let (file, flags) = (quoted(&path.to_string_lossy()), self.cluster.flags());
        let outside = if preview.undo_leaves_logs() { " --allow-outside-log" } else { "" };
        print(&format!("To undo this: offsetwatch restore {file} {flags}{outside} --execute"))?;

        let unknown =
            |error| Failure::at_run_time(format!("the offsets were sent, but could not be read back: {error}"));
        let failures = preview.execute(client).await.map_err(unknown)?;
        let all = count(preview.partitions(), "partition");
        if failures.is_empty() {
            return print(&format!("Committed and read back the offsets of {all}."));
        }
        let failed: usize = failures.values().map(Vec::len).sum();
        let causes =
            Vec::from_iter(failures.iter().map(|(cause, partitions)| format!("{}: {cause}", list(partitions))));
        Err(Failure::at_run_time(format!("{failed} of {all} not restored: {}", causes.join("; "))))
    }

    fn undo_path(&self) -> PathBuf {
        let name = format!("undo-{}.json", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
        let is_saved = self.plan.is_file() && !self.plan.starts_with("/dev");
        self.undo_file.clone().unwrap_or_else(|| if is_saved { self.plan.with_file_name(name) } else { name.into() })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    match input.take(MAX_PLAN_BYTES).read_to_end(&mut bytes)? as u64 {
        MAX_PLAN_BYTES => Err(io::Error::other(format!("a plan must be smaller than {MAX_PLAN_BYTES} bytes"))),
        _ => Ok(bytes),
    }
}

/// Never over an earlier file, which may be the only way back from an earlier change.
fn save(path: &Path, plan: &Plan) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(plan.to_json()?.as_bytes())?;
    file.sync_all()
}

fn print(line: &str) -> Result<(), Failure> {
    Ok(writeln!(io::stdout(), "{}", Printable(line))?)
}

fn refused(cause: impl std::fmt::Display) -> Failure {
    Failure::at_run_time(format!("nothing was changed: {cause}"))
}
