//! SOURCE: the flags with which a command is told where to read history.

use std::path::PathBuf;

use reqwest::Url;

use super::Failure;
use crate::config::{self, AdminConfig, ConfigError, Token};
use crate::history::Source;

#[derive(clap::Args)]
pub struct SourceArgs {
    #[command(flatten)]
    place: Place,
    /// The token, for an offsetwatch that has admin.token_file [default: $OFFSETWATCH__ADMIN__TOKEN_FILE]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["state_dir", "from_log"])]
    token_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(id = "source", multiple = false)]
struct Place {
    /// A running offsetwatch [default: $OFFSETWATCH__ADMIN__LISTEN, or http://127.0.0.1:9640]
    #[arg(long, value_name = "URL", value_parser = parse_url, help_heading = HEADING)]
    url: Option<Url>,
    /// The folder of `run --state-dir`, whether or not that still runs
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    state_dir: Option<PathBuf>,
    /// What a log collector kept of stdout, or - for stdin; may be repeated. It may be gzipped or UTF-16, unordered,
    /// mixed with other lines, prefixed, wrapped in JSON or CSV, or split by Docker or Kubernetes
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    from_log: Vec<PathBuf>,
}

/// For a command that needs a running offsetwatch.
#[derive(clap::Args)]
pub struct UrlArgs {
    /// A running offsetwatch [default: $OFFSETWATCH__ADMIN__LISTEN, or http://127.0.0.1:9640]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    url: Option<Url>,
    /// The token, for an offsetwatch that has admin.token_file [default: $OFFSETWATCH__ADMIN__TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl UrlArgs {
    pub fn open(self) -> Result<Source, Failure> {
        let Self { url, token_file } = self;
        SourceArgs { place: Place { url, state_dir: None, from_log: Vec::new() }, token_file }.open()
    }
}

const HEADING: &str = "Source (one of)";
const TOKEN_VARIABLE: &str = "OFFSETWATCH__ADMIN__TOKEN_FILE";

impl SourceArgs {
    pub fn open(self) -> Result<Source, Failure> {
        let url = match self.place {
            Place { state_dir: Some(path), .. } => return Ok(Source::folder(path)),
            Place { from_log, .. } if !from_log.is_empty() => return Ok(Source::logs(from_log)),
            Place { url: Some(url), .. } => url,
            Place { url: None, .. } => own_admin_address()?,
        };
        let token = match self.token_file {
            Some(path) => Some(Token::read(&path, "--token-file").map_err(ConfigError::from)?),
            None => {
                let token = own_admin(TOKEN_VARIABLE)?.token_file.map(|path| Token::read(&path, TOKEN_VARIABLE));
                token.transpose().map_err(ConfigError::from)?
            }
        };
        Ok(Source::url(url, token)?)
    }
}

/// Inside the proxy's container, the variables that set up its admin address are set for this command too.
fn own_admin(variable: &str) -> Result<AdminConfig, ConfigError> {
    Ok(config::load(None, std::env::vars_os().filter(|(name, _)| name == variable), Vec::new())?.admin)
}

fn own_admin_address() -> Result<Url, Failure> {
    parse_url(&own_admin("OFFSETWATCH__ADMIN__LISTEN")?.local_address().to_string())
        .map_err(|problem| ConfigError::new(problem).into())
}

/// The scheme may be left out, as it is in `--admin`.
fn parse_url(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
    let is_usable = |url: &Url| ["http", "https"].contains(&url.scheme()) && !text.starts_with(['/', '.']);
    url.ok().filter(is_usable).ok_or_else(|| "not an address such as http://127.0.0.1:9640".to_owned())
}
