//! The first view: whether records were lost, what is open, and where each group stands.

use std::cmp::Reverse;
use std::sync::Arc;

use maud::{Markup, html};

use super::events::{self, is_alarm};
use super::parts::{amount, damage_class, last_commit, number, rows, severity_badge, text};
use super::{Link, Scene, View, chart};
use crate::engine::{Incident, Severity};
use crate::report::damage::{in_words, totals};
use crate::report::groups::{Group, lag_time};
use crate::report::words::count;
use crate::report::{or_unknown, reader};

const MEANINGS: [&str; 4] = ["gone before they were read", "jumped over", "sent again", "at the next restart"];

pub fn view(scene: &Scene) -> View {
    let groups = scene.groups(|_| true, &scene.incidents);
    let alarms: Vec<_> = scene.incidents.iter().filter(|incident| is_alarm(incident)).cloned().collect();
    let (class, answer) = answer(scene, &alarms, &groups);
    let (open, past) = events::lists(scene, &scene.incidents);
    let body = html! {
        section #answer.(class) {
            h1 { (answer) }
            p.quiet { (watched(&groups)) " " (earlier(scene)) }
            // Four zeros would say more than is known.
            @if in_words(totals(&alarms)).is_some() {
                dl.totals {
                    @for ((name, total), meaning) in totals(&alarms).into_iter().zip(MEANINGS) {
                        div.(damage_class(name)).none[total == 0] {
                            dt { "offsets " (name) } dd { (number(total)) } dd.quiet { (meaning) }
                        }
                    }
                }
            }
        }
        (open)
        section #groups { @if !groups.is_empty() { (table(scene, groups)) } }
        (past)
    };
    View { title: answer.to_owned(), body }
}

fn answer(scene: &Scene, alarms: &[Arc<Incident>], groups: &[Group]) -> (&'static str, &'static str) {
    let Some(worst) = alarms.first() else {
        return match groups.iter().any(|group| group.assigned > 0) {
            _ if groups.is_empty() => ("unknown", "Nothing is being watched"),
            false => ("unknown", "No consumer is reading now"),
            true if scene.page.coverage.blind_spots().is_empty() => ("resolved", "No open incidents"),
            true => ("unknown", "No open incidents in what could be seen"),
        };
    };
    let answer = match totals(alarms).map(|(_, total)| total > 0) {
        [true, ..] => "Records were lost",
        [_, true, ..] => "Records were skipped",
        [_, _, true, _] => "Records were delivered again",
        [.., true] => "Records are at risk",
        _ => "Something is wrong; no damage is known yet",
    };
    (worst.severity.into(), answer)
}

fn watched(groups: &[Group]) -> String {
    let assigned: usize = groups.iter().map(|group| group.assigned).sum();
    let named = groups.iter().filter(|group| group.group.is_some()).count();
    let (named, loners, assigned) = (count(number(named), "group"), groups.len() - named, number(assigned));
    match loners {
        _ if groups.is_empty() => "No consumer has been seen. Does its traffic pass through offsetwatch?".to_owned(),
        0 => format!("{named} seen, with {} assigned.", count(assigned, "partition")),
        _ => format!("{named} and {} without one seen.", count(loners, "client")),
    }
}

/// A loss is no less of one for having resolved before anybody looked.
fn earlier(scene: &Scene) -> Markup {
    let over = scene.incidents.iter().filter(|i| i.severity > Severity::Info && !is_alarm(i));
    let damage = in_words(totals(&over.cloned().collect::<Vec<_>>()));
    html! { @if let Some(damage) = damage { a href="#past" { "Offsets in resolved incidents: " (damage) "." } } }
}

fn table(scene: &Scene, mut groups: Vec<Group>) -> Markup {
    let has_clusters = groups.iter().any(|group| group.cluster_id != groups[0].cluster_id);
    let find = scene.link.find.as_deref().unwrap_or_default();
    let wanted = find.trim().to_lowercase();
    groups.retain(|group| {
        let mut names = group.group.iter().chain(&group.client_id).chain(&group.topics);
        wanted.is_empty() || names.any(|name| name.to_lowercase().contains(&wanted))
    });
    // Not by lag, or rows would jump about at each refresh.
    groups.sort_by_key(|group| Reverse(group.open_incidents.first().map(|worst| worst.severity)));
    let (shown, pages) = rows(&groups, scene.link);
    html! {
        div.heading {
            h2 { "Groups" }
            form role="search" action="./" {
                input type="search" name="find" value=(find) placeholder="Find a group or topic" aria-label="Find a group or topic";
            }
        }
        div.panel.scroll {
            table {
                thead { tr {
                    th { "Group" } th.wide { "Topics" } th.n.wide { "Assigned" } th.n { "Lag" } th { "Trend" }
                    th.n.wide { "Lag time" } th.n.wide { "Last commit" }
                } }
                tbody {
                    @for group in shown { (row(scene, group, has_clusters)) }
                    @if shown.is_empty() { tr { td.quiet colspan="7" { "No group or topic has that in its name." } } }
                }
            }
        }
        (pages)
    }
}

fn row(scene: &Scene, group: &Group, has_clusters: bool) -> Markup {
    html! {
        tr {
            td.name {
                a href=(Link::to_reader(&group.group, &group.client_id).href()) {
                    (text(&reader(&group.group, &group.client_id)))
                }
                @if let Some(worst) = group.open_incidents.first() { " " (severity_badge(worst.severity, &worst.id)) }
                @if has_clusters { div.quiet { (text(&group.cluster())) } }
            }
            td.name.wide {
                (text(&or_unknown(group.topics.first())))
                @if group.topics.len() > 1 { span.quiet { " +" (group.topics.len() - 1) } }
            }
            td.n.wide { (number(group.assigned)) span.quiet { " / " (number(group.partitions)) } }
            td.n { (amount(group.lag)) @if group.is_lag_partial() { "+" } }
            td { (chart::sparkline(scene, group)) }
            td.n.wide { (lag_time(group.lag_seconds)) }
            td.n.wide { (last_commit(group.committed_at, group.committed_before)) }
        }
    }
}
