//! One attempt to post a message. Nothing that it reports holds any part of the URL, or of the answer.

use std::error::Error;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::config::{WebhookSettings, WebhookUrl};
use crate::coverage::Coverage;
use crate::http_client;
use crate::model::{BlindSpot, Reason};
use crate::proxy::intercept::own;

const LONGEST_RETRY_AFTER_SECONDS: u64 = 300;

pub struct Courier {
    url: WebhookUrl,
    timeout: Duration,
    runtime: Runtime,
    coverage: Coverage,
}

pub struct Failure {
    pub why: String,
    /// The least time to wait, if trying again can help.
    pub retry_after: Option<Duration>,
}

impl Failure {
    fn passing(why: impl ToString) -> Self {
        Self { why: why.to_string(), retry_after: Some(Duration::ZERO) }
    }
}

impl Courier {
    pub fn new(WebhookSettings { url, timeout, .. }: &WebhookSettings, coverage: Coverage) -> Result<Self, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot set up the webhook: {error}"))?;
        Ok(Self { url: url.clone(), timeout: *timeout, runtime, coverage })
    }

    /// It is enough that one replica takes it. Pausing for another would delay them all, and the next repeat
    /// brings that one up to date.
    pub fn post(&self, body: &Value) -> Result<(), Failure> {
        let urls = self.url.read().map_err(Failure::passing)?;
        let outcomes = self.runtime.block_on(join_all(urls.iter().map(|url| self.post_to(url, body))));
        let numbered = |(number, outcome): (usize, Result<(), Failure>)| {
            let failure = outcome.err()?;
            let which = if urls.len() > 1 { format!("URL {number} of {}: ", urls.len()) } else { String::new() };
            Some(Failure { why: which + &failure.why, ..failure })
        };
        let mut failures = Vec::from_iter((1..).zip(outcomes).filter_map(numbered));
        failures.sort_by_key(|failure| failure.retry_after);
        let last = if failures.len() == urls.len() { failures.pop() } else { None };
        for Failure { why, .. } in failures {
            self.coverage.report(BlindSpot::new(Reason::Webhook, format!("the webhook failed: {why}")));
        }
        last.map_or(Ok(()), Err)
    }

    async fn post_to(&self, url: &Url, body: &Value) -> Result<(), Failure> {
        own::exempt(url).await;
        let request = self.client_for(url).map_err(Failure::passing)?.post(url.clone());
        let reply = request.header(CONTENT_TYPE, "application/json").body(body.to_string()).send().await;
        let reply = reply.map_err(|error| Failure::passing(cause(error, url)))?;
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

    fn client_for(&self, url: &Url) -> Result<Client, Box<dyn Error>> {
        // A redirect would turn the POST into a GET. Nothing tends an idle connection between messages.
        let client = http_client::builder_for(url)?.redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
        let client = client.timeout(self.timeout).user_agent(concat!("offsetwatch/", env!("CARGO_PKG_VERSION")));
        Ok(client.build()?)
    }
}

fn cause(error: reqwest::Error, url: &Url) -> String {
    if error.is_timeout() {
        return "no answer within webhook.timeout".to_owned();
    }
    // A refused certificate names the host, and some services put their secret there.
    http_client::root_cause(error).replace(url.host_str().unwrap_or("HOST"), "HOST")
}
