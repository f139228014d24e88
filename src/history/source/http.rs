//! Reads records from the API of a running offsetwatch.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::Reach;
use crate::config::Token;
use crate::engine::{Incident, Recovery};
use crate::history::Error;
use crate::history::lines::{self, Skipped, Visit};
use crate::history::record::{Occasion, PositionAt, Record, Watch};
use crate::http_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Some 400,000 positions.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct Api {
    base: Url,
    token: Option<Token>,
    client: Client,
    runtime: Runtime,
}

#[derive(Deserialize)]
struct Positions {
    positions: Vec<PositionAt>,
}

#[derive(Deserialize)]
pub struct Incidents {
    pub incidents: Vec<Arc<Incident>>,
}

/// With the status, if there was a reply.
type Refusal = (Option<StatusCode>, Error);

impl Api {
    pub fn new(base: Url, token: Option<Token>) -> Result<Self, Error> {
        let failed = |error: &dyn fmt::Display| Error::Http(format!("cannot set up HTTP: {error}"));
        let client = http_client::builder_for(&base).map_err(|error| failed(&error))?;
        let client =
            client.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build().map_err(|error| failed(&error))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|e| failed(&e))?;
        Ok(Self { base, token, client, runtime })
    }

    pub fn read(&self, reach: Reach, skipped: &mut Skipped, visit: Visit) -> Result<(), Error> {
        let watch: Watch = self.json("coverage")?;
        let (at, instance) = (Timestamp::now(), watch.instance.clone());
        visit(Record::Coverage(watch));
        match reach {
            Reach::Latest => {
                let Positions { positions } = self.json("positions")?;
                let positions: Vec<_> = positions.into_iter().map(|position| position.into_position(at)).collect();
                Record::checkpoints(at, &instance, Occasion::Snapshot, &positions).into_iter().for_each(&mut *visit);
            }
            Reach::CommitsOf(group) => {
                let mut url = self.route("history");
                url.query_pairs_mut().append_pair("group", group);
                lines::read_records(&self.get(url)?[..], &self.to_string(), skipped, visit)?;
            }
            Reach::Incidents => {}
        }
        let Incidents { incidents } = self.json("incidents")?;
        incidents.into_iter().for_each(|incident| visit(Record::Incident { at, incident }));
        Ok(())
    }

    pub fn recoveries(&self) -> Result<Vec<Arc<Recovery>>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            recoveries: Vec<Arc<Recovery>>,
        }
        match self.send(Client::get, self.route("recoveries"), Vec::new()) {
            // Release 0.1.0 keeps none.
            Err((Some(StatusCode::NOT_FOUND), _)) => Ok(Vec::new()),
            reply => Ok(self.parse::<Reply>("recoveries", &reply.map_err(|(_, error)| error)?)?.recoveries),
        }
    }

    pub fn post<T: DeserializeOwned>(&self, name: &str, body: &impl Serialize) -> Result<T, Refusal> {
        let post = |client: &Client, url| client.post(url).header(CONTENT_TYPE, "application/json");
        let reply = self.send(post, self.route(name), serde_json::to_vec(body).unwrap_or_default())?;
        self.parse(name, &reply).map_err(|error| (None, error))
    }

    /// Keeps a path that leads to the admin address, and drops one that was copied from a `curl` of it.
    fn route(&self, name: &str) -> Url {
        let mut url = self.base.clone();
        let path = self.base.path();
        let root = path.find("/api/v1").map_or(path, |end| &path[..end]).trim_end_matches("/metrics");
        url.set_path(&format!("{}/api/v1/{name}", root.trim_end_matches('/')));
        url.set_query(None);
        url
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        self.parse(name, &self.get(self.route(name))?)
    }

    fn parse<T: DeserializeOwned>(&self, name: &str, reply: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(reply).map_err(|error| {
            Error::Http(format!(
                "{self} is not offsetwatch, or is a newer one: /api/v1/{name}: {:.200}",
                error.to_string()
            ))
        })
    }

    fn get(&self, url: Url) -> Result<Vec<u8>, Error> {
        self.send(Client::get, url, Vec::new()).map_err(|(_, error)| error)
    }

    fn send(&self, method: fn(&Client, Url) -> RequestBuilder, url: Url, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let path = url.path().to_owned();
        let request = method(&self.client, url).body(body);
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token.reveal()));
        let exchange = async {
            let mut reply = request.send().await.map_err(|error| self.unreachable(error))?;
            let mut body = Vec::new();
            while let Some(chunk) = reply.chunk().await.map_err(|error| self.unreachable(error))? {
                if body.len() + chunk.len() > MAX_REPLY_BYTES {
                    return Err(Error::Http(format!("{self} sent more than {} MiB for {path}", MAX_REPLY_BYTES >> 20)));
                }
                body.extend_from_slice(&chunk);
            }
            Ok((reply.status(), body))
        };
        let (status, body) = self.runtime.block_on(exchange).map_err(|error| (None, error))?;
        let problem = match status {
            StatusCode::OK => return Ok(body),
            StatusCode::UNAUTHORIZED => {
                let problem = if self.token.is_some() { "refused the token" } else { "needs a token" };
                format!("{self} {problem}; give its admin.token_file as --token-file")
            }
            status => {
                let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let why = reply["error"].as_str().map(|why| format!(": {why:.300}")).unwrap_or_default();
                format!("{self} answered {status} for {path}{why}")
            }
        };
        Err((Some(status), Error::Http(problem)))
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let cause = http_client::root_cause(error);
        Error::Http(format!(
            "no offsetwatch answers at {self}: {cause}; give its admin address as --url, or use --state-dir or --from-log"
        ))
    }
}

/// Without any password that the URL holds.
impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.base.origin().ascii_serialization())
    }
}
