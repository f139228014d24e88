//! Incidents as a Markdown document: totals, ranges with record times, the audit, each timeline, and what went unseen.

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;

use super::advice::{Advice, advice_parts};
use super::audit::text::excerpt;
use super::audit::{Audit, Collector, Origin, Question};
use super::damage::{Recovery, harms, totals};
use super::event::fold;
use super::incidents::{facts, standing, tally};
use super::markdown::{table, text};
use super::words::count;
use super::{place, reader, watched};
use crate::engine::Incident;
use crate::history::{Latest, Occasion, PackedRecord, Reach, Record, Sighted, Source};
use crate::model::{Name, Printable};

/// One event on 200 partitions tells the same story 200 times. All of them are still in the tables.
const MAX_STORIES: usize = 20;

pub fn write(incidents: &[Arc<Incident>], latest: &Latest, source: &Source) -> String {
    let mut blocks = vec!["# Kafka offsets: post-mortem".to_owned(), text(&tally(incidents))];
    if !incidents.is_empty() {
        let events = fold(incidents.to_vec()).into_iter().take(MAX_STORIES);
        let lines = events.map(|event| format!("- {:.0}, {}", event.worst.first_seen, text(&event.headline())));
        blocks.push(lines.collect::<Vec<_>>().join("\n"));
        blocks.extend(["## Totals".to_owned(), total_table(incidents), "## Damage".to_owned(), range_table(incidents)]);
        blocks.push("A range leaves out its upper end. Markers and compacted records take up offsets too.".to_owned());
    }
    let (audits, left_out) = audits(incidents, latest, source);
    blocks.extend(audit_section(&audits, left_out));
    blocks.extend(incidents.iter().take(MAX_STORIES).flat_map(|incident| story(incident)));
    if incidents.len() > MAX_STORIES {
        let more = count(incidents.len() - MAX_STORIES, "more incident");
        blocks.push(format!("`offsetwatch incidents ID` has the timelines of {more}."));
    }
    let is_seen = |audit: &Audit| audit.gaps.is_empty() && audit.totals.unwatched == 0;
    let has_groups = !audits.is_empty() && left_out == 0 && incidents.iter().all(|incident| incident.group.is_some());
    blocks.extend(coverage(has_groups && audits.iter().all(is_seen), latest, source));
    blocks.join("\n\n") + "\n"
}

fn total_table(incidents: &[Arc<Incident>]) -> String {
    let since = Some(Recovery::of(incidents)).filter(|recovery| recovery.has_missed()).map(|recovery| {
        [
            ("recovered since", recovery.recovered),
            ("missing, and still in the log", recovery.recoverable),
            ("missing, and gone from the log", recovery.gone),
        ]
    });
    let rows = totals(incidents).into_iter().chain(since.into_iter().flatten());
    table(["damage", "offsets"], rows.map(|(name, total)| [name.to_owned(), total.to_string()]))
}

fn range_table(incidents: &[Arc<Incident>]) -> String {
    let rows = incidents.iter().flat_map(|i| {
        let row = |damage: String, written: Option<String>| {
            let kind = <&str>::from(i.kind).to_owned();
            let written = written.unwrap_or_else(|| "unknown".to_owned());
            [i.id.to_string(), kind, reader(&i.group, &i.client_id), place(i), damage, written, standing(i)]
        };
        let rows =
            harms(i).into_iter().map(|h| row(format!("{} {}: {} to {}", h.count(), h.name, h.from, h.to), h.written));
        let rows: Vec<_> = rows.collect();
        if rows.is_empty() { vec![row("none known".to_owned(), Some(String::new()))] } else { rows }
    });
    table(["incident", "kind", "group", "partition", "offsets", "records written", "outcome"], rows)
}

fn story(incident: &Incident) -> Vec<String> {
    let heading = format!("{} on {} ({})", <&str>::from(incident.kind), place(incident), incident.id);
    let facts: Vec<_> =
        facts(incident).iter().map(|(label, value)| format!("- **{label}:** {}", text(value))).collect();
    let timeline = incident.evidence.iter().map(|step| [format!("{:.3}", step.at), step.what.clone()]);
    let mut blocks = vec![format!("## {}", text(&heading)), text(&incident.summary), facts.join("\n")];
    blocks.push(table(["time", "what happened"], timeline));
    blocks.extend(advice_parts(&incident.advice).map(|part| match part {
        Advice::Words(words) => text(words),
        // An indented block has no fence that a name could close.
        Advice::Command(command) => format!("    {}", Printable(command)),
    }));
    blocks
}

