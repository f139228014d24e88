//! A group's audit: what it comes to, and a bar for each partition.

use maud::{Markup, html};

use super::commands::{asking_here, to_append};
use super::parts::{number, paged, text};
use super::{Link, Scene};
use crate::output::audit;
use crate::report::audit::text::verdict;
use crate::report::audit::{Partition, Question, Span};
use crate::report::words::option;

const BARS_PER_PAGE: usize = 24;
/// In percent. Three lost offsets must show among a billion.
const LEAST_WIDTH: f64 = 1.5;
/// The bar names the others when it is pointed at.
const MAX_NAMED: usize = 4;

pub fn section(scene: &Scene, group: &str) -> Markup {
    let Ok(mut audit) = audit::of(&scene.page.admin, Question::of(group.into()), &scene.incidents) else {
        return html! {};
    };
    audit.partitions.sort_by_key(Partition::is_accounted_for);
    let link = |page| Link { bars: Some(page), ..scene.link.clone() };
    let (shown, pages) = paged(&audit.partitions, BARS_PER_PAGE, scene.link.bars, "audit", link);
    let tone = match audit.totals.skipped > 0 || audit.totals.deleted > 0 {
        true => "critical",
        false if audit.complete => "resolved",
        false => "unknown",
    };
    html! {
        div.heading {
            h2 { "Audit" }
            span.keys {
                @for (name, total) in audit.totals.by_name() {
                    @if total > 0 { span.key.(name) { b { (number(total)) } " " (name) } " " }
                }
            }
        }
        div.panel.event.(tone) {
            p.verdict { (text(&verdict(&audit))) }
            @for gap in &audit.gaps { p.quiet { (text(&gap.detail)) } }
            ul.bars { @for partition in shown { (bar(partition)) } }
            (pages)
            p.quiet { "For a period, or for a report:" }
            (asking_here(scene, &format!("offsetwatch audit {}", option("group", group)), "--since 24h"))
            (to_append(scene, &[]))
        }
    }
}

fn bar(partition: &Partition) -> Markup {
    let ranges = &partition.ranges;
    let told = |span: &Span| format!("{} {} to {}", span.name(), span.from, span.to);
    let notable = Vec::from_iter(ranges.iter().filter(|span| span.name() != "consumed"));
    html! {
        li {
            span.name { (text(&partition.place())) }
            @if let Some((first, last)) = ranges.first().zip(ranges.last()) {
                svg width="100%" height="14" role="img" aria-label={ "Offsets " (first.from) " to " (last.to) } {
                    @for (span, (x, width)) in ranges.iter().zip(lay_out(ranges)) {
                        rect.(span.name()) x=(format!("{x:.2}%")) width=(format!("{width:.2}%")) height="14" { title { (told(span)) } }
                    }
                }
                span.extent { (first.from) " to " (last.to) }
            } @else {
                span.quiet { "no offset was seen to be passed" }
            }
            @if !notable.is_empty() {
                span.notable {
                    @for span in notable.iter().take(MAX_NAMED) { span.key.(span.name()) { (told(span)) } " " }
                    @if notable.len() > MAX_NAMED { "and " (notable.len() - MAX_NAMED) " more" }
                }
            }
        }
    }
}

/// Where each range begins and how wide it is, in percent. The large ones give up what the small ones need.
fn lay_out(ranges: &[Span]) -> impl Iterator<Item = (f64, f64)> {
    let total: f64 = ranges.iter().map(|span| span.count() as f64).sum();
    let widths = Vec::from_iter(ranges.iter().map(|span| (span.count() as f64 / total * 100.0).max(LEAST_WIDTH)));
    let shrink = 100.0 / widths.iter().sum::<f64>();
    widths.into_iter().scan(0.0, move |x, width| Some((std::mem::replace(x, *x + width * shrink), width * shrink)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Status;

    #[test]
    fn a_tiny_range_still_shows_and_the_bar_is_filled() {
        let ranges =
            [(0, 500), (500, 503), (503, i64::MAX)].map(|(from, to)| Span { from, to, status: Status::Skipped });
        let placed = Vec::from_iter(lay_out(&ranges));
        assert!(placed[1].1 > 1.0 && (placed[2].0 + placed[2].1).round() == 100.0, "{placed:?}");
    }
}
