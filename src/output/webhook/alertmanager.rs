//! Alertmanager's API takes no news but a state: all that is firing, again and again, until it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use serde_json::{Value, json};

use super::courier::Failure;
use super::message::{closing_words, link};
use super::notices::{Notice, RUNBOOK};
use crate::engine::{Incident, Outcome, Severity, State};
use crate::model::{Name, Printable};
use crate::report::event::Event;

pub const REPEAT_EVERY: Duration = Duration::from_secs(60);
/// An alert outlives a few failed repeats, and ends by itself if this process is gone.
const VALID_FOR: SignedDuration = SignedDuration::from_mins(5);

const ANOTHER_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// They name no partition, so that an event is one alert for each topic.
type Labels = BTreeMap<Name, String>;

#[derive(Default)]
pub struct Alerts {
    /// What Alertmanager has accepted as open.
    firing: BTreeMap<Labels, Event>,
    blind: Vec<Notice>,
}

impl Alerts {
    pub fn send(
        &mut self,
        open: Vec<Arc<Incident>>,
        news: Option<&Event>,
        blind: impl Iterator<Item = Notice>,
        page: Option<&Url>,
        post: impl FnOnce(&Value) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (now, open) = (Timestamp::now(), by_labels(open));
        let over = news.filter(|event| event.worst.state == State::Resolved).map(|event| event.incidents.clone());
        // An alert that arrives as resolved is shown to nobody, so one that was over at once fires for a while.
        let mut brief = by_labels(over.unwrap_or_default());
        // The end of an alert says how the loss was closed.
        self.firing.iter_mut().for_each(|(labels, event)| {
            if let Some(closed) = brief.remove(labels) {
                *event = closed;
            }
        });
        // Whoever has closed a loss needs no alert for it.
        let is_closed = |event: &Event| matches!(event.worst.outcome, Some(Outcome::Recovered | Outcome::Accepted));
        brief.retain(|labels, event| !open.contains_key(labels) && !is_closed(event));
        let ended = self.firing.iter().filter(|(labels, _)| !open.contains_key(labels));
        let valid_until = now.checked_add(VALID_FOR).unwrap_or(now);
        let firing = open.iter().chain(&brief).map(|(labels, event)| alert(labels, event, valid_until, page));
        let mut alerts = Vec::from_iter(firing.chain(ended.map(|(labels, event)| alert(labels, event, now, page))));
        let blind = Vec::from_iter(blind);
        let mended =
            self.blind.iter().filter(|old| blind.iter().all(|new| new.blindness.reason != old.blindness.reason));
        alerts.extend(blind.iter().map(|notice| blind_alert(notice, valid_until, page)));
        alerts.extend(mended.map(|notice| blind_alert(notice, now, page)));
        if !alerts.is_empty() {
            post(&alerts.into())?;
        }
        (self.firing, self.blind) = (open, blind);
        Ok(())
    }
}

fn by_labels(incidents: Vec<Arc<Incident>>) -> BTreeMap<Labels, Event> {
    let mut all: BTreeMap<Labels, Vec<Arc<Incident>>> = BTreeMap::new();
    incidents.into_iter().for_each(|incident| all.entry(labels(&incident)).or_default().push(incident));
    // Added to the alert of a loss that nobody has closed, a new one would page nobody.
    for (labels, incidents) in std::mem::take(&mut all) {
        let oldest = incidents.iter().map(|incident| incident.first_seen).min().unwrap_or_default();
        for incident in incidents {
            let is_another = incident.first_seen.duration_since(oldest) > ANOTHER_AFTER && incident.needs_closing();
            let began =
                is_another.then(|| ("began".into(), incident.first_seen.strftime("%Y-%m-%dT%H:00Z").to_string()));
            all.entry(labels.clone().into_iter().chain(began).collect()).or_default().push(incident);
        }
    }
    all.into_iter().filter_map(|(labels, incidents)| Some((labels, Event::of(incidents)?))).collect()
}

/// The same as those of the rules in `deploy/prometheus`, so that one route serves both.
fn labels(incident: &Incident) -> Labels {
    let name = match incident.severity {
        Severity::Critical => "OffsetwatchCritical",
        Severity::Warning => "OffsetwatchWarning",
        Severity::Info => "OffsetwatchNote",
    };
    let labels = [
        ("alertname", Some(name)),
        ("severity", Some(incident.severity.into())),
        ("kind", Some(incident.kind.into())),
        ("instance", Some(&*incident.instance)),
        ("cluster_id", incident.cluster_id.as_deref()),
        ("consumergroup", incident.group.as_deref()),
        ("topic", incident.topic.as_deref()),
    ];
    let own = incident.labels.iter().map(|(label, value)| (&**label, Some(&**value)));
    own.chain(labels).filter_map(|(label, value)| Some((label.into(), Printable(value?).to_string()))).collect()
}

fn alert(labels: &Labels, event: &Event, ends_at: Timestamp, page: Option<&Url>) -> Value {
    let worst = &event.worst;
    let began_at = event.incidents.iter().map(|incident| incident.first_seen).fold(ends_at, Ord::min);
    let mut alert = json!({
        "labels": labels,
        "annotations": {
            "summary": Printable(&event.headline()).to_string(),
            "description": Printable(&format!("{} {}", worst.summary, worst.advice)).to_string(),
            "incident": worst.id,
            "runbook_url": worst.kind.runbook(),
        },
        "startsAt": began_at,
        "endsAt": ends_at,
        "generatorURL": link(page, worst).unwrap_or_default(),
    });
    if let Some(outcome) = worst.outcome {
        alert["annotations"]["outcome"] = json!(outcome);
    }
    if let Some(words) = closing_words(worst) {
        alert["annotations"]["description"] = json!(Printable(&format!("{} {words}", worst.summary)).to_string());
    }
    alert
}

fn blind_alert(notice: &Notice, ends_at: Timestamp, page: Option<&Url>) -> Value {
    json!({
        "labels": {
            "alertname": "OffsetwatchBlind",
            "severity": Severity::Warning,
            "instance": Printable(&notice.instance).to_string(),
            "reason": notice.blindness.reason,
        },
        "annotations": {"summary": notice.headline(), "description": notice.description(), "runbook_url": RUNBOOK},
        "startsAt": notice.blindness.since.min(ends_at),
        "endsAt": ends_at,
        "generatorURL": page.map(Url::as_str).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::incident;

    #[test]
    fn an_alert_has_the_labels_of_its_groups_rules() {
        let owned = Incident { labels: [("team".into(), "payments".into())].into(), ..incident("", 0, 0, 0) };
        assert_eq!(labels(&owned)["team"], "payments");
    }

    #[test]
    fn a_new_loss_beside_an_unclosed_one_is_an_alert_of_its_own() {
        let damage = serde_json::from_value(json!({"skipped": {"from": 0, "to": 9}})).unwrap();
        let loss = |(partition, seconds)| Arc::new(Incident { damage, ..incident("", partition, 0, seconds) });
        let alerts = by_labels([(0, 0), (1, 60), (2, 86_400)].map(loss).into());
        let mut sizes =
            Vec::from_iter(alerts.iter().map(|(labels, it)| (labels.contains_key("began"), it.partitions())));
        sizes.sort_unstable();
        assert_eq!(sizes, [(false, 2), (true, 1)]);
    }
}
