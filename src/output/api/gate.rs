//! Who may read the API and the page, and who may write.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::hosts::Hosts;
use super::refusal;
use crate::config::{Config, ConfigError, FileProblem, Token};
use crate::coverage::Coverage;
use crate::model::{BlindSpot, Reason};

const SETTING: &str = "admin.token_file";
/// They say nothing. Routes that are not named here are guarded, so that a new one cannot be forgotten.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// It needs no token.
const METRICS: &str = "/metrics";

#[derive(Clone)]
pub struct Gate {
    file: Option<Arc<TokenFile>>,
    hosts: Hosts,
}

struct TokenFile {
    path: PathBuf,
    last_good: ArcSwapOption<Token>,
}

impl Gate {
    pub fn load(config: &Config) -> Result<Self, ConfigError> {
        let file = config.admin.token_file.clone().map(|path| TokenFile { path, last_good: None.into() });
        if let Some(Err(FileProblem::Malformed(error))) = file.as_ref().map(TokenFile::token) {
            return Err(error);
        }
        Ok(Self { file: file.map(Arc::new), hosts: Hosts::new(config.admin_hosts()) })
    }

    /// Says so if the API at `address` is open to the network, or closed to all.
    pub(super) fn guard(mut self, address: SocketAddr, coverage: &Coverage) -> Self {
        self.hosts.is_on_network = !address.ip().to_canonical().is_loopback();
        match self.file.as_deref().map(TokenFile::token) {
            None if self.hosts.is_on_network => {
                tracing::warn!("anyone who can reach {address} can read the API and the page; {SETTING} guards them");
            }
            Some(Err(problem)) => {
                let detail = format!("{problem}; the API and the page are closed until it holds a token");
                coverage.report(BlindSpot::new(Reason::OutputBlocked, detail));
            }
            _ => {}
        }
        self
    }

    pub(super) async fn check(State(gate): State<Self>, request: Request, next: Next) -> Response {
        match gate.objection(&request).or_else(|| gate.objection_to_writing(&request)) {
            None => next.run(request).await,
            Some(reply) => reply,
        }
    }

    /// A browser sends the token that it was once given along with any site's request, so that proves nothing here.
    fn objection_to_writing(&self, request: &Request) -> Option<Response> {
        let problem = match () {
            () if request.method().is_safe() => return None,
            () if is_from_another_site(request.headers()) => "another site's page may not change anything here",
            () if self.file.is_none() && self.hosts.is_on_network => {
                "this address is not on loopback, so nothing can be changed through it until admin.token_file is set"
            }
            () => return None,
        };
        Some(refusal(StatusCode::FORBIDDEN, problem))
    }

    fn objection(&self, request: &Request) -> Option<Response> {
        let (path, headers) = (request.uri().path(), request.headers());
        let is_known_host = headers.get_all(header::HOST).iter().all(|host| self.hosts.knows(host));
        let file = match &self.file {
            _ if PROBES.contains(&path) => return None,
            file if is_known_host && (file.is_none() || path == METRICS) => return None,
            Some(file) if path != METRICS || headers.contains_key(header::AUTHORIZATION) => file,
            _ => {
                let problem = "the name in this request's Host header is not one of admin.hosts";
                return Some(refusal(StatusCode::FORBIDDEN, problem));
            }
        };
        // Another site's page has no token, so whoever has it may use any name.
        let problem = match (file.token(), headers.get(header::AUTHORIZATION).and_then(offered_token)) {
            (Ok(token), Some(offered)) if token.is(&offered) => return None,
            (Ok(_), Some(_)) => "that is not the token in admin.token_file",
            (Ok(_), None) => {
                "this needs the token in admin.token_file, as a Bearer token or as the password of any user"
            }
            (Err(_), _) => "this is closed until admin.token_file holds a token",
        };
        let mut reply = refusal(StatusCode::UNAUTHORIZED, problem);
        // Offered Basic, a browser holds the page's own request up with a prompt, and the page cannot say why.
        let is_script = headers.contains_key("x-requested-with");
        for challenge in &["Basic realm=\"offsetwatch\"", "Bearer realm=\"offsetwatch\""][is_script.into()..] {
            reply.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        Some(reply)
    }
}

impl TokenFile {
    /// Read each time, because a restart to change the token would interrupt traffic.
    fn token(&self) -> Result<Arc<Token>, FileProblem> {
        match Token::read(&self.path, SETTING).map(Arc::new) {
            Ok(token) => {
                self.last_good.store(Some(token.clone()));
                Ok(token)
            }
            Err(problem) => self.last_good.load_full().ok_or(problem),
        }
    }
}

/// Browsers send `Sec-Fetch-Site` only over TLS and to loopback, and `Origin` always. Other programs send neither.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

/// Basic is for browsers, which cannot be told to send a Bearer token.
fn offered_token(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().into()),
        "basic" => STANDARD.decode(value.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}
