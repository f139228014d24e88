//! The routes by which a loss is closed: `replay` tells of its copies, and a person accepts what is left.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{Admin, filtered, long_json, passes, refusal, render, unless_empty};
use crate::engine::{Incident, MAX_REASON_CHARS, Outcome, Recovery, Severity};
use crate::history::{Accept, Copies, Recorder};
use crate::model::Name;

/// A replay that has not been heard for so long has died. One that runs reports every two seconds.
const CLAIM_LASTS: Duration = Duration::from_secs(10);
const MAX_CLAIMS: usize = 1_000;
/// So that whoever has had a reply finds the incidents closed. The engine takes a fifth of a second, unless it is busy.
const AWAIT_ENGINE_FOR: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// By group, the replay that is running and when it was last heard.
#[derive(Default)]
struct Claims(HashMap<Option<Name>, (u64, Instant)>);

pub fn routes(admin: &Admin) -> Router<Admin> {
    Router::new()
        .route("/api/v1/recoveries", get(recoveries))
        .route("/api/v1/copies", post(copies))
        .route("/api/v1/accept", post(accept))
        .route_layer(from_fn_with_state(admin.clone(), once_caught_up))
        .route_layer(Extension(Arc::new(Mutex::new(Claims::default()))))
}

/// Until then a hub does not know what has been copied.
async fn once_caught_up(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    match admin.coverage.fleet.is_catching_up() {
        true => refusal(StatusCode::SERVICE_UNAVAILABLE, "the hub is still reading its journal; try again shortly"),
        false => next.run(request).await,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    #[serde(default, deserialize_with = "unless_empty")]
    group: Option<Name>,
}

async fn recoveries(State(admin): State<Admin>, query: Result<Query<Filter>, QueryRejection>) -> Response {
    filtered(query, move |Filter { group }| {
        let mut all = admin.history.recoveries();
        all.retain(|recovery| passes(&group, recovery.place.group.as_ref()));
        long_json(&HashMap::from([("recoveries", all)]))
    })
    .await
}

async fn copies(
    State(admin): State<Admin>,
    Extension(claims): Extension<Arc<Mutex<Claims>>>,
    body: Result<Json<Copies>, JsonRejection>,
) -> Response {
    let report = match body {
        Ok(Json(report)) => report,
        Err(rejection) => return refusal(rejection.status(), &rejection.body_text()),
    };
    if let Some(problem) = report.recoveries.iter().find_map(|recovery| flaw_of_copies(recovery, &report)) {
        return refusal(StatusCode::BAD_REQUEST, problem);
    }
    // What is copied is copied, whoever has the claim.
    report.recoveries.iter().for_each(|recovery| admin.history.note_recovery(recovery));
    if report.is_last {
        await_engine(&admin.history).await;
    }
    match claims.lock().unwrap_or_else(PoisonError::into_inner).renew(&report, Instant::now()) {
        true => Json(json!({})).into_response(),
        false => refusal(StatusCode::CONFLICT, "another replay for this group is running"),
    }
}

fn flaw_of_copies(recovery: &Recovery, report: &Copies) -> Option<&'static str> {
    match recovery {
        _ if !report.groups.contains(&recovery.place.group) => Some("a recovery's group is not one of `groups`"),
        Recovery { rereads, acceptances, .. } if !rereads.is_empty() || !acceptances.is_empty() => {
            Some("this route takes only copies")
        }
        _ => recovery.flaw(),
    }
}

