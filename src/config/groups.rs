//! `[[groups]]`: rules for the groups and clients that match a pattern.

use std::collections::BTreeMap;
use std::num::NonZeroU8;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::ConfigError;
use super::fleet::Pattern;
use super::values::{List, Span, Text};
use crate::engine::{Kind, OwnLabels, Rule, Rules, Subject};
use crate::model::Name;

/// Metrics, alerts or Prometheus itself use these already.
const TAKEN_LABELS: &str = "alertname began client_id cluster_id consumergroup damage error instance job kind le \
                            outcome partition reason severity status topic";

#[derive(Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct GroupConfig {
    subject: Subject,
    rule: Rule,
    client: Option<(WildMatch, Name)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    name: Option<Text>,
    client_id: Option<Text>,
    strict: Option<bool>,
    commit_failing_after: Option<Span>,
    commit_stalled_after: Option<Span>,
    abandoned_after: Option<Span>,
    transaction_blocked_after: Option<Span>,
    retention_horizon: Option<Span>,
    delivery_limit: Option<NonZeroU8>,
    ignore: List<Kind>,
    labels: BTreeMap<String, Text>,
}

impl TryFrom<Written> for GroupConfig {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let span = |span: Option<Span>| span.map(|span| span.0);
        let rule = Rule {
            is_strict: written.strict,
            commit_failing_after: span(written.commit_failing_after),
            commit_stalled_after: span(written.commit_stalled_after),
            abandoned_after: span(written.abandoned_after),
            transaction_blocked_after: span(written.transaction_blocked_after),
            retention_horizon: span(written.retention_horizon),
            delivery_limit: written.delivery_limit.map(|limit| limit.get().into()),
            ignored: written.ignore.0,
            labels: labels(written.labels)?,
        };
        let (subject, client) = match (written.name, written.client_id) {
            (Some(Text(name)), None) => (Subject::Groups(pattern(&name)?), None),
            (Some(Text(name)), Some(_)) if name.contains(['*', '?']) => {
                return Err(format!("`client_id` says which group a client is in, so `{name}` cannot be a pattern"));
            }
            (Some(Text(name)), Some(Text(id))) => (Subject::Groups(WildMatch::new(&name)), Some((pattern(&id)?, name))),
            (None, Some(Text(id))) if rule != Rule::default() => (Subject::Clients(pattern(&id)?), None),
            (None, _) => return Err("`name` is missing".to_owned()),
        };
        Ok(Self { subject, rule, client })
    }
}

pub fn rules(groups: &[GroupConfig]) -> Result<Rules, ConfigError> {
    let clients = Vec::from_iter(groups.iter().filter_map(|group| group.client.clone()));
    for (index, (id, name)) in clients.iter().enumerate() {
        if let Some((_, other)) = clients[..index].iter().find(|(other_id, other)| other_id == id && other != name) {
            return Err(ConfigError(format!("groups: client_id `{id}` is given to both `{other}` and `{name}`")));
        }
    }
    Ok(Rules { entries: groups.iter().map(|group| (group.subject.clone(), group.rule.clone())).collect(), clients })
}

fn pattern(text: &str) -> Result<WildMatch, String> {
    text.parse().map(|Pattern(pattern)| WildMatch::new(&pattern))
}

fn labels(written: BTreeMap<String, Text>) -> Result<OwnLabels, String> {
    let label = |(name, Text(value)): (String, Text)| {
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match is_valid {
            false => Err(format!("`{name}` cannot name a label; use a letter, and then letters, digits and _")),
            true if TAKEN_LABELS.split(' ').any(|taken| taken == name) => {
                Err(format!("the label `{name}` is in use already; choose another name"))
            }
            true => Ok((name.into(), value)),
        }
    };
    written.into_iter().map(label).collect()
}
