//! The web page. It is rendered here, a screenful at a time, so a browser never gets 10,000 partitions.
//!
//! Every view is `/` with a query, and every link is relative, so it works under any path of a reverse proxy.

mod bars;
mod chart;
mod commands;
mod docs;
mod drawing;
mod events;
mod frame;
mod group;
mod incident;
mod overview;
mod parts;
mod pods;
mod recovery;
mod sight;
mod trends;

use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use sight::Sight;
use trends::Trends;

use super::Views;
use super::api::Admin;
use crate::engine::{Head, Incident, Position};
use crate::model::Name;
use crate::report::groups::{self, Group};

/// Even a name that escaped its escaping could neither run nor load anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'";
const ASSETS: [(&str, &str, &str); 2] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page/page.js")),
];

#[derive(Clone)]
pub struct Page {
    admin: Admin,
    trends: Arc<Trends>,
}

/// The query of a link. Unknown keys are let through, since chat programs add their own.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Link {
    incident: Option<String>,
    group: Option<String>,
    /// For a reader with no known group.
    client: Option<String>,
    /// A page of the docs.
    doc: Option<String>,
    /// Part of a group's or a topic's name.
    find: Option<String>,
    /// Of the view's table, from 1.
    page: Option<usize>,
    /// The same for its open incidents, for the rest, for the bars of an audit, and for a hub's pods.
    open: Option<usize>,
    past: Option<usize>,
    bars: Option<usize>,
    pods: Option<usize>,
}

/// How things stand for one request.
struct Scene<'a> {
    page: &'a Page,
    link: &'a Link,
    now: Timestamp,
    incidents: Vec<Arc<Incident>>,
    sight: Sight,
    /// Where the browser has reached this process. The script corrects it behind a reverse proxy.
    address: String,
    has_token: bool,
}

struct View {
    title: String,
    body: Markup,
}

/// The query that leads to an incident.
pub fn incident_query(id: &str) -> String {
    Link::to_incident(id).href()
}

impl Page {
    pub fn new(admin: &Admin) -> Self {
        Self { admin: admin.clone(), trends: Arc::default() }
    }

    pub fn routes<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let show = async move |headers: HeaderMap, link: Result<Query<Link>, QueryRejection>| {
            super::api::render(move || self.respond(link.ok().map(|link| link.0), &headers)).await
        };
        ASSETS.into_iter().fold(Router::new().route("/", get(show)), |router, (path, kind, text)| {
            router.route(path, get(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache")], text)))
        })
    }

    /// Notes each group's lag, for as long as the runtime lasts.
    pub async fn follow_lag(self) {
        loop {
            let (trends, views, budget) = (self.trends.clone(), self.admin.views.clone(), self.admin.coverage.budget);
            _ = tokio::task::spawn_blocking(move || trends.sample(&views, Timestamp::now(), budget)).await;
            tokio::time::sleep(trends::SAMPLE_EVERY).await;
        }
    }

    fn respond(&self, link: Option<Link>, request: &HeaderMap) -> Response {
        let blank = Link::default();
        let (now, incidents) = (Timestamp::now(), recovery::as_they_stand(&self.admin.views));
        let host = request.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("127.0.0.1:9640");
        let scene = Scene {
            page: self,
            link: link.as_ref().unwrap_or(&blank),
            now,
            incidents,
            sight: Sight::of(&self.admin.coverage, &self.admin.views, now),
            address: format!("http://{host}"),
            has_token: request.contains_key(header::AUTHORIZATION),
        };
        let view = match &link {
            None => Err("This link is damaged.".to_owned()),
            Some(Link { incident: Some(id), .. }) => incident::view(&scene, id),
            Some(Link { doc: Some(name), .. }) => docs::view(name),
            Some(Link { group: Some(name), .. }) if !name.is_empty() => group::view(&scene),
            Some(Link { client: Some(_), .. }) => group::view(&scene),
            Some(_) => Ok(overview::view(&scene)),
        };
        let status = if view.is_ok() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let view = view.unwrap_or_else(|why| View {
            title: "Not found".to_owned(),
            body: html! { h1 { "Not found" } p { (parts::text(&why)) } p { a href="./" { "See what is known" } } },
        });
        let headers = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")];
        (status, headers, Html(frame::around(&scene, view).into_string())).into_response()
    }
}

impl Scene<'_> {
    /// Where the incident's reader stands now. A topic that was created anew is another log.
    fn position_of(&self, i: &Incident) -> Option<Position> {
        let own = self.page.admin.views.positions(|p| {
            (p.partition, &p.topic, &p.cluster_id, &p.group) == (i.partition, &i.topic, &i.cluster_id, &i.group)
                && (p.group.is_some() || p.client_id == i.client_id)
        });
        own.iter().map(|p| p.unpack()).find(|p| p.topic_id.zip(i.topic_id).is_none_or(|(now, then)| now == then))
    }

    fn groups(&self, is_match: impl Fn(&Head) -> bool, incidents: &[Arc<Incident>]) -> Vec<Group> {
        let positions = self.page.admin.views.positions(is_match).into_iter();
        groups::gather(positions.map(|position| (position, self.now)), incidents)
    }
}

impl Link {
    fn to_incident(id: &str) -> Self {
        Self { incident: Some(id.to_owned()), ..Self::default() }
    }

    fn to_reader(group: &Option<Name>, client_id: &Option<Name>) -> Self {
        match group.as_deref().filter(|group| !group.is_empty()) {
            Some(group) => Self { group: Some(group.to_owned()), ..Self::default() },
            None => Self { client: Some(client_id.as_deref().unwrap_or_default().to_owned()), ..Self::default() },
        }
    }

    fn leads_to(&self, group: &Option<Name>, client_id: &Option<Name>) -> bool {
        match group.as_deref().filter(|group| !group.is_empty()) {
            Some(group) => self.group.as_deref() == Some(group),
            None => self.client.as_deref() == Some(client_id.as_deref().unwrap_or_default()),
        }
    }

    fn href(&self) -> String {
        let [page, open, past, bars, pods] = [self.page, self.open, self.past, self.bars, self.pods]
            .map(|number| number.map(|number| number.to_string()));
        let keys = ["incident", "group", "client", "find", "page", "open", "past", "bars", "pods"];
        let values = [&self.incident, &self.group, &self.client, &self.find, &page, &open, &past, &bars, &pods];
        let pairs = keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value.as_ref()?)));
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }
}
