//! Lists of events: a card for each that is open, and a line for each note and each that is over.

use std::sync::Arc;

use maud::{Markup, html};

use super::parts::{ago, badge, damage_keys, paged, text, title};
use super::{Link, Scene, drawing, recovery};
use crate::engine::{Incident, Severity, State};
use crate::report::event::{Event, fold_whole};
use crate::report::incidents::status;

const EVENTS_PER_PAGE: usize = 10;

pub fn is_alarm(incident: &Incident) -> bool {
    incident.state == State::Open && incident.severity > Severity::Info
}

/// The open alarms, and the rest.
pub fn lists(scene: &Scene, incidents: &[Arc<Incident>]) -> (Markup, Markup) {
    let (alarms, mut rest): (Vec<_>, Vec<_>) =
        fold_whole(incidents.to_vec()).into_iter().partition(|e| is_alarm(&e.worst));
    // Last night's loss matters more than this minute's rebalance.
    rest.sort_by_key(|Event { worst, .. }| (worst.severity == Severity::Info, std::cmp::Reverse(worst.first_seen)));
    let link = scene.link;
    let (cards, card_pages) =
        paged(&alarms, EVENTS_PER_PAGE, link.open, "open", |n| Link { open: Some(n), ..link.clone() });
    let (lines, line_pages) =
        paged(&rest, EVENTS_PER_PAGE, link.past, "past", |n| Link { past: Some(n), ..link.clone() });
    let open = html! {
        section #open {
            @if !cards.is_empty() {
                h2 { "Open incidents" }
                @for event in cards { (card(scene, event)) }
                (card_pages)
            }
        }
    };
    let past = html! {
        section #past {
            @if !lines.is_empty() {
                h2 { "Closed incidents, and notes" }
                ul.panel.lines { @for event in lines { li { (heading(event)) div.reasons { (recovery::outcomes(event)) } } } }
                (line_pages)
            }
        }
    };
    (open, past)
}

fn card(scene: &Scene, event: &Event) -> Markup {
    let worst = &event.worst;
    html! {
        article.panel.event.(status(worst)) {
            h3 { (heading(event)) }
            div { (recovery::in_short(scene, event)) }
            p { @if event.partitions() > 1 { span.quiet { "The worst partition: " } } (text(&worst.summary)) }
            (drawing::on_log(worst, scene.position_of(worst).as_ref()))
            a.more href=(Link::to_incident(&worst.id).href()) { "Why, and what to do →" }
        }
    }
}

fn heading(event: &Event) -> Markup {
    let worst = &event.worst;
    html! {
        (badge(worst))
        a.kind href=(Link::to_incident(&worst.id).href()) { (title(worst.kind)) }
        span.where { (text(&event.reader())) span.quiet { " on " } (text(&event.place())) }
        span.keys { (damage_keys(&event.incidents)) }
        (ago(worst.first_seen))
    }
}
