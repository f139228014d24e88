//! Renders remedies as sentences and commands. Names from the wire stay text in all of them.

use crate::engine::damage::Range;
use crate::engine::incident::{Incident, Remedy, Severity};
use crate::engine::rules::Rule;
use crate::engine::settings::Settings;
use crate::model::{Name, Printable, bash_quoted};

/// What a summary says of skipped offsets, for as long as it is true of them all.
pub const STILL_IN_LOG: &str = " still in the log";

pub struct Advice<'a> {
    settings: &'a Settings,
    broker: Option<Name>,
}

impl<'a> Advice<'a> {
    pub fn new(settings: &'a Settings, broker: Option<Name>) -> Self {
        Self { settings, broker }
    }

    /// What gets back the skipped records that are still missing and still in the log.
    pub fn for_skipped(incident: &Incident) -> Vec<Remedy> {
        let left = incident.recoverable();
        let first = left.first().filter(|_| incident.group.is_some() && !incident.ignores_commits);
        let rewind = first.map(|range| Remedy::Restore { offset: Some(range.from()) });
        left.into_iter().map(|range| Remedy::Replay { range }).chain(rewind).collect()
    }

    /// Advises again, once records are back or retention has taken some.
    pub fn renew(&self, incident: &mut Incident, around: &[Vec<String>; 2]) {
        if incident.damage.skipped.is_some() {
            incident.remedies = Self::for_skipped(incident);
        }
        if let Some(at) = incident.summary.rfind(STILL_IN_LOG).filter(|_| incident.deleted_since.is_some()) {
            incident.summary.replace_range(at..at + STILL_IN_LOG.len(), "");
        }
        incident.advice = self.in_full(incident, around);
    }

    pub fn in_full(&self, incident: &Incident, [before, after]: &[Vec<String>; 2]) -> String {
        [&before[..], &self.on_damage(incident), after, &[format!("See {}.", incident.kind.runbook())]]
            .concat()
            .join(" ")
    }

    /// The sentences on an incident's remedies and on the damage that has none. Commands stand between backticks.
    fn on_damage(&self, incident: &Incident) -> Vec<String> {
        let replay = incident
            .remedies
            .iter()
            .rev()
            .find_map(|remedy| if let Remedy::Replay { range } = remedy { Some(*range) } else { None });
        let mut advice = Vec::from_iter(incident.remedies.iter().filter_map(|remedy| match (*remedy, replay) {
            // One command takes all the ranges.
            (Remedy::Replay { range }, last) if Some(range) != last => None,
            (Remedy::Replay { .. }, _) => Some(format!(
                "Get the skipped records back before retention removes them. This prints them, or with --to-topic copies \
                 them to a topic: `{}`.",
                self.replay(&option("incident", &incident.id))
            )),
            (Remedy::Restore { offset }, Some(range)) => {
                Some(format!("Or stop the group and rewind it, which also repeats all from {} on: `{}`.", range.to(), self.reset(incident, offset)))
            }
            (Remedy::Restore { offset: None }, None) => Some(format!("To go on from the log start, stop the group and run `{}`.", self.reset(incident, None))),
            (Remedy::Restore { offset: Some(offset) }, None) => {
                Some(format!("To have the group go on from offset {offset}, stop it and run `{}`.", self.reset(incident, Some(offset))))
            }
            (Remedy::Other, _) => None,
        }));
        if let Some(group) = incident.group.as_ref().filter(|_| replay.is_some() && incident.needs_closing()) {
            let command = self.replay(&option("group", group));
            advice.push(format!("For all that the group has skipped, on every partition: `{command}`."));
        }
        let share = |is_all| if is_all { "All" } else { "Some" };
        if let Some(skipped) = incident.damage.skipped.filter(|_| !incident.recovered.is_empty()) {
            let share = share(skipped.without(&incident.recovered).is_empty());
            advice.push(format!("{share} of the skipped records have been recovered."));
        }
        if let Some(taken) =
            incident.deleted_since.map(|it| it.without(&incident.recovered)).filter(|it| !it.is_empty())
        {
            let share = share(taken.first() == incident.damage.skipped.as_ref()).to_lowercase();
            advice.push(format!("Retention has since taken {share} of the skipped records."));
        }
        if incident.damage.deleted.is_some() {
            advice
                .push("The deleted records are gone from Kafka; only their producer or a backup has them.".to_owned());
        }
        if incident.needs_closing() && Range::total(&incident.missing()) > Range::total(&incident.recoverable()) {
            advice.push(format!(
                "What cannot be recovered keeps this open until you run offsetwatch accept {} --reason TEXT.",
                Printable(&incident.id).to_string().replace('`', "'")
            ));
        }
        if incident.damage.replayed.is_some() {
            advice.push("Expect duplicates, and stop the consumer if it is not idempotent.".to_owned());
        }
        advice
    }

