//! The words for what only happens to a share group.

use super::{STILL_IN_LOG, Telling};
use crate::engine::detect::Cause;

impl Telling<'_> {
    pub(super) fn dropped(&self) -> (String, Vec<String>) {
        let (incident, scope) = (self.incident, self.around.scope);
        let offsets = incident.damage.skipped.map(|range| self.offsets(range, None)).unwrap_or_default();
        let (limit, is_assumed) =
            scope.account.shares.as_ref().map(|it| it.delivery_limit(scope.rule)).unwrap_or_default();
        let why = match self.found.cause {
            Cause::Rejected => "a member rejected them".to_owned(),
            _ => format!("{limit} attempts to deliver them had failed"),
        };
        let in_log = if incident.deleted_since.is_none() { STILL_IN_LOG } else { "" };
        let summary =
            format!("Kafka dropped {offsets}{in_log} on {} for {}, because {why}.", self.place(), self.reader());
        let assumption = (is_assumed && self.found.cause == Cause::DeliveryLimit).then_some(
            "The brokers have not been asked for the group's delivery limit, so this assumes Kafka's default. If it is \
             higher, give it as delivery_limit in a [[groups]] rule.",
        );
        let prevention = "The application's log should say why it could not process them. If it keeps such records \
                          itself, have a [[groups]] rule ignore records_dropped.";
        (summary, assumption.into_iter().chain([prevention]).map(str::to_owned).collect())
    }

    pub(super) fn share_overtaken(&self) -> (String, Vec<String>) {
        let (reader, place) = (self.reader(), self.place());
        let summary = match (self.losses(), self.incident.damage.at_risk) {
            (Some(losses), _) => {
                format!("{reader} {losses}, because the log start passed them before any member got them.")
            }
            (None, at_risk) => format!(
                "The log start of {place} passed {reader}, so {} cannot be vouched for. Only members that were not \
                 watched can have got them.",
                at_risk.map_or_else(|| "some offsets".to_owned(), |range| self.offsets(range, None))
            ),
        };
        let advice = "A share group goes on from the log start by itself. To prevent it, keep retention longer than the \
                      group's longest outage.";
        (summary, vec![advice.to_owned()])
    }
}
