//! An event, or a notice of blindness, as JSON for programs, and as a message for Slack.

use reqwest::Url;
use serde_json::{Map, Value, json};

use super::notices::Notice;
use crate::engine::{Incident, Outcome, Severity, State};
use crate::model::Printable;
use crate::output::page::incident_query;
use crate::report::advice::{Advice, advice_parts};
use crate::report::damage::totals;
use crate::report::event::Event;

/// Receivers refuse large bodies. The totals still cover every incident.
const MAX_LISTED: usize = 250;
/// Slack refuses a text of more than 3,000 characters, and more than 50 blocks.
const MAX_SLACK_TEXT: usize = 2_900;
const MAX_SLACK_ADVICE_PARTS: usize = 20;

pub fn link(page: Option<&Url>, incident: &Incident) -> Option<String> {
    page?.join(&incident_query(&incident.id)).ok().map(String::from)
}

pub fn json(event: &Event, page: Option<&Url>) -> Value {
    let worst = &event.worst;
    let totals = totals(&event.incidents).map(|(name, total)| (name.replace(' ', "_"), total.into()));
    let others = event.incidents.iter().filter(|incident| incident.id != worst.id);
    let listed: Vec<_> = [worst].into_iter().chain(others).take(MAX_LISTED).collect();
    json!({
        "format": 1,
        "type": "event",
        "kind": worst.kind,
        "severity": worst.severity,
        "state": worst.state,
        "outcome": worst.outcome,
        "outcome_at": worst.outcome_at,
        "outcome_reason": worst.outcome_reason,
        "instance": worst.instance,
        "cluster_id": worst.cluster_id,
        "group": worst.group,
        "labels": worst.labels,
        "topics": event.topics(),
        "partitions": event.partitions(),
        "totals": Map::from_iter(totals),
        "summary": Printable(&event.headline()).to_string(),
        "url": link(page, worst),
        "omitted": event.incidents.len() - listed.len(),
        "incidents": listed,
    })
}

pub fn json_notice(notice: &Notice, page: Option<&Url>) -> Value {
    json!({
        "format": 1,
        "type": "blindness",
        "reason": notice.blindness.reason,
        "severity": Severity::Warning,
        "state": notice.state,
        "instance": notice.instance,
        "since": notice.blindness.since,
        "detail": notice.blindness.detail,
        "summary": notice.headline(),
        "url": page.map(Url::as_str),
    })
}

/// Names stand only in `plain_text` and preformatted blocks, in which Slack reads no markup, link or mention.
pub fn slack(event: &Event, page: Option<&Url>) -> Value {
    let worst = &event.worst;
    let headline =
        format!("{}: {}", worst.outcome.map_or(status(worst.state, worst.severity), label), event.headline());
    let lead = if event.partitions() > 1 { "The worst: " } else { "" };
    let mut blocks = vec![section(&headline), section(&format!("{lead}{}", worst.summary))];
    blocks.extend(closing_words(worst).as_deref().map(section));
    let advice = advice_parts(&worst.advice).filter(|_| worst.state == State::Open).take(MAX_SLACK_ADVICE_PARTS);
    blocks.extend(advice.map(|part| match part {
        Advice::Command(line) if (1..MAX_SLACK_TEXT).contains(&line.len()) => {
            let text = json!({"type": "text", "text": Printable(line).to_string()});
            json!({"type": "rich_text", "elements": [{"type": "rich_text_preformatted", "elements": [text]}]})
        }
        // A command that was cut short must not be there to paste.
        Advice::Command(_) => section("(The command is too long for Slack.)"),
        Advice::Words(words) => section(words),
    }));
    let labels = String::from_iter(worst.labels.iter().map(|(label, value)| format!(" · {label}: {value}")));
    let footer = format!("offsetwatch incidents {} · seen by {}{labels}", worst.id, worst.instance);
    slack_message(&headline, blocks, &footer, link(page, worst))
}

pub fn slack_notice(notice: &Notice, page: Option<&Url>) -> Value {
    let headline = format!("{}: {}", status(notice.state, Severity::Warning), notice.headline());
    let blocks = vec![section(&headline), section(&notice.description())];
    slack_message(&headline, blocks, &format!("seen by {}", notice.instance), page.map(Url::to_string))
}

fn slack_message(headline: &str, mut blocks: Vec<Value>, footer: &str, link: Option<String>) -> Value {
    let mut footer = vec![plain(footer)];
    footer.extend(link.map(|url| json!({"type": "mrkdwn", "text": format!("<{url}|Open the page>")})));
    blocks.push(json!({"type": "context", "elements": footer}));
    json!({"text": escaped(headline), "mrkdwn": false, "parse": "none", "unfurl_links": false, "blocks": blocks})
}

fn status(state: State, severity: Severity) -> &'static str {
    match (state, severity) {
        (State::Resolved, _) => "✅ Resolved",
        (_, Severity::Critical) => "🔴 Critical",
        (_, Severity::Warning) => "🟠 Warning",
        (_, Severity::Info) => "🔵 Note",
    }
}

fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Recovered => "✅ Recovered",
        Outcome::Accepted => "☑️ Accepted",
        Outcome::Expired => "⌛ Expired, not recovered",
        Outcome::Ended => "⚪ Ended",
    }
}

/// How a loss was closed.
pub fn closing_words(incident: &Incident) -> Option<String> {
    let when = incident.outcome_at.map(|at| format!(" at {at:.0}")).unwrap_or_default();
    match incident.outcome? {
        Outcome::Recovered => Some(format!("All that was missed was back{when}.")),
        Outcome::Accepted => {
            Some(format!("It was accepted{when}: {}", incident.outcome_reason.as_deref().unwrap_or_default()))
        }
        Outcome::Expired => Some(format!("It expired{when}, and its records are still missing.")),
        Outcome::Ended => None,
    }
}

fn section(words: &str) -> Value {
    json!({"type": "section", "text": plain(words)})
}

fn plain(words: &str) -> Value {
    json!({"type": "plain_text", "text": escaped(words), "emoji": false})
}

fn escaped(raw: &str) -> String {
    let mut text = String::new();
    for c in Printable(raw).to_string().chars() {
        match c {
            _ if text.len() >= MAX_SLACK_TEXT => return text + "…",
            '&' => text += "&amp;",
            '<' => text += "&lt;",
            '>' => text += "&gt;",
            c => text.push(c),
        }
    }
    text
}
