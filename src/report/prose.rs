//! Sentences for a terminal: wrapped, escaped, and coloured where that is wanted.

use std::io::{self, IsTerminal};

use super::advice::{Advice, advice_parts};
use super::event::Event;
use super::incidents::status;
use super::words::wrapped;
use crate::engine::{Evidence, Incident, Severity, State};
use crate::model::Printable;

const MAX_WIDTH: usize = 100;

pub struct Prose {
    text: String,
    width: usize,
    is_coloured: bool,
}

/// `None` for a pipe or a file.
pub fn terminal_width() -> Option<u16> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0)
}

impl Prose {
    pub fn for_stdout() -> Self {
        let wants_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            text: String::new(),
            width: terminal_width().map_or(MAX_WIDTH, |width| MAX_WIDTH.min(width.into())),
            is_coloured: wants_colour && io::stdout().is_terminal(),
        }
    }

    /// An incident in a few lines, as it is announced.
    pub fn announce(mut self, incident: &Incident) -> String {
        let at = incident.evidence.last().map_or(incident.last_seen, |evidence| evidence.at.max(incident.last_seen));
        let (status, kind) = (self.status(incident), <&str>::from(incident.kind));
        self.line(&format!("{at:.0} {status} {kind} {}", Printable(&incident.id)));
        self.paragraph("  ", &incident.summary);
        if incident.state == State::Open && incident.severity > Severity::Info {
            self.advice(&incident.advice);
        }
        self.finish()
    }

    /// An event that counts against a test run, whether or not it has resolved since.
    pub fn finding(&mut self, event: &Event) {
        let worst = &event.worst;
        self.line(&format!("{} {}", self.label(worst.severity.into()), Printable(&event.headline())));
        self.paragraph("  ", &worst.summary);
        worst.evidence.iter().for_each(|step| self.step(step));
        match worst.damage.skipped {
            // Its commands would ask a process that has ended.
            Some(_) => self.paragraph("  ", &format!("See {}.", worst.kind.runbook())),
            None => self.advice(&worst.advice),
        }
    }

    pub fn step(&mut self, step: &Evidence) {
        self.paragraph(&step.at.strftime("  %H:%M:%S%.3f  ").to_string(), &step.what);
    }

    pub fn status(&self, incident: &Incident) -> String {
        self.label(status(incident))
    }

    fn label(&self, status: &str) -> String {
        let colour = match status {
            "critical" => 31,
            "resolved" | "recovered" => 32,
            "warning" | "expired" => 33,
            _ => 36,
        };
        let label = status.to_uppercase();
        if self.is_coloured { format!("\x1b[1;{colour}m{label}\x1b[0m") } else { label }
    }

    /// As it is: the caller has escaped it.
    pub fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    pub fn paragraph(&mut self, label: &str, paragraph: &str) {
        if !paragraph.is_empty() {
            self.line(&wrapped(label, paragraph, self.width));
        }
    }

    /// Each command gets a line to itself, to be copied whole.
    pub fn advice(&mut self, advice: &str) {
        advice_parts(advice).for_each(|part| match part {
            Advice::Words(words) => self.paragraph("  ", words),
            Advice::Command(command) => self.command(command),
        });
    }

    pub fn command(&mut self, command: &str) {
        self.line(&format!("      {}", Printable(command)));
    }

    pub fn finish(self) -> String {
        self.text
    }
}
