//! One attempt to post a message. Nothing that it reports holds any part of the URL, or of the answer.

use std::error::Error;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::config::{WebhookSettings, WebhookUrl};
use crate::http_client;

const LONGEST_RETRY_AFTER_SECONDS: u64 = 300;

pub struct Courier {
    url: WebhookUrl,
    timeout: Duration,
    runtime: Runtime,
}

pub struct Failure {
    pub why: String,
    /// The least time to wait, if trying again can help.
    pub retry_after: Option<Duration>,
}

impl Courier {
    pub fn new(WebhookSettings { url, timeout, .. }: &WebhookSettings) -> Result<Self, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot set up the webhook: {error}"))?;
        Ok(Self { url: url.clone(), timeout: *timeout, runtime })
    }

    pub fn post(&self, body: &Value) -> Result<(), Failure> {
        let (url, client) =
            self.prepare().map_err(|error| Failure { why: error.to_string(), retry_after: Some(Duration::ZERO) })?;
        let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json");
        let reply = self.runtime.block_on(async { request.body(body.to_string()).send().await });
        let reply = reply.map_err(|error| Failure { why: cause(error, &url), retry_after: Some(Duration::ZERO) })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let may_pass =
            status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        let asked = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let asked = Duration::from_secs(asked.unwrap_or(0).min(LONGEST_RETRY_AFTER_SECONDS));
        Err(Failure { why: format!("it answered {status}"), retry_after: may_pass.then_some(asked) })
    }

    fn prepare(&self) -> Result<(Url, Client), Box<dyn Error>> {
        let url = self.url.read()?;
        // A redirect would turn the POST into a GET. Nothing tends an idle connection between messages.
        let client = http_client::builder_for(&url)?.redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
        let client = client.timeout(self.timeout).user_agent(concat!("offsetwatch/", env!("CARGO_PKG_VERSION")));
        Ok((url, client.build()?))
    }
}

fn cause(error: reqwest::Error, url: &Url) -> String {
    if error.is_timeout() {
        return "no answer within webhook.timeout".to_owned();
    }
    // A refused certificate names the host, and some services put their secret there.
    http_client::root_cause(error).replace(url.host_str().unwrap_or("HOST"), "HOST")
}
