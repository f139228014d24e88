//! The names under which the admin address answers without a token.
//!
//! A web page can have its own name resolve to this address, and its visitor's browser then reads it as part
//! of that site. Only the Host header tells such a request apart.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderValue;
use axum::http::uri::Authority;
use wildmatch::WildMatch;

/// Nobody can register a name under these. Kubernetes and the clouds hand them out.
const PRIVATE_SUFFIXES: [&str; 3] = [".svc", ".cluster.local", ".internal"];

#[derive(Clone)]
pub struct Hosts {
    configured: Arc<[WildMatch]>,
    /// The address is not on loopback, so other machines reach it under the network's own names.
    pub is_on_network: bool,
}

impl Hosts {
    pub fn new(configured: Vec<WildMatch>) -> Self {
        Self { configured: configured.into(), is_on_network: false }
    }

    pub fn knows(&self, host: &HeaderValue) -> bool {
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let name = authority.host().to_ascii_lowercase();
        let is_bare = !name.contains('.');
        let name = name.trim_end_matches('.');
        let is_private = is_bare || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || (self.is_on_network && is_private)
            || self.configured.iter().any(|pattern| pattern.matches(name))
    }
}
