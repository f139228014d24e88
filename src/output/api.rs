//! The admin address: probes, metrics, the page and the API.

mod gate;
mod hosts;
mod recovery;
mod server;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
pub use gate::Gate;
use jiff::Timestamp;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::compressed::Compressed;
use super::page::Page;
use super::{Views, metrics};
use crate::coverage::{Coverage, Instance};
use crate::engine::{self, Head, Incident, Kind, PackedPosition};
use crate::history::{PositionAt, Recorder};
use crate::model::{Name, Part};

/// Histogram samples pile up until the recorder is scraped or tended.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// Most state folders are read well within this.
const AWAIT_STATE_FOR: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Admin {
    pub instance: Name,
    pub views: Arc<Views>,
    pub coverage: Coverage,
    pub history: Recorder,
    pub recorder: PrometheusHandle,
    pub gate: Gate,
    /// Cancelled once the state folder has been read, or given up on for now.
    pub recalled: CancellationToken,
}

impl Admin {
    /// Blocks for good. Call it once the Kafka listeners are bound: answering at all then means ready.
    pub fn serve(self, listener: std::net::TcpListener) -> std::io::Result<()> {
        let (recorder, room) = (self.recorder.clone(), self.coverage.budget.of(Part::Replies));
        let address = listener.local_addr()?;
        tracing::info!("the page, metrics and the API are on http://{address}");
        let gate = self.gate.clone().guard(address, &self.coverage);
        let page = Page::new(&self);
        let router = Router::new()
            .merge(page.clone().routes())
            .route("/api/v1/positions", get(positions))
            .route("/api/v1/incidents", get(incidents))
            .route("/api/v1/history", get(history))
            .route("/api/v1/audit", get(super::audit::answer))
            .merge(recovery::routes(&self))
            .route_layer(from_fn_with_state(self.recalled.clone(), once_recalled))
            .route("/api/v1/coverage", get(coverage))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get("ok\n"))
            .route("/metrics", get(scrape))
            .fallback((
                StatusCode::NOT_FOUND,
                Json(json!({"error": "no such route; the page at / links to the others"})),
            ))
            .layer(from_fn_with_state(gate, Gate::check))
            .with_state(self);
        // One thread renders, so that a large reply neither delays the probes nor takes every core.
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build()?;
        runtime.block_on(async {
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(UPKEEP_EVERY).await;
                    recorder.run_upkeep();
                }
            });
            tokio::spawn(page.follow_lag());
            server::serve(tokio::net::TcpListener::from_std(listener)?, router, room).await
        })
    }
}

/// Until then the lists are empty, which would look like health.
async fn once_recalled(State(recalled): State<CancellationToken>, request: Request, next: Next) -> Response {
    match tokio::time::timeout(AWAIT_STATE_FOR, recalled.cancelled()).await {
        Ok(()) => next.run(request).await,
        Err(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, "the state folder is still being read; try again shortly"),
    }
}

