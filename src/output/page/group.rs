//! One group, or one client that reads without a group: its incidents, its lag over time, its partitions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use maud::{Markup, html};

use super::parts::{ROWS_PER_PAGE, amount, last_commit, number, rows, severity_badge, text};
use super::{Scene, View, bars, chart, events};
use crate::engine::Incident;
use crate::history::PositionAt;
use crate::report::groups::{self, Group, Seen, lag_time};
use crate::report::{age, or_unknown, reader, topic};

pub fn view(scene: &Scene) -> Result<View, String> {
    let link = scene.link;
    let name = reader(&link.group.as_deref().map(Into::into), &link.client.as_deref().map(Into::into));
    let own = scene.incidents.iter().filter(|incident| link.leads_to(&incident.group, &incident.client_id));
    let incidents: Vec<_> = own.cloned().collect();
    // One for each cluster that has a group of this name.
    let groups = scene.groups(|position| link.leads_to(&position.group, &position.client_id), &incidents);
    if groups.is_empty() && incidents.is_empty() {
        return Err(format!("This offsetwatch has not seen {name}."));
    }
    let (open, past) = events::lists(scene, &incidents);
    let body = html! {
        nav.crumbs aria-label="Up" { a href="./" { "Overview" } }
        h1 { (text(&name)) }
        (open)
        section #audit { @if let Some(group) = &link.group { (bars::section(scene, group)) } }
        div { @for group in &groups { (standing(scene, group, &incidents)) } }
        (past)
    };
    Ok(View { title: name, body })
}

fn standing(scene: &Scene, group: &Group, incidents: &[Arc<Incident>]) -> Markup {
    // The most severe comes first, and must be the one that stays.
    let open: BTreeMap<_, _> = group.open_incidents.iter().rev().map(|i| ((i.topic.clone(), i.partition), i)).collect();
    let open_on = |(position, _): &Seen| open.get(&(position.topic.clone(), position.partition));
    let mut positions: Vec<&Seen> = group.positions.iter().collect();
    let has_pages = positions.len() > ROWS_PER_PAGE;
    positions.sort_by_cached_key(|seen| {
        Reverse((open_on(seen).map(|open| open.severity), seen.0.unpack().lag.filter(|_| has_pages)))
    });
    let (shown, pages) = rows(&positions, scene.link, "partitions");
    let in_cluster = incidents.iter().filter(|incident| incident.cluster_id == group.cluster_id);
    html! {
        section {
            div.heading {
                h2 { "Lag" }
                span.quiet {
                    (amount(group.lag)) @if group.is_lag_partial() { "+" } " offsets now, in cluster " (text(&group.cluster()))
                }
            }
            div.panel { (chart::over_time(scene, group, in_cluster)) }
            div.heading #partitions {
                h2 { "Partitions" }
                span.quiet {
                    (number(group.assigned)) " of " (number(group.partitions)) " assigned"
                    @if has_pages { "; incidents and the most lag first" }
                }
            }
            div.panel.scroll {
                table {
                    thead { tr {
                        th { "Partition" } th.n.wide { "Log start" } th.n { "Commit" } th.n.wide { "Fetching" }
                        th.n.wide { "Log end" } th.n { "Lag" } th.n.wide { "Lag time" } th.n.wide { "Last commit" }
                        th.n.wide { "Data age" } th.wide { "Client" }
                    } }
                    tbody { @for seen in shown {
                        (row(&groups::shown(seen), open_on(seen).map(|open| severity_badge(open.severity, &open.id))))
                    } }
                }
            }
            (pages)
        }
    }
}

fn row(PositionAt { position, lag_seconds }: &PositionAt, badge: Option<Markup>) -> Markup {
    html! {
        tr {
            td.name {
                (text(&topic(&position.topic, position.topic_id))) "/" (position.partition) " " (badge.unwrap_or_default())
                @if !position.assigned { " " span.quiet { "not assigned" } }
            }
            td.n.wide { (or_unknown(position.log_start_offset)) }
            td.n { (or_unknown(position.committed_offset)) }
            td.n.wide { (or_unknown(position.fetch_offset)) }
            td.n.wide { (or_unknown(position.high_watermark)) }
            td.n { (amount(position.lag)) }
            td.n.wide { (lag_time(*lag_seconds)) }
            td.n.wide { (last_commit(position.committed_at, position.committed_before)) }
            td.n.wide { (or_unknown(position.bounds_seen_at.map(age))) }
            td.name.wide { (text(&or_unknown(position.client_id.as_ref()))) }
        }
    }
}
