//! Carries the traffic. One client connection is one broker connection.

mod connection;
mod dial;
mod gateway;
pub mod intercept;
mod mode;
mod outages;
mod pool;
mod ports;
mod pump;
mod read_ahead;
mod refusals;
mod route;
pub mod socket;
mod splice;
mod stand_in;
mod tap;
mod traffic;
mod transparent;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use dial::Dialler;
#[cfg(any(test, fuzzing))]
pub use gateway::{AddressBook, Rewriter};
use intercept::{Bypass, Heartbeat};
use mode::Mode;
use outages::Outages;
use ports::Ports;
use refusals::Refusals;
use rustix::process::{Resource, getrlimit};
use socket::ListenError;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use traffic::Traffic;
pub use transparent::Directory;

use crate::config::{self, ProxyConfig};
use crate::coverage::Coverage;
use crate::model::{Clock, Part, Quota};
use crate::{queue, tls};

/// For the admin server, the probe, history and name lookups. A probe that cannot get in has the process killed.
const RESERVED_DESCRIPTORS: usize = 256;
/// About half of it is the kernel's, for two sockets.
const CONNECTION_BYTES: usize = 14 << 10;
const TLS_BYTES: usize = 10 << 10;

/// Bound, but not accepting yet.
pub struct Proxy {
    listeners: Vec<(std::net::TcpListener, SocketAddr)>,
    shared: Arc<Shared>,
    /// Where the firewall rules are the proxy's own.
    heartbeat: Option<Heartbeat>,
}

/// What every connection needs.
struct Shared {
    mode: Mode,
    acceptor: Option<tls::Acceptor>,
    dialler: Arc<Dialler>,
    observe: bool,
    queue: queue::Sender,
    coverage: Coverage,
    clock: Clock,
    traffic: Traffic,
    refusals: Refusals,
    ports: Ports,
    outages: Outages,
    bypass: Bypass,
    connections: TaskTracker,
    next_connection: AtomicU64,
    max_connections: usize,
    /// A permit for each further connection.
    room: Arc<Semaphore>,
    /// Their parts of the memory budget, and what one connection takes of the first.
    sockets: Arc<Quota>,
    messages: Arc<Quota>,
    connection_bytes: usize,
}

impl Proxy {
    pub fn bind(
        config: &ProxyConfig,
        mode: config::Mode,
        (acceptor, connector): (Option<tls::Acceptor>, Option<tls::Connector>),
        queue: queue::Sender,
        coverage: Coverage,
        clock: Clock,
    ) -> Result<Self, ListenError> {
        let (mode, listeners) = Mode::bind(config, mode)?;
        let (budget, sides_with_tls) =
            (coverage.budget, usize::from(acceptor.is_some()) + usize::from(connector.is_some()));
        pool::limit_to(budget.of(Part::Buffers));
        let dialler = Dialler {
            timeout: config.connect_timeout.0,
            tls: connector,
            listeners: listeners.iter().map(|(_, address)| *address).collect(),
            outgoing: matches!(mode, Mode::Transparent(_)).then(Arc::default),
            coverage: coverage.clone(),
        };
        let max_connections = max_connections(config, listeners.len());
        let shared = Shared {
            mode,
            acceptor,
            dialler: Arc::new(dialler),
            observe: config.observe,
            queue,
            coverage,
            clock,
            traffic: Traffic::new(),
            refusals: Refusals::new(),
            ports: Ports::default(),
            outages: Outages::default(),
            bypass: Bypass::default(),
            connections: TaskTracker::new(),
            next_connection: AtomicU64::new(1),
            max_connections,
            room: Arc::new(Semaphore::new(max_connections)),
            sockets: Quota::new(if budget.is_set { budget.of(Part::Connections) } else { usize::MAX }).into(),
            messages: Quota::new(budget.of(Part::Messages)).into(),
            connection_bytes: CONNECTION_BYTES + sides_with_tls * TLS_BYTES,
        };
        Ok(Self { listeners, shared: Arc::new(shared), heartbeat: None })
    }

    /// Where clients connect; in route mode, the first of those addresses.
    pub fn address(&self) -> Option<SocketAddr> {
        self.listeners.first().map(|(_, address)| *address)
    }

    /// The names behind the addresses that clients dial, in transparent mode.
    pub fn directory(&self) -> Option<Directory> {
        if let Mode::Transparent(directory) = &self.shared.mode { Some(directory.clone()) } else { None }
    }

    /// Accepts on the current runtime until that stops. The tracker holds the connections.
    pub fn start(self) -> io::Result<TaskTracker> {
        self.shared.open_ports(self.listeners)?;
        self.heartbeat.into_iter().for_each(|heartbeat| heartbeat.start(self.shared.clone()));
        Ok(self.shared.connections.clone())
    }
}

/// Each takes two descriptors.
fn max_connections(config: &ProxyConfig, listeners: usize) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    let left = descriptors.unwrap_or(usize::MAX).saturating_sub(listeners);
    // Under a very low limit, traffic comes first.
    let possible = (left.saturating_sub(RESERVED_DESCRIPTORS) / 2).max(left / 4);
    let most = config.max_connections.get().min(possible).min(Semaphore::MAX_PERMITS);
    if most < config.max_connections.get() {
        tracing::info!("`ulimit -n` leaves room for {most} client connections");
    }
    most
}
