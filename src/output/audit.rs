//! `/api/v1/audit`: the same audit that the command makes of this process's history.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use jiff::Timestamp;
use serde::Deserialize;

use super::api::{Admin, filtered, long_json, refusal, unless_empty};
use crate::engine::Incident;
use crate::history::{Record, Watch};
use crate::model::Name;
use crate::report::audit::{Audit, Collector, Origin, Question};
use crate::report::moment;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    group: Name,
    #[serde(default, deserialize_with = "unless_empty")]
    topic: Option<Name>,
    #[serde(default, deserialize_with = "unless_empty")]
    since: Option<String>,
    #[serde(default, deserialize_with = "unless_empty")]
    until: Option<String>,
}

pub async fn answer(State(admin): State<Admin>, query: Result<Query<Filter>, QueryRejection>) -> Response {
    filtered(query, move |filter: Filter| {
        let question = match filter.into_question() {
            Ok(question) => question,
            Err(problem) => return refusal(StatusCode::BAD_REQUEST, &problem),
        };
        if admin.coverage.fleet.is_catching_up() {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "the hub is still reading its journal; try again shortly");
        }
        match of(&admin, question, &admin.views.incidents()) {
            Ok(audit) => long_json(&audit),
            Err(problem) => refusal(StatusCode::NOT_FOUND, &problem),
        }
    })
    .await
}

pub fn of(admin: &Admin, question: Question, incidents: &[Arc<Incident>]) -> Result<Audit, String> {
    let (at, past) = (Timestamp::now(), admin.history.past_of(&question.group));
    let (instance, since) = (admin.instance.clone(), admin.coverage.since);
    let watch = Record::Coverage(Watch::bare(at, instance, since));
    let incidents = incidents.iter().map(|incident| Record::Incident { at, incident: incident.clone() });
    let mut collector = Collector::new(question, Origin::Process);
    past.chain(incidents).chain([watch]).for_each(|record| collector.add(&record));
    collector.finish()
}

impl Filter {
    fn into_question(self) -> Result<Question, String> {
        let time = |name, text: Option<String>| {
            text.map(|text| moment::parse(&text).map_err(|problem| format!("`{name}`: {problem}"))).transpose()
        };
        let (since, until) = (time("since", self.since)?, time("until", self.until)?);
        let question = Question { group: self.group, topic: self.topic, since, until };
        question.check().map(|()| question)
    }
}
