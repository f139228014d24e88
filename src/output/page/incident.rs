//! One event: its totals and what to do about all of it. Then one of its incidents: which records, and why.

use std::sync::Arc;

use maud::{Markup, html};

use super::commands::{self, asking_here};
use super::parts::{ago, badge, damage_class, damage_tiles, number, rows, text, title};
use super::{Link, Scene, View, drawing, recovery};
use crate::engine::{Incident, State};
use crate::report::damage::{Harm, harms, since};
use crate::report::event::{Event, Likeness, fold_whole};
use crate::report::incidents::{facts, status};
use crate::report::words::{capitalised, count, quoted};
use crate::report::{place, reader};

pub fn view(scene: &Scene, id: &str) -> Result<View, String> {
    let incident = find(&scene.incidents, id).ok_or_else(|| match scene.sight.is_catching_up {
        true => format!("Incident {id} is not listed yet."),
        false => format!(
            "This offsetwatch lists no incident {id}. Another instance may have it, or this one has restarted \
             without a state folder; `offsetwatch incidents --from-log` finds it in the logs."
        ),
    })?;
    let event = event_of(scene, incident);
    let (is_many, reader) = (event.incidents.len() > 1, reader(&incident.group, &incident.client_id));
    let for_all = commands::for_event(scene, &event).filter(|_| is_many);
    let own = html! {
        p.summary { (text(&incident.summary)) }
        (drawing::on_log(incident, scene.position_of(incident).as_ref()))
        (ranges(incident))
    };
    let advice = commands::advice(scene, incident, for_all.is_some());
    let body = html! {
        nav.crumbs aria-label="Up" {
            a href="./" { "Overview" }
            a href=(Link::to_reader(&incident.group, &incident.client_id).href()) { (text(&reader)) }
            span { (text(&incident.id)) }
        }
        div.heading { h1 { (title(incident.kind)) " " (badge(&event.worst)) } span.quiet { (ago(incident.first_seen)) } }
        section #event {
            @if *incident.id != *id { p.quiet { "A sidecar reported this as " (text(id)) ". Here it is " (text(&incident.id)) "." } }
            @if is_many { (in_all(&event)) }
            (recovery::outcomes(&event))
        }
        div { @if !is_many { section #damage.panel.event.(status(incident)) { (own) } } }
        section #recovery { (recovery::in_full(scene, &event)) }
        section #advice {
            h2 { "What to do" }
            div.panel {
                @if let Some(command) = for_all {
                    p {
                        "This gets back all that can be recovered, on every partition. Append "
                        code { "--to-topic TOPIC" } " to copy the records to a topic; otherwise it only prints them."
                    }
                    (command)
                    details { summary { "For " (text(&place(incident))) " alone" } (advice) }
                } @else { (advice) }
            }
        }
        section #accept { (recovery::accept_form(&event)) }
        div {
            @if is_many {
                h2 #partition { "On " (text(&place(incident))) " " (badge(incident)) }
                section #damage.panel.event.(status(incident)) { (own) }
            }
        }
        section #timeline { h2 { "What happened" } (timeline(incident)) }
        section #same { @if is_many { (same_event(scene, &event)) } }
        section #facts {
            h2 { "Details" }
            div.panel {
                dl.facts { @for (label, value) in facts(incident) { dt { (label) } dd { (text(&value)) } } }
                p { "For a post-mortem:" }
                (asking_here(scene, &format!("offsetwatch incidents {}", quoted(&incident.id)), "--output markdown"))
                (commands::to_append(scene, &[]))
            }
        }
    };
    Ok(View { title: format!("{}: {reader} on {}", title(incident.kind), event.place()), body })
}

/// A hub has its own id for what a sidecar reported, and keeps the sidecar's in the evidence.
fn find<'a>(incidents: &'a [Arc<Incident>], id: &str) -> Option<&'a Arc<Incident>> {
    let ending = format!(" {id}.");
    let names_it = |what: &str| what.ends_with(&ending) && what.contains(" reported this as ");
    let reported = || incidents.iter().find(|incident| incident.evidence.iter().any(|step| names_it(&step.what)));
    incidents.iter().find(|incident| *incident.id == *id).or_else(reported)
}

fn event_of(scene: &Scene, incident: &Arc<Incident>) -> Event {
    let likeness = Likeness::whole(incident);
    let events = fold_whole(scene.incidents.iter().filter(|other| Likeness::whole(other) == likeness).cloned());
    let own = events.into_iter().find(|event| event.incidents.iter().any(|other| other.id == incident.id));
    own.unwrap_or_else(|| Event { worst: incident.clone(), incidents: vec![incident.clone()] })
}

fn in_all(event: &Event) -> Markup {
    let (all, open) = (event.incidents.len(), event.incidents.iter().filter(|i| i.state == State::Open).count());
    html! {
        p.lead {
            b { (text(&event.reader())) } " on " (text(&event.place())) ": " (number(all)) " incidents, "
            @if open == all { "all" } @else if open == 0 { "none" } @else { (number(open)) } " open."
        }
        (damage_tiles(&event.incidents))
    }
}

fn ranges(incident: &Incident) -> Markup {
    html! {
        ul.ranges {
            @for harm in harms(incident).into_iter().chain(since(incident)) {
                li {
                    span.key.(damage_class(harm.name)) { b { (capitalised(harm.name)) } }
                    span { (count(number(harm.count()), "offset")) ", " (harm.from) " to " (harm.to) }
                    span.quiet { @if let Some(times) = harm.written { "written " (times) } }
                }
            }
        }
    }
}

fn timeline(incident: &Incident) -> Markup {
    html! {
        ol.panel.timeline {
            @for step in &incident.evidence {
                li { time datetime=(step.at) title=(step.at) { (step.at.strftime("%H:%M:%S%.3f")) } span { (text(&step.what)) } }
            }
        }
    }
}

fn same_event(scene: &Scene, event: &Event) -> Markup {
    let (shown, pages) = rows(&event.incidents, scene.link, "same");
    let key =
        |harm: Harm| html! { span.key.(damage_class(harm.name)) { (harm.name) " " (harm.from) " to " (harm.to) } " " };
    html! {
        h2 { "The same event, on " (text(&event.place())) }
        ul.panel.lines {
            @for incident in shown {
                li {
                    (badge(incident))
                    a.kind href={ (Link::to_incident(&incident.id).href()) "#partition" } { (text(&place(incident))) }
                    span.keys { @for harm in harms(incident).into_iter().chain(since(incident)) { (key(harm)) } }
                    (ago(incident.first_seen))
                }
            }
        }
        (pages)
    }
}
