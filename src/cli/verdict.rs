//! `--fail-on SEVERITY`: what is made of the incidents once the command of `run`, or a capture, has ended.

mod child;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Deserialize;
use serde::de::{IntoDeserializer, value};
use strum::VariantArray;

use super::Failure;
use super::printing::{note, print};
use crate::coverage::Coverage;
use crate::engine::{Kind, Severity};
use crate::model::Reason;
use crate::output::Views;
use crate::report::event::{Event, fold};
use crate::report::prose::Prose;
use crate::report::words::count;

/// How long the engine may take over what is still in its queue when the command has ended.
pub const CATCH_UP_FOR: Duration = Duration::from_secs(60);

pub const HEADING: &str = "A verdict for CI";
/// Free ports, so that jobs can share a machine, and an output that is the command's own until the verdict.
const DEFAULTS: [(&str, &str); 4] = [
    ("OFFSETWATCH__PROXY__LISTEN", "127.0.0.1:0"),
    ("OFFSETWATCH__ADMIN__LISTEN", "127.0.0.1:0"),
    ("OFFSETWATCH__STDOUT__FORMAT", "off"),
    ("OFFSETWATCH__LOG__LEVEL", "warn"),
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Run CMD through the proxy, and exit with 3 if there was an incident this severe
    #[arg(long, value_name = "SEVERITY", value_parser = severities())]
    #[arg(requires = "command", conflicts_with_all = ["route", "transparent", "state_dir"], help_heading = HEADING)]
    fail_on: Option<Severity>,
    /// Kinds of incident or blind spot that do not count, such as position_jump or no_fetches; may be repeated
    #[arg(long, value_name = "KIND[,...]", value_delimiter = ',', value_parser = allowable(), hide_possible_values = true)]
    #[arg(requires = "fail_on", help_heading = HEADING)]
    allow: Vec<String>,
    /// Make every group strict: habits, such as committing one short or not before leaving, are warnings
    #[arg(long, requires = "fail_on", help_heading = HEADING)]
    pub strict: bool,
    /// It finds the proxy's address in KAFKA_BOOTSTRAP_SERVERS
    #[arg(last = true, value_name = "CMD", requires = "fail_on", help_heading = HEADING)]
    command: Vec<OsString>,
}

/// What counts against a pass.
pub struct Threshold {
    pub fail_on: Severity,
    pub allow: Vec<String>,
}

pub struct Trial {
    threshold: Threshold,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Args {
    pub fn trial(&self) -> Option<Trial> {
        let (program, arguments) = self.command.split_first()?;
        let (program, arguments) = (program.clone(), arguments.to_vec());
        Some(Trial { threshold: Threshold { fail_on: self.fail_on?, allow: self.allow.clone() }, program, arguments })
    }

    /// They win over the file alone.
    pub fn defaults(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let is_trial = self.fail_on.is_some();
        DEFAULTS.into_iter().filter(move |_| is_trial).map(|(name, value)| (name.into(), value.into()))
    }
}

impl Trial {
    /// Prints what was found. The command's own failure comes first, since it may be the cause of the rest.
    pub fn judge(&self, status: ExitStatus, views: &Views, coverage: &Coverage) -> Result<(), Failure> {
        let mut findings = 0;
        for event in fold(views.incidents()) {
            let mut prose = Prose::for_stdout();
            match self.threshold.excuse(&event) {
                Some(excuse) => prose.paragraph("", &excuse),
                None => {
                    findings += 1;
                    prose.finding(&event);
                }
            }
            print(&prose.finish())?;
        }
        coverage.blind_spots().iter().for_each(|spot| note(&format!("blind spot ({}): {}", spot.reason, spot.detail)));
        match child::failure(status) {
            Some((code, how)) => {
                Err(Failure::Passed(code, format!("the command {how}; {}", self.threshold.found(findings))))
            }
            None => self.threshold.decide(findings, views, coverage, no_consumer(coverage)),
        }
    }
}

impl Threshold {
    /// Says why an event does not count, if it does not.
    pub fn excuse(&self, event: &Event) -> Option<String> {
        let why = match &event.worst {
            worst if worst.severity < self.fail_on => format!("below {}", <&str>::from(self.fail_on)),
            worst if self.allows(worst.kind.into()) => "allowed".to_owned(),
            _ => return None,
        };
        Some(format!("Not counted ({why}): {}", event.headline()))
    }