async fn scrape(State(admin): State<Admin>) -> Response {
    const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
    render(move || server::compressed_reply(TEXT, metrics::render(&admin.recorder, &admin.views, &admin.coverage)))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PositionFilter {
    #[serde(default, deserialize_with = "unless_empty")]
    group: Option<Name>,
    #[serde(default, deserialize_with = "unless_empty")]
    topic: Option<Name>,
}

async fn positions(State(admin): State<Admin>, query: Result<Query<PositionFilter>, QueryRejection>) -> Response {
    #[derive(Serialize)]
    struct Reply {
        #[serde(serialize_with = "one_by_one")]
        positions: Vec<PackedPosition>,
    }
    fn one_by_one<S: Serializer>(positions: &[PackedPosition], serializer: S) -> Result<S::Ok, S::Error> {
        let now = Timestamp::now();
        serializer.collect_seq(positions.iter().map(|position| PositionAt::new(position.unpack().into(), now)))
    }
    filtered(query, move |PositionFilter { group, topic }| {
        let is_match =
            |position: &Head| passes(&group, position.group.as_ref()) && passes(&topic, position.topic.as_ref());
        long_json(&Reply { positions: admin.views.positions(is_match) })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IncidentFilter {
    #[serde(default, deserialize_with = "unless_empty")]
    group: Option<Name>,
    #[serde(default, deserialize_with = "unless_empty")]
    topic: Option<Name>,
    #[serde(default, deserialize_with = "unless_empty")]
    kind: Option<Kind>,
    #[serde(default, deserialize_with = "unless_empty")]
    state: Option<engine::State>,
}

async fn incidents(State(admin): State<Admin>, query: Result<Query<IncidentFilter>, QueryRejection>) -> Response {
    #[derive(Serialize)]
    struct Reply {
        incidents: Vec<Arc<Incident>>,
    }
    filtered(query, move |filter| {
        let mut incidents = admin.views.incidents();
        incidents.retain(|incident| {
            passes(&filter.group, incident.group.as_ref())
                && passes(&filter.topic, incident.topic.as_ref())
                && passes(&filter.kind, Some(&incident.kind))
                && passes(&filter.state, Some(&incident.state))
        });
        long_json(&Reply { incidents })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryFilter {
    group: Name,
}

async fn history(State(admin): State<Admin>, query: Result<Query<HistoryFilter>, QueryRejection>) -> Response {
    filtered(query, move |HistoryFilter { group }| {
        if admin.coverage.fleet.is_catching_up() {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "the hub is still reading its journal; try again shortly");
        }
        let mut lines = Compressed::default();
        match admin.history.past_of(&group).try_for_each(|record| record.write_line(&mut lines)) {
            Ok(()) => server::compressed_reply("application/x-ndjson", lines),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    })
    .await
}

async fn coverage(State(Admin { instance, coverage, .. }): State<Admin>) -> Response {
    /// A hub may list thousands of sidecars, which are not copied.
    #[derive(Serialize)]
    struct Reply {
        instances: Option<Arc<Vec<Instance>>>,
        #[serde(flatten)]
        rest: serde_json::Value,
    }
    let rest = json!({
        "instance": instance,
        "since": coverage.since,
        "blind_spots": coverage.blind_spots(),
        "blindness": coverage.blindness(),
        "brokers": coverage.brokers(),
        "probe": coverage.probe(),
        "journal": coverage.fleet.journal(),
    });
    Json(Reply { instances: coverage.fleet.instances(), rest }).into_response()
}

/// A mistyped filter is refused, because an empty list would look like health.
pub(super) async fn filtered<F: Send + 'static>(
    query: Result<Query<F>, QueryRejection>,
    reply: impl FnOnce(F) -> Response + Send + 'static,
) -> Response {
    match query {
        Ok(Query(filter)) => render(move || reply(filter)).await,
        Err(rejection) => refusal(StatusCode::BAD_REQUEST, &rejection.body_text()),
    }
}

pub(super) async fn render(reply: impl FnOnce() -> Response + Send + 'static) -> Response {
    // A request waits here, where it ends with its connection. In the thread's own queue it would stay.
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let rendered = tokio::task::spawn_blocking(move || (reply(), turn)).await;
    rendered.map_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response(), |(reply, _)| reply)
}

pub(super) fn long_json(value: &impl Serialize) -> Response {
    let mut text = Compressed::default();
    match serde_json::to_writer(&mut text, value) {
        Ok(()) => server::compressed_reply("application/json", text),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

pub(super) fn refusal(status: StatusCode, problem: &str) -> Response {
    (status, Json(json!({"error": problem}))).into_response()
}

fn passes<T: PartialEq>(wanted: &Option<T>, value: Option<&T>) -> bool {
    wanted.is_none() || wanted.as_ref() == value
}

/// `?group=` filters nothing.
pub(super) fn unless_empty<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.is_empty() { Ok(None) } else { T::deserialize(text.into_deserializer()).map(Some) }
}
