//! Pieces that several views share.

use std::sync::Arc;

use jiff::Timestamp;
use maud::{Markup, html};

use super::Link;
use crate::engine::{Incident, Kind, Severity};
use crate::model::Printable;
use crate::report::damage::totals;
use crate::report::incidents::status;
use crate::report::words::capitalised;
pub use crate::report::words::number;
use crate::report::{age, or_unknown};

pub const ROWS_PER_PAGE: usize = 50;
const MEANINGS: [&str; 4] = ["gone before they were read", "jumped over", "sent again", "at the next restart"];

/// Maud escapes markup. This also shows what would otherwise be invisible, or turn the line around.
pub fn text(raw: &str) -> String {
    Printable(raw).to_string()
}

pub fn amount(known: Option<i64>) -> String {
    or_unknown(known.map(number))
}

pub fn ago(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(at.strftime("%Y-%m-%d %H:%M:%S UTC")) { (age(at)) " ago" } }
}

pub fn last_commit(at: Option<Timestamp>, before: Option<Timestamp>) -> Markup {
    match (at, before) {
        (Some(at), _) => ago(at),
        (None, Some(before)) => html! { span.quiet { "over " (ago(before)) } },
        (None, None) => html! { "-" },
    }
}

pub fn badge(incident: &Incident) -> Markup {
    html! { span.badge.(status(incident)) { (status(incident)) } }
}

pub fn severity_badge(severity: Severity, id: &str) -> Markup {
    let severity: &str = severity.into();
    html! { a.badge.(severity) href=(Link::to_incident(id).href()) { (severity) } }
}

/// "Offset out of range".
pub fn title(kind: Kind) -> String {
    capitalised(&<&str>::from(kind).replace('_', " "))
}

/// The class that gives a kind of damage its colour.
pub fn damage_class(name: &str) -> String {
    name.replace(' ', "-")
}

pub fn damage_keys(incidents: &[Arc<Incident>]) -> Markup {
    html! {
        @for (name, total) in totals(incidents) {
            @if total > 0 { span.key.(damage_class(name)) { b { (number(total)) } " " (name) } " " }
        }
    }
}

/// The four totals. Four zeros would say more than is known, so there is then nothing.
pub fn damage_tiles(incidents: &[Arc<Incident>]) -> Markup {
    let totals = totals(incidents);
    html! {
        @if totals.iter().any(|(_, total)| *total > 0) {
            dl.totals {
                @for ((name, total), meaning) in totals.into_iter().zip(MEANINGS) {
                    div.(damage_class(name)).none[total == 0] {
                        dt { "offsets " (name) } dd { (number(total)) } dd.quiet { (meaning) }
                    }
                }
            }
        }
    }
}

/// One page of `all`, and the links to its neighbours, which lead back to `section`.
pub fn paged<'a, T>(
    all: &'a [T],
    size: usize,
    wanted: Option<usize>,
    section: &str,
    link: impl Fn(usize) -> Link,
) -> (&'a [T], Markup) {
    let last = all.len().div_ceil(size).max(1);
    let page = wanted.unwrap_or(1).clamp(1, last);
    let (from, to) = ((page - 1) * size, all.len().min(page * size));
    let links = html! {
        @if last > 1 {
            nav.pages aria-label="Pages" {
                @if page > 1 { a rel="prev" href={ (link(page - 1).href()) "#" (section) } { "Previous" } }
                span.quiet { (number(from + 1)) " to " (number(to)) " of " (number(all.len())) }
                @if page < last { a rel="next" href={ (link(page + 1).href()) "#" (section) } { "Next" } }
            }
        }
    };
    (&all[from..to], links)
}

pub fn rows<'a, T>(all: &'a [T], link: &Link, section: &str) -> (&'a [T], Markup) {
    paged(all, ROWS_PER_PAGE, link.page, section, |page| Link { page: Some(page), ..link.clone() })
}
