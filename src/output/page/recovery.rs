//! What has become of the records that an event's reader missed, how long the rest will keep, and accepting the loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use maud::{Markup, html};

use super::parts::{ROWS_PER_PAGE, ago, number, text};
use super::{Scene, Views};
use crate::coverage::{Expiry, Wanted};
use crate::engine::{Incident, Range, State};
use crate::report::damage::Recovery;
use crate::report::event::Event;
use crate::report::words::{count, roughly};

/// More would make the page large. Past this, a group's losses are accepted by its name.
const MAX_IDS: usize = 500;
const STILL_IN_LOG: &str = " still in the log";

/// The incidents, each with what its log has lost since, by the log start as it was last seen.
pub fn as_they_stand(views: &Views) -> Vec<Arc<Incident>> {
    let mut incidents = views.incidents();
    let mut skips: BTreeMap<_, Vec<&mut Arc<Incident>>> = BTreeMap::new();
    for incident in incidents.iter_mut().filter(|incident| incident.damage.skipped.is_some()) {
        skips.entry((incident.partition, incident.topic.clone())).or_default().push(incident);
    }
    if !skips.is_empty() {
        views.each_position(|p| {
            let own = skips.get_mut(&(p.partition, p.topic.clone())).into_iter().flatten();
            for incident in own.filter(|incident| incident.cluster_id == p.cluster_id) {
                let is_same_log = p.topic_id.zip(incident.topic_id).is_none_or(|(now, then)| now == then);
                note_log_start(incident, if is_same_log { p.log_start_offset.unwrap_or(0) } else { i64::MAX });
            }
        });
    }
    incidents
}

fn note_log_start(incident: &mut Arc<Incident>, start: i64) {
    let taken = incident.damage.skipped.and_then(|skipped| Range::new(skipped.from(), skipped.to().min(start)));
    if taken > incident.deleted_since {
        let incident = Arc::make_mut(incident);
        incident.deleted_since = taken;
        if let Some(at) = incident.summary.rfind(STILL_IN_LOG) {
            incident.summary.replace_range(at..at + STILL_IN_LOG.len(), "");
        }
    }
}

/// One line, for a card that has the damage already.
pub fn in_short(scene: &Scene, event: &Event) -> Markup {
    let recovery = Recovery::of(&event.incidents);
    let has_changed = event.incidents.iter().any(|i| !i.recovered.is_empty() || i.deleted_since.is_some());
    html! {
        @if has_changed || recovery.recoverable > 0 {
            p.recovery {
                @for (class, label, total) in parts(recovery) {
                    @if total > 0 && has_changed { span.key.(class) { b { (number(total)) } " " (label) } " " }
                }
                @if recovery.recoverable > 0 { span.quiet { (time_left(scene, event)) } }
            }
        }
    }
}

pub fn in_full(scene: &Scene, event: &Event) -> Markup {
    let recovery = Recovery::of(&event.incidents);
    html! {
        @if recovery.has_missed() {
            h2 { "Of the offsets that were missed" }
            dl.totals.three {
                @for (class, label, total) in parts(recovery) {
                    div.(class).none[total == 0] { dt { (label) } dd { (number(total)) } }
                }
            }
            @if recovery.recoverable > 0 { p #left { (time_left(scene, event)) } }
        }
    }
}

fn parts(Recovery { recovered, recoverable, gone }: Recovery) -> [(&'static str, &'static str, u64); 3] {
    [
        ("recovered", "recovered", recovered),
        ("skipped", "can be recovered", recoverable),
        ("deleted", "gone from Kafka", gone),
    ]
}

fn time_left(scene: &Scene, event: &Event) -> String {
    let mut topics: BTreeMap<_, BTreeMap<i32, i64>> = BTreeMap::new();
    for incident in &event.incidents {
        if let Some((topic, first)) = incident.topic.clone().zip(incident.recoverable().first()) {
            let offset = topics.entry(topic).or_default().entry(incident.partition).or_insert(first.from());
            *offset = first.from().min(*offset);
        }
    }
    let cluster_id = &event.worst.cluster_id;
    let wanted = topics.into_iter().map(|(topic, offsets)| Wanted { cluster_id: cluster_id.clone(), topic, offsets });
    let answers = Vec::from_iter(wanted.map(|wanted| scene.page.admin.coverage.expiries.of(wanted)));
    let expiries = match answers.into_iter().collect::<Option<Result<Vec<Expiry>, _>>>() {
        Some(Ok(expiries)) if !expiries.is_empty() => expiries,
        Some(Err(problem)) => return format!("How long skipped records will keep is unknown: {}.", text(&problem)),
        _ => {
            return "How long skipped records will keep is not known yet. A replay without --execute says so at once."
                .to_owned();
        }
    };
    let by_age = match expiries.iter().filter_map(|expiry| expiry.at).min() {
        None => "The topic keeps skipped records without a time limit.".to_owned(),
        Some(at) if at <= scene.now => "Retention may delete skipped records at any moment.".to_owned(),
        Some(at) => format!(
            "Retention may begin to delete skipped records in about {}, at {}.",
            roughly(at.duration_since(scene.now).unsigned_abs()),
            at.strftime("%Y-%m-%d %H:%M UTC")
        ),
    };
    let has_other_limits = expiries.iter().any(|expiry| expiry.has_other_limits);
    by_age + if has_other_limits { " A size limit or compaction may remove them sooner." } else { "" }
}

/// The script sends it, since the route takes only JSON.
pub fn accept_form(event: &Event) -> Markup {
    let open = Vec::from_iter(event.incidents.iter().filter(|i| i.state == State::Open && i.needs_closing()));
    let group = event.worst.group.as_deref().filter(|_| open.len() > MAX_IDS);
    let ids = Vec::from_iter(open.iter().take(MAX_IDS).map(|incident| &*incident.id));
    let (target, what) = match group {
        Some(group) => (serde_json::json!({"group": group}), "all open losses of this group".to_owned()),
        None if ids.len() == 1 => (serde_json::json!({"incidents": ids}), "this incident".to_owned()),
        None => (serde_json::json!({"incidents": ids}), count(ids.len(), "incident")),
    };
    html! {
        @if !open.is_empty() {
            h2 { "Accept the loss" }
            form.panel data-accept=(target) {
                p { "If the missing records will not be recovered, say why. That closes " (what) ", and the audit still shows them as missed." }
                div.entry {
                    input name="reason" required autocomplete="off" placeholder="Reason" aria-label="Reason";
                    button type="submit" { "Accept" }
                }
                output role="alert" {}
            }
        }
    }
}

/// How each closed part of the event was closed, and why.
pub fn outcomes(event: &Event) -> Markup {
    let mut reasons: BTreeMap<_, (usize, _)> = BTreeMap::new();
    for incident in &event.incidents {
        if let Some(reason) = &incident.outcome_reason {
            reasons.entry(reason).or_insert((0, incident.outcome_at)).0 += 1;
        }
    }
    html! {
        @for (reason, (incidents, at)) in reasons.into_iter().take(ROWS_PER_PAGE) {
            p.reason {
                b { "Accepted" } @if incidents < event.incidents.len() { " for " (count(incidents, "incident")) }
                @if let Some(at) = at { " " (ago(at)) } ": " (text(reason))
            }
        }
    }
}
