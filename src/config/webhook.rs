//! The section on the webhook. No message here quotes the URL, which is a secret.

use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::values::{Span, choice};
use super::{ConfigError, FileProblem, Secret};
use crate::engine::Severity;

const ALERTS_PATH: &str = "api/v2/alerts";

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookConfig {
    pub(super) url: Option<Secret>,
    #[serde(deserialize_with = "choice")]
    format: WebhookFormat,
    #[serde(deserialize_with = "choice")]
    min_severity: Severity,
    blind_after: Span,
    timeout: Span,
    pub(super) page_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    Json,
    Alertmanager,
    Slack,
}

/// It has no `Debug`, since the URL is a secret.
pub struct WebhookSettings {
    pub url: WebhookUrl,
    pub format: WebhookFormat,
    pub min_severity: Severity,
    pub blind_after: Duration,
    pub timeout: Duration,
    pub page_url: Option<Url>,
}

#[derive(Clone)]
pub struct WebhookUrl {
    secret: Secret,
    format: WebhookFormat,
}

impl WebhookUrl {
    /// A file is read each time, so it may come late or change.
    pub fn read(&self) -> Result<Url, FileProblem> {
        let unreadable = |why: &str| FileProblem::Unreadable(ConfigError(format!("webhook.url: {why}")));
        let text = match self.secret.reveal() {
            Ok(text) if text.trim().is_empty() && self.secret.file().is_some() => Err(unreadable("its file is empty")),
            Ok(text) => Ok(text),
            Err(error) => Err(unreadable(&format!("cannot read its file: {error}"))),
        }?;
        let mut url = http_url("webhook.url", &text)?;
        if self.format == WebhookFormat::Alertmanager && !url.path().ends_with("/alerts") {
            url.set_path(&format!("{}/{ALERTS_PATH}", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }
}

impl Default for WebhookConfig {
    fn default() -> Self {
        let [blind_after, timeout] = [120, 10].map(|seconds| Span(Duration::from_secs(seconds)));
        Self {
            url: None,
            format: WebhookFormat::Json,
            min_severity: Severity::Warning,
            blind_after,
            timeout,
            page_url: None,
        }
    }
}

impl WebhookConfig {
    pub(super) fn page_host(&self) -> Option<String> {
        http_url("webhook.page_url", self.page_url.as_deref()?).ok()?.host_str().map(str::to_owned)
    }

    pub fn settings(&self) -> Result<Option<WebhookSettings>, ConfigError> {
        let Some(secret) = &self.url else { return Ok(None) };
        let url = WebhookUrl { secret: secret.clone(), format: self.format };
        if let Err(FileProblem::Malformed(error)) = url.read() {
            return Err(error);
        }
        if self.timeout.0.is_zero() {
            return Err(ConfigError::new("webhook.timeout: must be more than 0s"));
        }
        let page_url = self.page_url.as_deref().map(|text| http_url("webhook.page_url", text)).transpose()?;
        let Self { format, min_severity, blind_after: Span(blind_after), timeout: Span(timeout), .. } = *self;
        Ok(Some(WebhookSettings { url, format, min_severity, blind_after, timeout, page_url }))
    }
}

fn http_url(key: &str, text: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(text.trim().trim_matches(['"', '\''])).ok();
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(|| ConfigError(format!("{key}: not a URL that starts with http:// or https://")))
}
