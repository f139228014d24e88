//! The command line.

mod accept;
mod audit;
mod brokers;
mod capture;
mod check;
mod export;
mod groups;
mod hub;
mod incidents;
mod intercept;
mod printing;
mod recording;
mod replay;
mod restore;
mod run;
mod service;
mod settings;
mod source;
mod state_dir;
mod verdict;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::ConfigError;
use crate::model::Printable;
use crate::report::moment;

/// A Kafka proxy that tells you when a consumer loses or replays records, which ones, and why.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Forward Kafka traffic, track positions and report incidents
    Run(Box<run::Args>),
    /// Do the same from a packet capture, without being in the path
    Capture(Box<capture::Args>),
    /// Watch a whole fleet: read the sidecars' journal, poll every group, or both
    Hub(Box<hub::Args>),
    /// List groups and their lag, or show one group's partitions
    Groups(groups::Args),
    /// List incidents, or tell the story of one
    Incidents(incidents::Args),
    /// State what became of every offset that a group passed
    Audit(audit::Args),
    /// Write a group's offsets as they are now, were at a time, or were before an incident
    Export(export::Args),
    /// Set a stopped group's offsets from a plan
    Restore(restore::Args),
    /// Deliver the records that a group skipped, and leave the group alone
    Replay(Box<replay::Args>),
    /// Close losses that will not be recovered, and say why
    Accept(accept::Args),
    /// Check a cluster for the causes of lost offsets
    Check(check::Args),
    /// Redirect Kafka connections to a transparent proxy (Linux, needs CAP_NET_ADMIN)
    #[command(subcommand)]
    Intercept(intercept::Action),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(offsetwatch completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Each kind has its exit status.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    RunTime(Box<dyn std::error::Error>),
    /// The command worked, and found something wrong.
    #[error("{0}")]
    Found(String),
    /// Another program failed, and this is its exit status.
    #[error("{1}")]
    Passed(u8, String),
}

impl From<crate::history::Error> for Failure {
    fn from(error: crate::history::Error) -> Self {
        Self::at_run_time(error)
    }
}

impl Failure {
    fn at_run_time(error: impl Into<Box<dyn std::error::Error>>) -> Self {
        Self::RunTime(error.into())
    }
}

/// Runs the `offsetwatch` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match parse().command {
        Command::Run(args) => run::run(*args),
        Command::Capture(args) => capture::run(*args),
        Command::Hub(args) => hub::run(*args),
        Command::Groups(args) => groups::run(args),
        Command::Incidents(args) => incidents::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Export(args) => export::run(args),
        Command::Restore(args) => restore::run(args),
        Command::Replay(args) => replay::run(*args),
        Command::Accept(args) => accept::run(args),
        Command::Check(args) => check::run(args),
        Command::Intercept(action) => intercept::run(action),
        Command::Completions { shell } => completions(shell),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    eprintln!("offsetwatch: {}", Printable(&failure.to_string()));
    ExitCode::from(match failure {
        Failure::RunTime(_) => 1,
        Failure::Config(_) => 2,
        Failure::Found(_) => 3,
        Failure::Passed(status, _) => status,
    })
}

/// Clap would wrap the examples, and half a command cannot be pasted. It leaves a template's text alone.
fn parse() -> Cli {
    let command = Cli::command().mut_subcommands(|command| match command.get_after_help().map(ToString::to_string) {
        Some(examples) => command.help_template(format!(
            "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{{all-args}}\n\n{examples}"
        )),
        None => command,
    });
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "offsetwatch", &mut script);
    printing::print(&String::from_utf8_lossy(&script))
}
