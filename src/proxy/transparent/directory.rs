//! The broker names that have been seen, and the addresses behind them.
//!
//! A redirected connection brings only an IP address. TLS needs the broker's name, and the engine needs
//! to know which addresses belong to one cluster.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::task::JoinSet;

use crate::model::{HostPort, Name};
use crate::proxy::dial::Dialler;
use crate::tls;

const MAX_NAMES: usize = 4_096;
/// Of one certificate, how many names are looked up.
const MAX_PRESENTED: usize = 32;
/// After this, a name is resolved again before it is relied on.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// An address that no name explains makes all names suspect, but not many times a second.
const RETRY_AFTER: Duration = Duration::from_millis(500);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Directory {
    bootstrap: Arc<[HostPort]>,
    entries: Arc<DashMap<HostPort, Entry>>,
    /// The last that was chosen for each address.
    tls_names: Arc<DashMap<HostPort, Name>>,
}

#[derive(Clone, Default)]
struct Entry {
    /// When a broker's reply last listed it. Names from one reply have the same time.
    listed_at: Option<Instant>,
    addresses: Vec<IpAddr>,
    resolved_at: Option<Instant>,
}

impl Directory {
    pub fn new(bootstrap: Vec<HostPort>) -> Self {
        Self { bootstrap: bootstrap.into(), entries: Arc::default(), tls_names: Arc::default() }
    }

    /// Notes the brokers of one reply. Returns whether any needs to be resolved.
    pub fn note_listed(&self, brokers: &[HostPort]) -> bool {
        let now = Some(Instant::now());
        brokers.iter().for_each(|broker| self.entry(broker).listed_at = now);
        brokers.iter().any(|broker| self.is_older_than(broker, FRESH_FOR))
    }

    /// The addresses last found for `brokers`, and whether each has some.
    pub fn addresses_of(&self, brokers: &[HostPort]) -> (Vec<SocketAddr>, bool) {
        let of = |broker: &HostPort| {
            let addresses = self.entries.get(broker).map(|entry| entry.addresses.clone()).unwrap_or_default();
            addresses.into_iter().map(|ip| SocketAddr::new(ip, broker.port)).collect::<Vec<_>>()
        };
        let each: Vec<Vec<SocketAddr>> = brokers.iter().map(of).collect();
        (each.concat(), each.iter().all(|addresses| !addresses.is_empty()))
    }

