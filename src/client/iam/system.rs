//! Gives the signing library its files, variables, HTTP and hashes, from what the binary already has.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result, StaticEnv};
use reqwest::Url;
use ring::{digest, hmac};

use crate::client::oauth;
use crate::http_client;
use crate::model::decode_saved_text;

#[derive(Clone, Copy, Debug)]
struct System {
    timeout: Duration,
}

pub fn context(environment: StaticEnv, timeout: Duration) -> Context {
    let system = System { timeout };
    Context::new().with_env(environment).with_file_read(system).with_http_send(system).with_crypto(system)
}

/// An empty variable counts as none.
pub fn environment() -> StaticEnv {
    let text =
        |(name, value): (std::ffi::OsString, std::ffi::OsString)| name.into_string().ok().zip(value.into_string().ok());
    let variables = std::env::vars_os().filter_map(text).filter(|(name, _)| name.starts_with("AWS_"));
    // A Secret that was made with `echo` ends in a newline.
    let variables = variables.map(|(name, value)| (name, value.trim().to_owned()));
    StaticEnv { home_dir: std::env::home_dir(), envs: variables.filter(|(_, value)| !value.is_empty()).collect() }
}

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes =
            std::fs::read(path).map_err(|error| Error::config_invalid(format!("cannot read {path}: {error}")))?;
        Ok(decode_saved_text(&bytes).map_or(bytes, String::into_bytes))
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let (request, body) = request.into_parts();
        let url = Url::parse(&request.uri.to_string()).map_err(|_| Error::config_invalid("an endpoint is no URL"))?;
        let failed = |problem: String| Error::unexpected(format!("{}: {problem}", url.host_str().unwrap_or_default()));
        let client = http_client::builder_for(&url).map_err(|error| failed(error.to_string()))?;
        // Plain HTTP is for an endpoint on this host or link, and credentials must not pass a proxy in it.
        let client = if url.scheme() == "https" { client } else { client.no_proxy() };
        let client = client.timeout(self.timeout).redirect(reqwest::redirect::Policy::none()).build();
        let request = client
            .map_err(|error| failed(error.to_string()))?
            .request(request.method, url.clone())
            .headers(request.headers);
        let (status, body) = oauth::send(&url, request.body(body)).await.map_err(failed)?;
        if status.is_success() {
            return Ok(http::Response::new(body.into()));
        }
        // Only the error's code is shown. Its message may repeat what was sent.
        let body = String::from_utf8_lossy(&body);
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
        let code = code.map(|(code, _)| format!(" ({code:.40})")).unwrap_or_default();
        Err(failed(format!("it answered {status}{code}")))
    }
}

/// Keeps the reason why a request has failed, for a caller in the library that drops it.
#[derive(Clone, Debug)]
pub struct KeepingFailure {
    pub context: Context,
    pub failure: Arc<OnceLock<String>>,
}

impl HttpSend for KeepingFailure {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        self.context.http_send(request).await.inspect_err(|error| _ = self.failure.set(error.to_string()))
    }
}

impl CryptoProvider for System {
    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input).as_ref())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input).as_ref())
    }

    fn sha1(&self, _: &[u8]) -> Result<[u8; 20]> {
        Err(Error::unexpected("Signature Version 4 has no use for SHA-1"))
    }

    fn hmac_sha1(&self, _: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        self.sha1(input)
    }
}

fn sized(hash: &[u8]) -> Result<[u8; 32]> {
    hash.try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}
