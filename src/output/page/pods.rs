//! At a hub: the sidecars that it has heard in the last day, and what each cannot see.

use maud::{Markup, html};

use super::parts::{ROWS_PER_PAGE, ago, paged, text};
use super::{Link, Scene};
use crate::coverage::Instance;
use crate::report::words::list;

pub fn section(scene: &Scene) -> Markup {
    let fleet = &scene.page.admin.coverage.fleet;
    let Some(pods) = fleet.instances().filter(|_| fleet.journal().is_some()) else { return html! {} };
    let mut pods = Vec::from_iter(pods.iter());
    pods.sort_by_key(|pod| (pod.state != "silent", pod.blindness.is_empty(), pod.state));
    let link = |page| Link { pods: Some(page), ..scene.link.clone() };
    let (shown, pages) = paged(&pods, ROWS_PER_PAGE, scene.link.pods, "pods", link);
    let tally =
        ["running", "silent", "stopped"].map(|state| (pods.iter().filter(|pod| pod.state == state).count(), state));
    html! {
        div.heading {
            h2 { "Pods" }
            span.quiet { (list(tally.iter().filter(|(pods, _)| *pods > 0).map(|(pods, state)| format!("{pods} {state}")))) }
        }
        div.panel.scroll {
            table {
                thead { tr { th { "Pod" } th.n { "Last heard" } th.wide { "Blind spots" } } }
                tbody {
                    @for pod in shown { (row(pod)) }
                    @if shown.is_empty() { tr { td.quiet.name colspan="3" { "No sidecar has been heard in the journal." } } }
                }
            }
        }
        (pages)
    }
}

fn row(pod: &Instance) -> Markup {
    let tone = match pod.state {
        "running" if pod.blindness.is_empty() => "resolved",
        "stopped" => "unknown",
        _ => "warning",
    };
    let earlier = Vec::from_iter(pod.blind_spots.iter().filter(|reason| !pod.blindness.contains_key(&reason[..])));
    let spots = html! {
        @for (reason, detail) in &pod.blindness { div { code { (reason) } " " (text(detail)) } }
        @if pod.blindness.is_empty() && earlier.is_empty() { span.quiet.wide { "none" } }
        @if !earlier.is_empty() { div.quiet { "earlier: " (text(&list(earlier))) } }
    };
    html! {
        tr {
            td.name { (text(&pod.instance)) " " span.badge.(tone) { (pod.state) } div.narrow { (spots) } }
            td.n { (ago(pod.last_heard)) }
            td.name.wide { (spots) }
        }
    }
}