    /// `hint` is the likely cause, should no consumer have been seen.
    pub fn decide(&self, findings: usize, views: &Views, coverage: &Coverage, hint: String) -> Result<(), Failure> {
        let (mut read, found) = (0, self.found(findings));
        views.each_position(|position| read += usize::from(position.fetched_at.is_some()));
        let hiding = hiding_reasons().filter(|reason| coverage.count(*reason) > 0).map(Reason::label);
        let hiding = Vec::from_iter(hiding.filter(|reason| !self.allows(reason)));
        if findings > 0 {
            Err(Failure::Found(format!("failed: {found}")))
        } else if read == 0 {
            Err(Failure::at_run_time(format!("no verdict, since no consumer was seen: {hint}")))
        } else if !hiding.is_empty() {
            Err(Failure::at_run_time(format!(
                "no verdict, since some traffic went unread; mend the blind spots above, or accept them with --allow {}",
                hiding.join(",")
            )))
        } else {
            note(&format!("passed: {found}, with readers on {}", count(read, "partition")));
            Ok(())
        }
    }

    fn found(&self, findings: usize) -> String {
        format!("{} of severity {} or worse", count(findings, "finding"), <&str>::from(self.fail_on))
    }

    fn allows(&self, name: &str) -> bool {
        self.allow.iter().any(|allowed| allowed == name)
    }
}

fn no_consumer(coverage: &Coverage) -> String {
    let brokers = coverage.brokers();
    match brokers.iter().find(|broker| !broker.reachable) {
        Some(broker) => format!("{} could not be reached", broker.address),
        None if brokers.is_empty() => "does the command take its brokers from KAFKA_BOOTSTRAP_SERVERS?".to_owned(),
        None => "clients connected, but no fetch could be read".to_owned(),
    }
}

fn hiding_reasons() -> impl Iterator<Item = Reason> {
    Reason::VARIANTS.iter().copied().filter(|reason| reason.hides_traffic())
}

pub fn allowable() -> PossibleValuesParser {
    PossibleValuesParser::new(Kind::VARIANTS.iter().map(<&str>::from).chain(hiding_reasons().map(Reason::label)))
}

pub fn severities() -> impl TypedValueParser<Value = Severity> {
    let parse = |name: String| -> Result<Severity, value::Error> { Severity::deserialize(name.into_deserializer()) };
    PossibleValuesParser::new(["info", "warning", "critical"]).try_map(parse)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Position, PositionKey};
    use crate::history::tests::position;
    use crate::model::{BlindSpot, Clock};

    #[test]
    fn shed_observations_leaks_and_panics_leave_no_verdict() {
        let views = Views::default();
        let read = Position { fetched_at: Some(Clock::wall()), ..position(0, 7, 0) };
        views.set_position(PositionKey::of_group("a"), Some(read.into()));
        let threshold = Threshold { fail_on: Severity::Warning, allow: Vec::new() };
        let trial = Trial { threshold, program: "a".into(), arguments: Vec::new() };
        let passes_with = |reason| {
            let coverage = Coverage::new();
            coverage.report(BlindSpot::new(reason, "a test"));
            trial.judge(ExitStatus::default(), &views, &coverage).is_ok()
        };
        assert_eq!([Reason::QueueFull, Reason::AddressLeak, Reason::Panic, Reason::Tls].map(passes_with), [false; 4]);
        assert_eq!([Reason::NotKafka, Reason::ProbeFailed, Reason::Webhook].map(passes_with), [true; 3]);
    }
}