    /// Of every name that is known.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses_of(&self.entries.iter().map(|entry| entry.key().clone()).collect::<Vec<_>>()).0
    }

    pub async fn refresh(&self, names: &[HostPort]) {
        self.resolve(names, FRESH_FOR).await;
    }

    /// The name under which to speak TLS to `destination`.
    pub(in crate::proxy) async fn tls_name(&self, destination: SocketAddr, dialler: &Dialler) -> io::Result<Name> {
        let name = self.choose_name(destination, dialler).await?;
        if self.tls_names.len() >= MAX_NAMES {
            self.tls_names.clear();
        }
        self.tls_names.insert(destination.into(), name.clone());
        Ok(name)
    }

    /// The same for the probe, which goes where a client has been.
    pub fn last_tls_name(&self, address: &HostPort) -> Option<Name> {
        self.tls_names.get(address).map(|name| name.clone())
    }

    async fn choose_name(&self, destination: SocketAddr, dialler: &Dialler) -> io::Result<Name> {
        self.refresh(&self.names_at(destination).into_iter().map(|(name, _)| name).collect::<Vec<_>>()).await;
        if self.names_at(destination).is_empty() {
            let known = self.entries.iter().map(|entry| entry.key().clone()).chain(self.bootstrap.iter().cloned());
            let on_port: Vec<HostPort> = known.filter(|name| name.port == destination.port()).collect();
            self.resolve(&on_port, RETRY_AFTER).await;
        }
        match &self.names_at(destination)[..] {
            [(a, Some(listed_a)), (b, Some(listed_b)), ..] if listed_a == listed_b => Err(io::Error::other(format!(
                "brokers {a} and {b} share this address and are told apart by SNI, which needs gateway mode"
            ))),
            [(name, _), ..] => Ok(name.host.clone()),
            [] => self.name_from_certificate(destination, dialler).await,
        }
    }

    /// After a restart, clients dial brokers that no reply has named yet, and SASL keeps the proxy from
    /// asking. The broker's certificate then suggests names. The real connection verifies the one chosen.
    async fn name_from_certificate(&self, destination: SocketAddr, dialler: &Dialler) -> io::Result<Name> {
        let address = HostPort::from(destination);
        let Some(connector) = &dialler.tls else { return Ok(address.host) };
        let (stream, _outgoing) = dialler.connect(&address).await?;
        let Err(error) = connector.connect(&address.host, stream).await else {
            self.entry(&address);
            return Ok(address.host);
        };
        let presented = tls::cause(&error)
            .and_then(tls::names_presented)
            .ok_or_else(|| io::Error::other(tls::explain_broker_failure(&error)))?;
        let plain = presented.iter().filter(|name| !name.starts_with('*')).take(MAX_PRESENTED);
        self.refresh(&plain.map(|name| HostPort { host: (*name).into(), port: address.port }).collect::<Vec<_>>())
            .await;
        let resolving = self.names_at(destination).into_iter().map(|(name, _)| name);
        let covered = self.bootstrap.iter().filter(|name| presented.iter().any(|pattern| covers(pattern, &name.host)));
        resolving.chain(covered.cloned()).map(|name| name.host).next().ok_or_else(|| {
            io::Error::other(
                "TLS needs its name, and none that is known resolves to it; give the names with --bootstrap",
            )
        })
    }

    /// Those that a reply listed last come first.
    fn names_at(&self, destination: SocketAddr) -> Vec<(HostPort, Option<Instant>)> {
        let matching = self
            .entries
            .iter()
            .filter(|entry| entry.key().port == destination.port() && entry.addresses.contains(&destination.ip()));
        let mut names: Vec<_> = matching.map(|entry| (entry.key().clone(), entry.listed_at)).collect();
        names.sort_by_key(|(name, listed_at)| (std::cmp::Reverse(*listed_at), !self.bootstrap.contains(name)));
        names
    }

    /// A lookup that fails keeps the old addresses, so an outage of DNS is none of Kafka.
    async fn resolve(&self, names: &[HostPort], max_age: Duration) {
        let lookup = |name: HostPort| async move {
            let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name.host.to_string(), 0))).await;
            (name, found.ok().and_then(Result::ok).map(|found| found.map(|address| address.ip()).collect()))
        };
        let lookups: JoinSet<_> =
            names.iter().filter(|name| self.is_older_than(name, max_age)).cloned().map(lookup).collect();
        for (name, found) in lookups.join_all().await {
            let mut entry = self.entry(&name);
            entry.resolved_at = Some(Instant::now());
            entry.addresses = found.unwrap_or_else(|| std::mem::take(&mut entry.addresses));
        }
    }

    fn is_older_than(&self, name: &HostPort, age: Duration) -> bool {
        let is_literal = name.host.parse::<IpAddr>().is_ok();
        self.entries.get(name).is_none_or(|entry| !is_literal && entry.resolved_at.is_none_or(|at| at.elapsed() >= age))
    }

    fn entry(&self, name: &HostPort) -> dashmap::mapref::one::RefMut<'_, HostPort, Entry> {
        if !self.entries.contains_key(name) && self.entries.len() >= MAX_NAMES {
            let oldest = self.entries.iter().min_by_key(|entry| entry.listed_at).map(|entry| entry.key().clone());
            oldest.and_then(|oldest| self.entries.remove(&oldest));
        }
        let new = || Entry { addresses: name.host.parse().into_iter().collect(), ..Entry::default() };
        self.entries.entry(name.clone()).or_insert_with(new)
    }
}

/// Whether a certificate's name, which may have a wildcard for its first label, is valid for `host`.
fn covers(pattern: &str, host: &str) -> bool {
    let by_wildcard = pattern.strip_prefix("*.").zip(host.split_once('.'));
    pattern.eq_ignore_ascii_case(host)
        || by_wildcard.is_some_and(|(domain, (_, parent))| domain.eq_ignore_ascii_case(parent))
}
