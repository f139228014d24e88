//! The section on forwarding, and the mode that it amounts to.

use std::net::ToSocketAddrs;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use serde::Deserialize;

use super::values::{Host, List, ListenAddress, PortRange, RoutePair, Span};
use super::{Config, ConfigError};
use crate::model::HostPort;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProxyConfig {
    pub bootstrap: List<HostPort>,
    pub(super) routes: List<RoutePair>,
    pub(super) transparent: bool,
    pub intercept_ports: List<PortRange>,
    pub run_as: Option<NonZeroU32>,
    pub(super) listen: Option<ListenAddress>,
    pub broker_ports: Option<PortRange>,
    pub advertise: Option<Host>,
    pub(super) allow_unverified_clients: bool,
    pub observe: bool,
    pub connect_timeout: Span,
    pub drain_timeout: Span,
    pub threads: NonZeroUsize,
    pub max_connections: NonZeroUsize,
}

impl Default for ProxyConfig {
    fn default() -> Self {
        Self {
            bootstrap: List::default(),
            routes: List::default(),
            transparent: false,
            intercept_ports: List::default(),
            run_as: None,
            listen: None,
            broker_ports: None,
            advertise: None,
            allow_unverified_clients: false,
            observe: true,
            // Clients give a connection 10 s, and can no longer tell that ours is not made.
            connect_timeout: Span(Duration::from_secs(8)),
            // Kubernetes kills after 30 s.
            drain_timeout: Span(Duration::from_secs(25)),
            threads: NonZeroUsize::MIN,
            max_connections: NonZeroUsize::new(50_000).unwrap_or(NonZeroUsize::MAX),
        }
    }
}

#[derive(Debug)]
pub enum Mode {
    Gateway(Vec<HostPort>),
    Routes(Vec<RoutePair>),
    /// With names for TLS.
    Transparent(Vec<HostPort>),
}

impl Config {
    /// Refuses settings that would be ignored.
    pub fn mode(&self) -> Result<Mode, ConfigError> {
        self.tls.check()?;
        self.broker_tls.check()?;
        let mode = self.proxy.mode().map_err(ConfigError::new)?;
        self.proxy.check_interception().map_err(ConfigError::new)?;
        self.check_who_gets_the_identity(&mode)?;
        Ok(mode)
    }

    /// To the brokers, whoever connects to the proxy is the principal of `--broker-cert`.
    fn check_who_gets_the_identity(&self, mode: &Mode) -> Result<(), ConfigError> {
        let has_identity = self.broker_tls.is_enabled() && self.broker_tls.cert.is_some();
        if !has_identity || self.tls.client_ca.is_some() || self.proxy.allow_unverified_clients {
            return Ok(());
        }
        let listeners = match mode {
            Mode::Routes(routes) => routes.iter().map(|route| route.listen.clone()).collect(),
            Mode::Gateway(_) | Mode::Transparent(_) => vec![self.proxy.listen()],
        };
        let is_loopback = |HostPort { host, port }: &HostPort| {
            (&**host, *port).to_socket_addrs().is_ok_and(|mut all| all.all(|at| at.ip().to_canonical().is_loopback()))
        };
        listeners.iter().find(|listener| !is_loopback(listener)).map_or(Ok(()), |open| {
            Err(ConfigError(format!(
                "anyone who can reach {open} would have the identity of --broker-cert (broker_tls.cert); listen on \
                 loopback, verify clients with --tls-client-ca, or give --allow-unverified-clients if that is meant"
            )))
        })
    }
}

impl ProxyConfig {
    pub fn listen(&self) -> HostPort {
        self.listen.clone().unwrap_or(ListenAddress::loopback(19092)).0
    }

    fn check_interception(&self) -> Result<(), &'static str> {
        let (List(ports), HostPort { host, port }) = (&self.intercept_ports, self.listen());
        if ports.is_empty() {
            self.run_as.map_or(Ok(()), |_| Err("--run-as (proxy.run_as) is only for --intercept-ports"))
        } else if !self.transparent {
            Err("--intercept-ports (proxy.intercept_ports) needs --transparent")
        } else if port == 0 || !["127.0.0.1", "localhost", "0.0.0.0"].contains(&&*host) {
            Err("--intercept-ports redirects to 127.0.0.1, so --listen (proxy.listen) must be a fixed port there")
        } else if ports.iter().any(|ports| ports.0.contains(&port)) {
            Err("--intercept-ports (proxy.intercept_ports) must not include the port of --listen")
        } else if self.run_as == Some(NonZeroU32::MAX) {
            Err("--run-as (proxy.run_as): that number stands for no user")
        } else {
            Ok(())
        }
    }

    fn mode(&self) -> Result<Mode, &'static str> {
        let (List(bootstrap), List(routes)) = (self.bootstrap.clone(), self.routes.clone());
        let mode = match (self.transparent, &bootstrap[..], &routes[..]) {
            (true, _, []) => Ok(Mode::Transparent(bootstrap)),
            (true, ..) => Err("--transparent and --route (proxy.routes) are different modes; give one"),
            (_, [], []) => {
                Err("nothing to forward to: give --bootstrap HOST:PORT, --transparent or --route LISTEN=BROKER")
            }
            (_, _, []) => Ok(Mode::Gateway(bootstrap)),
            (_, [], _) => Ok(Mode::Routes(routes)),
            _ => Err("--bootstrap (proxy.bootstrap) and --route (proxy.routes) are different modes; give one"),
        }?;
        let covers_listen = self.broker_ports.as_ref().is_some_and(|ports| ports.0.contains(&self.listen().port));
        match mode {
            _ if self.connect_timeout.0.is_zero() => Err("proxy.connect_timeout: must be more than 0s"),
            Mode::Gateway(_) if covers_listen => {
                Err("--broker-ports (proxy.broker_ports) must not include the port of --listen")
            }
            Mode::Gateway(_) => Ok(mode),
            _ if self.broker_ports.is_some() => Err("--broker-ports (proxy.broker_ports) is only for gateway mode"),
            _ if self.advertise.is_some() => Err("--advertise (proxy.advertise) is only for gateway mode"),
            Mode::Routes(_) if self.listen.is_some() => {
                Err("--listen (proxy.listen) has no use with --route, which gives its own")
            }
            Mode::Transparent(_) if !cfg!(target_os = "linux") => Err("--transparent needs Linux"),
            _ => Ok(mode),
        }
    }
}
