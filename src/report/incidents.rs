//! Incidents in a terminal: the list, and the story of one.

use std::sync::Arc;

use super::advice::replay_all;
use super::damage::{harms, in_words, totals};
use super::prose::Prose;
use super::table::Content::{Name as Text, Number, Word};
use super::table::{column, render};
use super::words::{capitalised, count, list};
use super::{age, or_unknown, place, reader};
use crate::engine::{Incident, Outcome, Range, State};
use crate::model::Printable;

/// Below this, severity and state share a column.
const WIDE: u16 = 120;

pub fn table(incidents: &[Arc<Incident>], width: Option<u16>) -> String {
    type Row = Arc<Incident>;
    let severity = |i: &Row| <&str>::from(i.severity).to_owned();
    let mut columns = vec![column("ID", Word, 0, |i: &Row| i.id.to_string())];
    match width.is_none_or(|width| width >= WIDE) {
        true => {
            columns.extend([column("SEVERITY", Word, 0, severity), column("STATE", Word, 0, |i: &Row| state(i).into())])
        }
        false => columns.push(column("STATUS", Word, 0, |i: &Row| status(i).into())),
    }
    columns.extend([
        column("KIND", Word, 0, |i: &Row| <&str>::from(i.kind).to_owned()),
        column("GROUP", Text, 0, |i: &Row| reader(&i.group, &i.client_id)),
        column("PARTITION", Text, 0, |i: &Row| place(i)),
        column("AGE", Number, 1, |i: &Row| age(i.first_seen)),
        column("COUNT", Number, 3, |i: &Row| i.count.to_string()),
        column("DAMAGE", Word, 2, |i: &Row| {
            or_unknown(in_words(harms(i).iter().map(|harm| (harm.name, harm.count()))))
        }),
    ]);
    render(columns, incidents, width)
}

pub fn ids(incidents: &[Arc<Incident>]) -> String {
    incidents.iter().map(|incident| format!("{}\n", Printable(&incident.id))).collect()
}

/// "2 incidents, 1 open. Offsets: 300 deleted, 600 skipped."
pub fn tally(incidents: &[Arc<Incident>]) -> String {
    let open = incidents.iter().filter(|incident| incident.state == State::Open).count();
    let damage = in_words(totals(incidents));
    let damage = damage.map_or_else(|| "No damage is known".to_owned(), |damage| format!("Offsets: {damage}"));
    format!("{}, {open} open. {damage}.", count(incidents.len(), "incident"))
}

/// `event` holds `incident`, and those that the same event opened on other partitions.
pub fn story(incident: &Incident, event: &[Arc<Incident>], mut out: Prose) -> String {
    out.line(&format!("{} {} {}", out.status(incident), <&str>::from(incident.kind), Printable(&incident.id)));
    out.paragraph("  ", &incident.summary);
    out.line("");
    facts(incident).iter().for_each(|(label, value)| out.paragraph(&format!("  {label:<11}"), value));
    for harm in harms(incident) {
        let label = format!("  {:<11}", capitalised(harm.name));
        out.paragraph(&label, &format!("{}, {} to {}", count(harm.count(), "offset"), harm.from, harm.to));
        harm.written.iter().for_each(|times| out.paragraph(&" ".repeat(label.len()), &format!("written {times}")));
    }
    out.line("\nTimeline (UTC)");
    for day in incident.evidence.chunk_by(|a, b| day_of(a.at) == day_of(b.at)) {
        out.line(&format!("  {}", day_of(day[0].at)));
        day.iter().for_each(|step| out.step(step));
    }
    if event.len() > 1 {
        out.line("\nThe same event");
        let others = event.iter().filter(|other| other.id != incident.id);
        out.paragraph("  ", &format!("It also hit {}.", list(others.map(|i| format!("{} ({})", place(i), i.id)))));
        out.paragraph("  ", &format!("In all: {}", tally(event)));
        if let Some(line) = replay_all(event).filter(|line| !incident.advice.contains(line)) {
            out.paragraph("  ", "To get back all that can be recovered:");
            out.command(&line);
        }
    }
    if !incident.advice.is_empty() {
        out.line("\nWhat to do");
        out.advice(&incident.advice);
    }
    out.finish()
}

pub fn facts(i: &Incident) -> Vec<(&'static str, String)> {
    let attribution = <&str>::from(i.attribution);
    let seen = match i.count {
        0 | 1 => format!("at {:.0}", i.first_seen),
        count => format!("{count} times, {:.0} to {:.0}", i.first_seen, i.last_seen),
    };
    let recovered = Some(&i.recovered).filter(|ranges| !ranges.is_empty());
    let closing = [
        (
            "Outcome",
            i.outcome.map(|_| standing(i) + &i.outcome_at.map(|at| format!(" at {at:.0}")).unwrap_or_default()),
        ),
        ("Reason", i.outcome_reason.as_deref().map(str::to_owned)),
        ("Recovered", recovered.map(|it| format!("{}, {}", count(Range::total(it), "offset"), list(it)))),
    ];
    let mut facts = vec![("State", format!("{}, {}", state(i), <&str>::from(i.severity)))];
    facts.extend(closing.into_iter().filter_map(|(label, value)| Some((label, value?))));
    facts.extend([
        (
            "Group",
            format!("{} ({attribution}), client {}", or_unknown(i.group.as_ref()), or_unknown(i.client_id.as_ref())),
        ),
        ("Partition", format!("{} in cluster {}", place(i), or_unknown(i.cluster_id.as_ref()))),
        ("Cause", i.error.as_ref().map_or_else(|| i.cause.to_string(), |error| format!("{} ({error})", i.cause))),
        ("Seen", format!("{seen}, by {}", i.instance)),
    ]);
    facts
}

/// Its severity while it is open. On the page, this is also the class that gives the colour.
pub fn status(incident: &Incident) -> &'static str {
    if incident.state == State::Open { incident.severity.into() } else { state(incident) }
}

/// Whether it is open, and if not, why.
pub fn standing(incident: &Incident) -> String {
    match (state(incident), incident.outcome) {
        ("expired", _) => "expired, with records still missing",
        (_, Some(outcome)) => outcome.into(),
        (state, None) => state,
    }
    .to_owned()
}

/// A loss says how it was closed. Release 0.1.0 gave no outcome, and closed a loss only for its age.
fn state(incident: &Incident) -> &'static str {
    match (incident.state, incident.outcome.unwrap_or_else(|| incident.outcome_by_age())) {
        (State::Open, _) => "open",
        (State::Resolved, Outcome::Ended) => "resolved",
        (State::Resolved, outcome) => outcome.into(),
    }
}

fn day_of(at: jiff::Timestamp) -> String {
    at.strftime("%Y-%m-%d").to_string()
}
