//! Incidents as a Markdown document: totals, ranges with record times, each timeline, and what went unseen.

use std::sync::Arc;

use super::advice::{Advice, advice_parts};
use super::damage::{harms, totals};
use super::event::fold;
use super::incidents::{facts, tally};
use super::words::count;
use super::{place, reader, topic, watched};
use crate::engine::{Incident, Position, Status};
use crate::history::{Latest, Source};
use crate::model::Printable;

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
    blocks.extend(incidents.iter().take(MAX_STORIES).flat_map(|incident| story(incident)));
    if incidents.len() > MAX_STORIES {
        let more = count(incidents.len() - MAX_STORIES, "more incident");
        blocks.push(format!("`offsetwatch incidents ID` has the timelines of {more}."));
    }
    blocks.extend(coverage(incidents, latest, source));
    blocks.join("\n\n") + "\n"
}

fn total_table(incidents: &[Arc<Incident>]) -> String {
    table(["damage", "offsets"], totals(incidents).map(|(name, total)| [name.to_owned(), total.to_string()]))
}

fn range_table(incidents: &[Arc<Incident>]) -> String {
    let rows = incidents.iter().flat_map(|i| {
        let row = |damage: String, written: Option<String>| {
            let kind = <&str>::from(i.kind).to_owned();
            let written = written.unwrap_or_else(|| "unknown".to_owned());
            [i.id.to_string(), kind, reader(&i.group, &i.client_id), place(i), damage, written]
        };
        let rows =
            harms(i).into_iter().map(|h| row(format!("{} {}: {} to {}", h.count(), h.name, h.from, h.to), h.written));
        let rows: Vec<_> = rows.collect();
        if rows.is_empty() { vec![row("none known".to_owned(), Some(String::new()))] } else { rows }
    });
    table(["incident", "kind", "group", "partition", "offsets", "records written"], rows)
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

fn coverage(incidents: &[Arc<Incident>], latest: &Latest, source: &Source) -> Vec<String> {
    let mut blocks = vec!["## Coverage".to_owned(), text(&watched::summary(latest, source))];
    let groups = std::collections::HashSet::<_>::from_iter(incidents.iter().map(|incident| &incident.group));
    let is_concerned = |position: &&Position| groups.is_empty() || groups.contains(&position.group);
    let unwatched =
        Vec::from_iter(latest.positions().map(|sighted| &*sighted.position).filter(is_concerned).flat_map(|it| {
            let (reader, place) =
                (reader(&it.group, &it.client_id), format!("{}/{}", topic(&it.topic, it.topic_id), it.partition));
            let spans = it.ranges.iter().filter(|span| span.status == Status::Unwatched);
            spans.map(move |span| [reader.clone(), place.clone(), format!("{} to {}", span.from, span.to)])
        }));
    blocks.push(match watched::gaps(latest, source) {
        None => "A log does not show when offsetwatch was not running, nor which lines were not kept.".to_owned(),
        Some(gaps) if gaps.is_empty() && unwatched.is_empty() => "No gap is known within that time.".to_owned(),
        Some(gaps) if gaps.is_empty() => "offsetwatch was running throughout that time.".to_owned(),
        Some(gaps) => {
            let rows = gaps.iter().map(|(from, to)| [format!("{from:.0}"), format!("{to:.0}")]);
            table(["not watching from", "until"], rows)
        }
    });
    if !unwatched.is_empty() {
        let ranges = count(unwatched.len(), "range");
        blocks.push(format!(
            "Groups passed {ranges} of offsets where offsetwatch could not see, so those are not vouched for."
        ));
        blocks.push(table(["group", "partition", "unwatched"], unwatched.into_iter().take(MAX_STORIES)));
    }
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

fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let head = [format!("| {} |", titles.join(" | ")), format!("|{}", "---|".repeat(N))];
    let rows = rows.into_iter().map(|row| format!("| {} |", row.map(|cell| text(&cell)).join(" | ")));
    head.into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

/// Escapes whatever could start markup, a link, a list or a table cell, and leaves `snake_case` readable.
fn text(raw: &str) -> String {
    let printable = Printable(raw.trim()).to_string();
    let mut escaped = String::new();
    for (index, c) in printable.char_indices() {
        let (before, after) = (&printable[..index], &printable[index + c.len_utf8()..]);
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '#' | '~' | '$' | '@' => true,
            '_' => !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)),
            ':' => after.starts_with("//"),
            '-' | '+' | '=' => before.is_empty(),
            '.' | ')' => before.ends_with("www") || before.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            c if is_markup => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_text() {
        assert_eq!(text("offset_lost on a.b-c/3 (x)"), "offset_lost on a.b-c/3 (x)");
        assert_eq!(text("1. <b>_a_|\n![x](http://y) `z`"), r"1\. &lt;b&gt;\_a\_\|\\n!\[x\](http\://y) \`z\`");
    }
}
