//! An audit as a sentence, a table and Markdown.

use super::{Audit, Partition, Span};
use crate::report::markdown::{table as markdown_table, text};
use crate::report::table::Content::{Name as Text, Number, Word};
use crate::report::table::{column, render};
use crate::report::words::{count, list, number};
use crate::report::{UNKNOWN, or_unknown};

/// A partition with no range has a row all the same.
type Row<'a> = (&'a Partition, Option<&'a Span>);

/// "Every offset that billing passed since 02:00 is accounted for: 1,204,300 consumed, 600 recovered."
pub fn verdict(audit: &Audit) -> String {
    let Audit { group, totals, .. } = audit;
    let period = match (audit.since, audit.until) {
        (Some(since), Some(until)) => format!("passed between {since:.0} and {until:.0}"),
        (Some(since), None) => format!("passed since {since:.0}"),
        (None, Some(until)) => format!("passed until {until:.0}"),
        (None, None) => "passed since it was first seen".to_owned(),
    };
    let known = totals.by_name().into_iter().filter(|(_, total)| *total > 0);
    let amounts = list(known.map(|(name, total)| format!("{} {name}", number(total))));
    let accepted = match totals.accepted {
        0 => String::new(),
        all if all == totals.skipped.saturating_add(totals.deleted) => " The loss has been accepted.".to_owned(),
        some => format!(" The loss of {} has been accepted.", count(number(some), "offset")),
    };
    let has_missed = totals.skipped > 0 || totals.deleted > 0;
    match (audit.complete, amounts.is_empty()) {
        (true, true) => format!("There is no offset that {group} {period}."),
        (true, false) => format!("Every offset that {group} {period} is accounted for: {amounts}."),
        (false, _) if has_missed => format!("{group} did not get every offset that it {period}: {amounts}.{accepted}"),
        (false, true) => format!("The offsets that {group} {period} cannot be vouched for."),
        (false, false) => format!("Not every offset that {group} {period} can be vouched for: {amounts}."),
    }
}

/// The gaps, and what may be done about the ranges.
pub fn remarks(audit: &Audit) -> Vec<String> {
    let skipped = (audit.totals.skipped > 0).then_some(
        "Skipped records were still in the log when last seen, and `offsetwatch replay --group` gets them back.",
    );
    let pending = audit.partitions.iter().any(|partition| partition.is_pending).then_some(
        "The latest offsets are unwatched. At a hub, a sidecar's next checkpoint may yet explain them; `--until 2m` leaves them out.",
    );
    let hints = skipped.into_iter().chain(pending).map(str::to_owned);
    audit.gaps.iter().map(|gap| gap.detail.clone()).chain(hints).collect()
}

pub fn table(audit: &Audit, width: Option<u16>) -> String {
    let mut columns = vec![
        column("TOPIC", Text, 0, |(partition, _): &Row| partition.topic.to_string()),
        column("PARTITION", Number, 0, |(partition, _): &Row| partition.partition.to_string()),
        column("FROM", Number, 0, |(_, span): &Row| or_unknown(span.map(|span| span.from))),
        column("TO", Number, 0, |(_, span): &Row| or_unknown(span.map(|span| span.to))),
        column("OFFSETS", Number, 1, |(_, span): &Row| or_unknown(span.map(Span::count))),
        column("STATUS", Word, 0, |(_, span): &Row| span.map_or(UNKNOWN, Span::name).to_owned()),
    ];
    if has_clusters(audit) {
        columns.push(column("CLUSTER", Text, 0, |(partition, _): &Row| or_unknown(partition.cluster_id.as_ref())));
    }
    render(columns, &rows(audit).collect::<Vec<_>>(), width)
}

pub fn document(audit: &Audit, source: &str) -> String {
    let as_of = audit.as_of.map(|at| format!(", as of {at:.0}")).unwrap_or_default();
    let mut blocks = vec![format!("# Audit of {}", text(&audit.group))];
    blocks.extend(findings(audit));
    blocks.push(markdown_table(
        ["status", "offsets"],
        audit.totals.by_name().map(|(name, total)| [name.to_owned(), number(total)]),
    ));
    blocks.extend(["## Ranges".to_owned(), range_table(audit, rows(audit))]);
    blocks.push("A range leaves out its upper end. Markers and compacted records take up offsets too.".to_owned());
    blocks.push(text(&format!("The source is {source}{as_of}.")));
    blocks.join("\n\n") + "\n"
}

/// For a post-mortem: the verdict, and at most `max` of the ranges that were not simply consumed.
pub fn excerpt(audit: &Audit, max: usize) -> Vec<String> {
    let notable = || rows(audit).filter(|(_, span)| span.is_some_and(|span| span.name() != "consumed"));
    let mut blocks = findings(audit);
    blocks.extend(notable().next().map(|_| range_table(audit, notable().take(max))));
    let more = notable().count().saturating_sub(max);
    blocks.extend((more > 0).then(|| format!("`offsetwatch audit` lists {}.", count(more, "more such range"))));
    blocks
}

fn findings(audit: &Audit) -> Vec<String> {
    let label = if audit.complete { "Complete" } else { "Not complete" };
    let gaps = Vec::from_iter(audit.gaps.iter().map(|gap| format!("- {}", text(&gap.detail))));
    [format!("**{label}.** {}", text(&verdict(audit))), gaps.join("\n")]
        .into_iter()
        .filter(|it| !it.is_empty())
        .collect()
}

fn range_table<'a>(audit: &Audit, rows: impl Iterator<Item = Row<'a>>) -> String {
    let has_clusters = has_clusters(audit);
    let rows = rows.map(|(partition, span)| {
        let cluster =
            if has_clusters { format!(" in {}", or_unknown(partition.cluster_id.as_ref())) } else { String::new() };
        let range = span.map_or_else(|| "none".to_owned(), |span| format!("{} to {}", span.from, span.to));
        [
            partition.place() + &cluster,
            range,
            number(span.map_or(0, Span::count)),
            span.map_or("", Span::name).to_owned(),
        ]
    });
    markdown_table(["partition", "range", "offsets", "status"], rows)
}

fn rows(audit: &Audit) -> impl Iterator<Item = Row<'_>> {
    audit.partitions.iter().flat_map(|partition| {
        let spans = partition.ranges.iter().map(Some).chain(partition.ranges.is_empty().then_some(None));
        spans.map(move |span| (partition, span))
    })
}

fn has_clusters(audit: &Audit) -> bool {
    audit.partitions.windows(2).any(|pair| pair[0].cluster_id != pair[1].cluster_id)
}
