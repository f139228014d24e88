//! The first view: whether records were lost, what is open, and where each group stands.

use std::cmp::Reverse;
use std::sync::Arc;

use maud::{Markup, html};

use super::events::{self, is_alarm};
use super::parts::{amount, damage_tiles, last_commit, number, rows, severity_badge, text};
use super::{Link, Scene, View, chart, pods};
use crate::engine::{Incident, Severity};
use crate::report::damage::{Recovery, in_words, totals};
use crate::report::event::{Event, fold_whole};
use crate::report::groups::{Group, lag_time};
use crate::report::incidents::status;
use crate::report::words::count;
use crate::report::{age, or_unknown, reader};

pub fn view(scene: &Scene) -> View {
    let groups = scene.groups(|_| true, &scene.incidents);
    let alarms: Vec<_> = scene.incidents.iter().filter(|incident| is_alarm(incident)).cloned().collect();
    // An open event counts whole, with the partitions that have been closed.
    let events = fold_whole(scene.incidents.iter().filter(|incident| incident.severity > Severity::Info).cloned());
    let (open, closed): (Vec<_>, Vec<_>) = events.into_iter().partition(|event| is_alarm(&event.worst));
    let [open_events, closed] =
        [open, closed].map(|events| Vec::from_iter(events.into_iter().flat_map(|it: Event| it.incidents)));
    let (class, answer) = answer(scene, &alarms, &groups);
    let (open, past) = events::lists(scene, &scene.incidents);
    let body = html! {
        section #answer.(class) {
            h1 { (answer) }
            p.quiet { @if !scene.sight.is_catching_up { (watched(&groups)) } " " (earlier(&closed)) }
            (damage_tiles(&open_events))
        }
        (open)
        section #groups { @if !groups.is_empty() { (table(scene, groups)) } }
        section #pods { (pods::section(scene)) }
        (past)
    };
    View { title: answer.to_owned(), body }
}

fn answer(scene: &Scene, alarms: &[Arc<Incident>], groups: &[Group]) -> (&'static str, &'static str) {
    let Some(worst) = alarms.first() else {
        return match groups.iter().any(|group| group.assigned > 0) {
            _ if scene.sight.is_catching_up => ("unknown", "Catching up with the journal"),
            _ if scene.sight.is_quiet => ("warning", "No answer from Kafka"),
            _ if scene.incidents.iter().any(|incident| status(incident) == "expired") => {
                ("warning", "No open incidents, but an earlier loss was never recovered")
            }
            _ if groups.is_empty() => ("unknown", "Nothing is being watched"),
            false => ("unknown", "No consumer is reading now"),
            true if scene.sight.is_clear() => ("resolved", "No open incidents"),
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

/// A loss is no less of one for having been closed before anybody looked.
fn earlier(closed: &[Arc<Incident>]) -> Markup {
    let Recovery { recovered, recoverable, gone } = Recovery::of(closed);
    let [.., replayed, _] = totals(closed);
    let amounts = in_words([("recovered", recovered), ("never recovered", recoverable.saturating_add(gone)), replayed]);
    html! { @if let Some(amounts) = amounts { a href="#past" { "Offsets in closed incidents: " (amounts) "." } } }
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
    let (shown, pages) = rows(&groups, scene.link, "groups");
    html! {
        div.heading {
            h2 { "Groups" }
            form role="search" action="./#groups" {
                input type="search" name="find" value=(find) placeholder="Find a group or topic" aria-label="Find a group or topic";
            }
        }
        div.panel.scroll {
            table {
                thead { tr {
                    th { "Group" } th.wide { "Topics" } th.n.wide { "Assigned" } th.n { "Lag" } th { "Trend" }
                    th.n.wide { "Lag time" } th.n.wide { "Last commit" } th.n.wide { "Data age" }
                } }
                tbody {
                    @for group in shown { (row(scene, group, has_clusters, &wanted)) }
                    @if shown.is_empty() { tr { td.quiet.name colspan="8" { "No group or topic has that in its name." } } }
                }
            }
        }
        (pages)
    }
}

fn row(scene: &Scene, group: &Group, has_clusters: bool, wanted: &str) -> Markup {
    let matched = group.topics.iter().find(|topic| !wanted.is_empty() && topic.to_lowercase().contains(wanted));
    // The partition that has gone unanswered longest, since one dead broker among several stops only its own.
    let read = group.each_position().filter(|it| it.assigned || group.assigned == 0);
    let seen_at = read.filter(|position| position.lag.is_some()).filter_map(|position| position.bounds_seen_at).min();
    html! {
        tr {
            td.name {
                a href=(Link::to_reader(&group.group, &group.client_id).href()) {
                    (text(&reader(&group.group, &group.client_id)))
                }
                @if let Some(worst) = group.open_incidents.first() { " " (severity_badge(worst.severity, &worst.id)) }
                @if let Some(topic) = matched { div.narrow { mark { (text(topic)) } } }
                @if has_clusters { div.quiet { (text(&group.cluster())) } }
            }
            td.name.wide {
                @if let Some(topic) = matched { mark { (text(topic)) } } @else { (text(&or_unknown(group.topics.first()))) }
                @if group.topics.len() > 1 { span.quiet { " +" (group.topics.len() - 1) } }
            }
            td.n.wide { (number(group.assigned)) span.quiet { " / " (number(group.partitions)) } }
            td.n { (amount(group.lag)) @if group.is_lag_partial() { "+" } }
            td { (chart::sparkline(scene, group)) }
            td.n.wide { (lag_time(group.lag_seconds)) }
            td.n.wide { (last_commit(group.committed_at, group.committed_before)) }
            td.n.wide { (or_unknown(seen_at.map(age))) }
        }
    }
}