/// An audit of each group that the incidents name, or of each that was seen. Also how many were left out.
fn audits(incidents: &[Arc<Incident>], latest: &Latest, source: &Source) -> (Vec<Audit>, usize) {
    let groups = match incidents {
        [] => BTreeSet::from_iter(latest.positions().filter_map(|sighted| sighted.position.group.as_ref())),
        _ => BTreeSet::from_iter(incidents.iter().filter_map(|incident| incident.group.as_ref())),
    };
    let start = |group: &&Name| Collector::new(Question::of((*group).clone()), Origin::of(source));
    let mut collectors = Vec::from_iter(groups.iter().take(MAX_STORIES).map(start));
    // History has more than the latest state: other pods' ranges, and those that a position has since dropped.
    let is_read = match source.is_running_process() {
        true => (collectors.iter_mut().zip(&groups)).all(|(collector, group)| {
            source.read(Reach::CommitsOf(group), &mut |record| collector.add(&record)).is_ok()
        }),
        false => {
            !source.is_pipe() && source.read(Reach::Incidents, &mut |record| add_to(&mut collectors, &record)).is_ok()
        }
    };
    if !is_read {
        let positions = latest.positions().flat_map(|Sighted { at, instance, position }| {
            PackedRecord::checkpoints(*at, instance, Occasion::Snapshot, slice::from_ref(position))
        });
        positions
            .map(PackedRecord::unpack)
            .chain(latest.incident_records())
            .for_each(|record| add_to(&mut collectors, &record));
    }
    let audits = Vec::from_iter(collectors.into_iter().filter_map(|collector| collector.finish().ok()));
    let left_out = groups.len() - audits.len();
    (audits, left_out)
}

fn add_to(collectors: &mut [Collector], record: &Record) {
    collectors.iter_mut().for_each(|collector| collector.add(record));
}

fn audit_section(audits: &[Audit], left_out: usize) -> Vec<String> {
    let mut blocks = vec!["## Audit".to_owned()];
    blocks.extend(audits.iter().flat_map(|audit| excerpt(audit, MAX_STORIES)));
    blocks.extend(match (audits, left_out) {
        ([], 0) => Some("No group is known, so no offset is vouched for.".to_owned()),
        (_, 0) => None,
        _ => Some(format!("This leaves out {}, for which nothing is vouched here.", count(left_out, "group"))),
    });
    blocks
}

/// `is_all_seen` says that the audits cover all groups, and have nothing that went unseen.
fn coverage(is_all_seen: bool, latest: &Latest, source: &Source) -> Vec<String> {
    let mut blocks = vec!["## Coverage".to_owned(), text(&watched::summary(latest, source))];
    let was_blind = latest.watches().any(|watch| !watch.blind_spots.is_empty() || !watch.blindness.is_empty());
    blocks.push(match watched::gaps(latest, source) {
        None => "A log does not show when offsetwatch was not running, nor which lines were not kept.".to_owned(),
        Some(gaps) if gaps.is_empty() && is_all_seen && !was_blind => "No gap is known within that time.".to_owned(),
        Some(gaps) if gaps.is_empty() => {
            "offsetwatch was running throughout that time, and what it did not see is not vouched for.".to_owned()
        }
        Some(gaps) => {
            let rows = gaps.iter().map(|(from, to)| [format!("{from:.0}"), format!("{to:.0}")]);
            table(["not watching from", "until"], rows)
        }
    });
    let spots = latest.watches().flat_map(|watch| {
        watch.blind_spots.iter().map(|spot| {
            let when = format!("{:.0} to {:.0}", spot.first_seen, spot.last_seen);
            [spot.reason.clone(), watch.instance.to_string(), spot.count.to_string(), when, spot.detail.clone()]
        })
    });
    let spots: Vec<_> = spots.collect();
    blocks.push(match spots.is_empty() {
        true => "No blind spot was reported.".to_owned(),
        false => table(["blind spot", "instance", "count", "when", "detail"], spots),
    });
    blocks
}
