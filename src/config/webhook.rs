//! The section on the webhook. No message here quotes the URL, which is a secret.

use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::values::{Span, choice};
use super::{ConfigError, FileProblem, Secret};
use crate::engine::Severity;

const ALERTS_PATH: &str = "api/v2/alerts";
const QUOTES: [char; 2] = ['"', '\''];

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookConfig {
    pub(super) url: Option<Given>,
    #[serde(deserialize_with = "choice")]
    format: WebhookFormat,
    #[serde(deserialize_with = "choice")]
    min_severity: Severity,
    blind_after: Span,
    timeout: Span,
    pub(super) page_url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a URL, file:PATH, or a list of them")]
pub(super) enum Given {
    One(Secret),
    Several(Vec<Secret>),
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
    secrets: Vec<Secret>,
    format: WebhookFormat,
}

impl WebhookUrl {
    /// At least one, and more only for the replicas of an Alertmanager. A file is read each time, so it may come
    /// late or change.
    pub fn read(&self) -> Result<Vec<Url>, FileProblem> {
        let problem = |why: &str| ConfigError(format!("webhook.url: {why}"));
        let (mut urls, takes_several) = (Vec::new(), self.format == WebhookFormat::Alertmanager);
        for secret in &self.secrets {
            let text = match secret.reveal_all() {
                Ok(text) if text.trim().is_empty() && secret.file().is_some() => Err(problem("its file is empty")),
                text => text.map_err(|error| problem(&format!("cannot read its file: {error}"))),
            };
            let text = text.map_err(FileProblem::Unreadable)?;
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            for text in lines.take(if takes_several { usize::MAX } else { 1 }).flat_map(split_urls) {
                let mut url = http_url("webhook.url", text)?;
                if takes_several && !url.path().ends_with("/alerts") {
                    url.set_path(&format!("{}/{ALERTS_PATH}", url.path().trim_end_matches('/')));
                }
                urls.push(url);
            }
        }
        match urls.len() {
            0 => Err(problem("it gives no URL").into()),
            2.. if !takes_several => Err(problem("only the format alertmanager takes several").into()),
            _ => Ok(urls),
        }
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
        let secrets = match self.url.clone() {
            None => return Ok(None),
            Some(Given::One(secret)) => vec![secret],
            Some(Given::Several(secrets)) => secrets,
        };
        let url = WebhookUrl { secrets, format: self.format };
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

/// Commas or spaces part them. A comma that no URL follows belongs to the one before it.
fn split_urls(line: &str) -> Vec<&str> {
    let is_url =
        |text: &str| ["http://", "https://"].iter().any(|scheme| text.trim_start_matches(QUOTES).starts_with(scheme));
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let cuts = line.match_indices(is_separator).map(|(at, mark)| at + mark.len()).filter(|at| is_url(&line[*at..]));
    let cuts = Vec::from_iter([0].into_iter().chain(cuts).chain([line.len()]));
    cuts.windows(2)
        .map(|ends| line[ends[0]..ends[1]].trim_matches(is_separator))
        .filter(|url| !url.is_empty())
        .collect()
}

fn http_url(key: &str, text: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(text.trim().trim_matches(QUOTES)).ok();
    url.filter(|url| {
        ["http", "https"].contains(&url.scheme()) && url.host_str().is_some_and(|host| !host.contains(','))
    })
    .ok_or_else(|| ConfigError(format!("{key}: not a URL that starts with http:// or https://")))
}

#[cfg(test)]
mod tests {
    use crate::config::{Override, load};

    fn urls(format: &str, url: &str) -> Result<Vec<String>, String> {
        let settings = vec![Override::new("webhook.format", format, ""), Override::new("webhook.url", url, "")];
        let settings = load(None, [], settings).and_then(|config| config.webhook.settings());
        let urls = settings.map_err(|error| error.to_string())?.unwrap().url.read().ok().unwrap();
        Ok(urls.into_iter().map(String::from).collect())
    }

    #[test]
    fn replicas_may_be_listed_with_commas_as_an_array_or_on_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}# ours\r\n\"http://a:1\" \r\n\r\nhttp://u:p,w@b/x/\r\n").unwrap();
        let in_file = format!("file:{}", file.path().display());
        for given in [
            "http://a:1,http://u:p,w@b/x",
            "http://a:1, http://u:p,w@b/x,",
            r#"["http://a:1", "http://u:p,w@b/x"]"#,
            &in_file,
        ] {
            assert_eq!(
                urls("alertmanager", given).unwrap(),
                ["http://a:1/api/v2/alerts", "http://u:p,w@b/x/api/v2/alerts"]
            );
        }
        assert_eq!(urls("json", &in_file).unwrap(), ["http://a:1/"]);
        assert_eq!(urls("json", "http://a/?to=b,c").unwrap(), ["http://a/?to=b,c"]);
    }

    #[test]
    fn a_list_that_cannot_be_honoured_is_refused() {
        let cases = [
            ("slack", "http://a/x,http://b/y", "only the format alertmanager"),
            ("alertmanager", "http://a:1,b:1", "not a URL"),
            ("alertmanager", "http://a,b", "not a URL"),
            ("alertmanager", "[]", "no URL"),
        ];
        for (format, given, said) in cases {
            assert!(urls(format, given).unwrap_err().contains(said), "{given}");
        }
    }
}
