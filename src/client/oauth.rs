//! Tokens for OAUTHBEARER.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::{RequestBuilder, StatusCode, Url};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::iam::{Credentials, Form};
use crate::http_client::root_cause;
use crate::model::decode_saved_text;
use crate::proxy::intercept::own;

const MAX_TOKEN_REPLY_BYTES: usize = 1 << 20;
/// For a token whose issuer does not say how long it lasts.
const ASSUMED_LIFETIME_SECONDS: u64 = 60;

pub struct Bearer {
    pub source: TokenSource,
    /// Sent beside the token, such as Confluent Cloud's `logicalCluster`.
    pub extensions: BTreeMap<String, String>,
}

pub enum TokenSource {
    /// Read for every login, since something else renews it.
    File(PathBuf),
    /// Kafka's own unsigned tokens, for development.
    Unsecured {
        claims: Map<String, Value>,
        lifetime_seconds: i64,
    },
    Issuer(Box<Issuer>),
    Iam(Box<Credentials>),
}

/// An OIDC token endpoint, asked with the client credentials grant.
pub struct Issuer {
    pub http: reqwest::Client,
    pub url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    /// The latest token, and when to replace it.
    pub latest: Mutex<Option<(String, Instant)>>,
}

impl Bearer {
    /// The client's one message of RFC 7628, for the broker at `host`.
    pub async fn message(&self, host: &str) -> Result<String, String> {
        let token = match &self.source {
            TokenSource::File(path) => read_token(path)?,
            TokenSource::Unsecured { claims, lifetime_seconds } => unsecured_token(claims.clone(), *lifetime_seconds),
            TokenSource::Issuer(issuer) => issuer.token().await?,
            TokenSource::Iam(credentials) => credentials.sign(Form::Token, host).await?,
        };
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the token is empty, or is not one word of ASCII".to_owned());
        }
        let extensions: String = self.extensions.iter().map(|(key, value)| format!("{key}={value}\x01")).collect();
        Ok(format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01"))
    }

    pub async fn forget_token(&self) {
        match &self.source {
            TokenSource::Issuer(issuer) => *issuer.latest.lock().await = None,
            TokenSource::Iam(credentials) => credentials.forget().await,
            TokenSource::File(_) | TokenSource::Unsecured { .. } => {}
        }
    }
}

fn read_token(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(decode_saved_text(&bytes).unwrap_or_default().trim().to_owned())
}

fn unsecured_token(mut claims: Map<String, Value>, lifetime_seconds: i64) -> String {
    let now = jiff::Timestamp::now().as_second();
    claims.extend([("iat".to_owned(), now.into()), ("exp".to_owned(), now.saturating_add(lifetime_seconds).into())]);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &Value::Object(claims).to_string()].map(|part| URL_SAFE_NO_PAD.encode(part));
    format!("{header}.{claims}.")
}

impl Issuer {
    async fn token(&self) -> Result<String, String> {
        let mut latest = self.latest.lock().await;
        if let Some((token, _)) = latest.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let host = self.url.host_str().unwrap_or_default();
        let reply = self.ask().await.map_err(|problem| format!("{host}: {problem}"))?;
        let token = reply["access_token"].as_str().ok_or_else(|| format!("{host}: the answer has no access_token"))?;
        let lifetime = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(ASSUMED_LIFETIME_SECONDS));
        *latest = Instant::now().checked_add(lifetime / 2).map(|renew_at| (token.to_owned(), renew_at));
        Ok(token.to_owned())
    }

    async fn ask(&self) -> Result<Value, String> {
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));
        let form: Vec<_> = [("grant_type", "client_credentials")].into_iter().chain(scope).collect();
        let request = self.http.post(self.url.clone()).basic_auth(&self.client_id, Some(&self.client_secret));
        let (status, body) = send(&self.url, request.header("accept", "application/json").form(&form)).await?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Only the error's code is shown. Its description may repeat what was sent.
        let code = body["error"].as_str().map(|code| format!(" ({code:.40})")).unwrap_or_default();
        if status.is_success() { Ok(body) } else { Err(format!("it answered {status}{code}")) }
    }
}

/// Asks for a token or for credentials at `url`.
pub async fn send(url: &Url, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), String> {
    own::exempt(url).await;
    let (mut reply, mut body) = (request.send().await.map_err(root_cause)?, Vec::new());
    while let Some(chunk) = reply.chunk().await.map_err(root_cause)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_TOKEN_REPLY_BYTES {
            return Err(format!("the answer is longer than {MAX_TOKEN_REPLY_BYTES} bytes"));
        }
    }
    Ok((reply.status(), body))
}