    /// Makes a sidecar's incident the hub's. Its `replay` command would ask the sidecar, which may be gone.
    pub fn take_over(&self, incident: &mut Incident) {
        if incident.damage.skipped.is_some() {
            if incident.remedies.is_empty() {
                incident.remedies = Self::for_skipped(incident);
            }
            incident.advice = self.in_full(incident, &Default::default());
        }
        let rule = self.settings.rules.of(incident.group.as_ref(), incident.client_id.as_ref());
        if let Some(why) = self.why_ignored(incident, &rule).filter(|_| incident.severity > Severity::Info) {
            incident.severity = Severity::Info;
            incident.advice.insert_str(0, &format!("This is only a note, because {why}. "));
        }
        incident.labels.extend(rule.labels);
    }

    pub fn why_ignored(&self, incident: &Incident, rule: &Rule) -> Option<&'static str> {
        let is_listed = |group: &Name| self.settings.ignored_groups.iter().any(|pattern| pattern.matches(group));
        match incident.group.as_ref().is_some_and(is_listed) {
            true => Some("the group matches hub.ignore_groups"),
            false => rule.ignored.contains(&incident.kind).then_some("a [[groups]] rule ignores this kind"),
        }
    }

    pub fn bounds(&self, incident: &Incident) -> String {
        format!(
            "kafka-get-offsets.sh {} {} --time earliest",
            self.bootstrap(),
            option("topic-partitions", &partition(incident))
        )
    }

    pub fn members(&self, incident: &Incident) -> String {
        format!("{} --describe --members", self.groups(incident))
    }

    pub fn producers(&self, incident: &Incident) -> String {
        let topic = option("topic", incident.topic.as_deref().unwrap_or("TOPIC"));
        format!(
            "kafka-transactions.sh {} describe-producers {topic} --partition {}",
            self.bootstrap(),
            incident.partition
        )
    }

    pub fn transactions(&self) -> String {
        format!("kafka-transactions.sh {} list", self.bootstrap())
    }

    fn replay(&self, choice: &str) -> String {
        let flag = |(name, value): &(&str, Option<String>)| {
            value.as_ref().map_or(format!(" --{name}"), |it| format!(" {}", option(name, it)))
        };
        let flags: String = self.settings.command_flags.iter().map(flag).collect();
        format!("offsetwatch replay {choice} {}{flags} --execute", option("bootstrap", self.broker()))
    }

    fn reset(&self, incident: &Incident, offset: Option<i64>) -> String {
        let target = offset.map_or_else(|| "--to-earliest".to_owned(), |offset| format!("--to-offset {offset}"));
        format!(
            "{} {} --reset-offsets {target} --execute",
            self.groups(incident),
            option("topic", &partition(incident))
        )
    }

    fn groups(&self, incident: &Incident) -> String {
        format!(
            "kafka-consumer-groups.sh {} {}",
            self.bootstrap(),
            option("group", incident.group.as_deref().unwrap_or("GROUP"))
        )
    }

    fn bootstrap(&self) -> String {
        option("bootstrap-server", self.broker())
    }

    fn broker(&self) -> &str {
        self.broker.as_deref().unwrap_or("BROKER")
    }
}

fn partition(incident: &Incident) -> String {
    format!("{}:{}", incident.topic.as_deref().unwrap_or("TOPIC"), incident.partition)
}

/// `--name value`, safe to paste into a shell.
fn option(name: &str, value: &str) -> String {
    let is_plain = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/".contains(c));
    let quoted: String = if is_plain { value.to_owned() } else { bash_quoted(value) };
    // In advice, a backtick ends the command.
    let quoted = quoted.replace('`', r"\x60");
    // Otherwise a value that starts with a dash would be read as an option.
    format!("--{name}{}{quoted}", if value.starts_with('-') { '=' } else { ' ' })
}