async fn accept(State(admin): State<Admin>, body: Result<Json<Accept>, JsonRejection>) -> Response {
    let request = match body {
        Ok(Json(request)) => request,
        Err(rejection) => return refusal(rejection.status(), &rejection.body_text()),
    };
    let chosen = match choose(&request, admin.views.incidents()) {
        Ok(chosen) => chosen,
        Err((status, problem)) => return refusal(status, &problem),
    };
    let (reason, now) = (Name::from(request.reason.trim()), Timestamp::now());
    // The first reason stands.
    for incident in chosen.iter().filter(|incident| can_be_accepted(incident)) {
        admin.history.note_recovery(&Recovery::accepting(incident, reason.clone(), now.max(incident.first_seen)));
    }
    await_engine(&admin.history).await;
    render(move || {
        let now: HashMap<_, _> = admin.views.incidents().into_iter().map(|it| (it.id.clone(), it)).collect();
        let incidents = Vec::from_iter(chosen.iter().filter_map(|incident| now.get(&incident.id)));
        long_json(&HashMap::from([("incidents", incidents)]))
    })
    .await
}

fn choose(request: &Accept, mut all: Vec<Arc<Incident>>) -> Result<Vec<Arc<Incident>>, (StatusCode, String)> {
    let bad = |problem: &str| Err((StatusCode::BAD_REQUEST, problem.to_owned()));
    let reason = request.reason.trim();
    match (&request.group, &request.incidents[..]) {
        _ if reason.is_empty() => bad("give a reason: it is all that will explain the loss later"),
        _ if reason.chars().count() > MAX_REASON_CHARS => {
            bad(&format!("the reason is longer than {MAX_REASON_CHARS} characters"))
        }
        (Some(group), []) => {
            all.retain(|it| it.group.as_ref() == Some(group) && it.severity > Severity::Info && can_be_accepted(it));
            if all.is_empty() {
                Err((StatusCode::NOT_FOUND, format!("group `{group}` has no open loss")))
            } else {
                Ok(all)
            }
        }
        (None, ids @ [_, ..]) => {
            let by_id: HashMap<_, _> = all.iter().map(|incident| (&incident.id, incident)).collect();
            let find = |id: &Name| match by_id.get(id) {
                None => Err((StatusCode::NOT_FOUND, format!("there is no incident `{id}`"))),
                Some(it) if !it.is_loss() => {
                    let kind = <&str>::from(it.kind);
                    Err((StatusCode::CONFLICT, format!("incident {id} ({kind}) has lost nothing, and ends by itself")))
                }
                Some(it) => Ok(Arc::clone(it)),
            };
            ids.iter().map(find).collect()
        }
        _ => bad("give either `incidents` or `group`"),
    }
}

/// One that has expired still lacks its records, and a reason for that.
fn can_be_accepted(incident: &Incident) -> bool {
    incident.is_loss() && matches!(incident.outcome, None | Some(Outcome::Expired))
}

async fn await_engine(history: &Recorder) {
    let began = Instant::now();
    while !history.shows_recoveries() && began.elapsed() < AWAIT_ENGINE_FOR {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

impl Claims {
    /// Gives false if another replay has one of the groups.
    fn renew(&mut self, Copies { replay, groups, is_last, .. }: &Copies, now: Instant) -> bool {
        self.0.retain(|_, (own, heard_at)| own != replay && now.duration_since(*heard_at) < CLAIM_LASTS);
        let is_free =
            groups.iter().all(|group| !self.0.contains_key(group)) && self.0.len() + groups.len() <= MAX_CLAIMS;
        if is_free && !is_last {
            self.0.extend(groups.iter().map(|group| (group.clone(), (*replay, now))));
        }
        is_free || *is_last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_one_replay_at_a_time_until_that_ends_or_falls_silent() {
        let (mut claims, start) = (Claims::default(), Instant::now());
        let mut renew = |replay, group: &str, is_last, seconds| {
            let report = Copies { replay, groups: vec![Some(group.into())], recoveries: Vec::new(), is_last };
            claims.renew(&report, start + Duration::from_secs(seconds))
        };
        assert!(renew(1, "billing", false, 0) && renew(2, "audit", false, 0) && renew(1, "billing", false, 9));
        assert!(!renew(3, "billing", false, 18));
        assert!(renew(3, "billing", false, 19) && !renew(1, "billing", false, 20));
        assert!(renew(3, "billing", true, 21) && renew(1, "billing", false, 21));
    }
}
