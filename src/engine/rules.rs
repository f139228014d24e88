//! What the operator has said of particular groups and readers.

use std::collections::BTreeMap;
use std::time::Duration;

use wildmatch::WildMatch;

use super::kind::Kind;
use crate::model::Name;

/// The operator's own labels, such as a group's owner.
pub type OwnLabels = BTreeMap<Name, Name>;

/// In the order of the configuration. Where two say something different, the later one holds.
#[derive(Debug, Default)]
pub struct Rules {
    pub entries: Vec<(Subject, Rule)>,
    /// The group that some client ids belong to.
    pub clients: Vec<(WildMatch, Name)>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Groups(WildMatch),
    /// Readers that have no known group.
    Clients(WildMatch),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub is_strict: Option<bool>,
    pub commit_failing_after: Option<Duration>,
    pub commit_stalled_after: Option<Duration>,
    pub abandoned_after: Option<Duration>,
    pub transaction_blocked_after: Option<Duration>,
    pub retention_horizon: Option<Duration>,
    /// A share group's, for where the brokers cannot be asked.
    pub delivery_limit: Option<i16>,
    /// Incidents of these kinds are only notes.
    pub ignored: Vec<Kind>,
    pub labels: OwnLabels,
}

impl Rules {
    /// All that applies to a group, or to a client if it has none.
    pub fn of(&self, group: Option<&Name>, client_id: Option<&Name>) -> Rule {
        let applies = |subject: &Subject| match subject {
            Subject::Groups(pattern) => group.is_some_and(|group| pattern.matches(group)),
            Subject::Clients(pattern) => group.is_none() && client_id.is_some_and(|id| pattern.matches(id)),
        };
        self.entries.iter().filter(|(subject, _)| applies(subject)).fold(Rule::default(), |all, (_, it)| all.and(it))
    }

    pub fn group_of_client(&self, client_id: &str) -> Option<&Name> {
        self.clients.iter().rfind(|(pattern, _)| pattern.matches(client_id)).map(|(_, group)| group)
    }
}

impl Rule {
    fn and(mut self, later: &Self) -> Self {
        self.ignored.extend(&later.ignored);
        self.labels.extend(later.labels.clone());
        Self {
            is_strict: later.is_strict.or(self.is_strict),
            commit_failing_after: later.commit_failing_after.or(self.commit_failing_after),
            commit_stalled_after: later.commit_stalled_after.or(self.commit_stalled_after),
            abandoned_after: later.abandoned_after.or(self.abandoned_after),
            transaction_blocked_after: later.transaction_blocked_after.or(self.transaction_blocked_after),
            retention_horizon: later.retention_horizon.or(self.retention_horizon),
            delivery_limit: later.delivery_limit.or(self.delivery_limit),
            ..self
        }
    }
}
