//! Gateway mode: clients bootstrap at the proxy, and are told a port of the proxy for each broker.

mod address_book;
mod rewriter;
#[cfg(test)]
mod tests;

use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use address_book::AddressBook;
pub use rewriter::Rewriter;

use super::socket::{self, ListenError};
use crate::coverage::Coverage;
use crate::model::{HostPort, Name};

/// To the engine, all of a gateway's ports are one way to one cluster.
pub const PATH: &str = "gateway";
const DEFAULT_BROKER_PORTS: u16 = 256;

pub struct Gateway {
    bootstrap: Vec<HostPort>,
    /// The one that answered last, so that a dead one does not delay every client.
    preferred: AtomicUsize,
    advertise: Option<Name>,
    book: Arc<AddressBook>,
}

/// Where a connection should go.
pub struct Destination {
    pub candidates: Vec<HostPort>,
    /// The port belongs to a broker that is not known yet, so any broker stands in for now.
    pub is_provisional: bool,
}

impl Gateway {
    /// Binds the bootstrap port, which comes first in the list, and all broker ports. After a restart
    /// clients dial those before any Metadata reply has said which is whose.
    pub fn bind(
        bootstrap: Vec<HostPort>,
        listen: &HostPort,
        broker_ports: Option<RangeInclusive<u16>>,
        advertise: Option<Name>,
    ) -> Result<(Self, Vec<(TcpListener, SocketAddr)>), ListenError> {
        let mut listeners = vec![socket::listen(listen, "--listen")?];
        let front = HostPort::from(listeners[0].1);
        let is_chosen = broker_ports.is_some();
        let range =
            broker_ports.unwrap_or(front.port.saturating_add(1)..=front.port.saturating_add(DEFAULT_BROKER_PORTS));
        let mut failures = Vec::new();
        for port in range.clone() {
            match socket::listen(&HostPort { port, ..front.clone() }, "--broker-ports") {
                Ok(listener) => listeners.push(listener),
                Err(error) if is_chosen || error.source.kind() != std::io::ErrorKind::AddrInUse => return Err(error),
                // Nobody asked for these very ports, so a busy one need not stop the start.
                Err(error) => failures.push(error),
            }
        }
        let busy: Vec<u16> = failures.iter().map(|failure| failure.address.port).collect();
        match failures.pop() {
            Some(error) if listeners.len() == 1 => return Err(error),
            Some(_) => tracing::warn!(
                "{} broker port(s) are busy and left out, from {}; --broker-ports chooses others",
                busy.len(),
                busy[0]
            ),
            None => {}
        }
        tracing::info!(
            "gateway on {front} to {}, with broker ports {}-{}",
            join(&bootstrap),
            range.start(),
            range.end()
        );
        let book = Arc::new(AddressBook::new(range, busy));
        Ok((Self { bootstrap, preferred: AtomicUsize::new(0), advertise, book }, listeners))
    }

    pub fn destination(&self, port: u16) -> Destination {
        if let Some(broker) = self.book.broker_at(port) {
            return Destination { candidates: vec![broker], is_provisional: false };
        }
        // A client that has lost its bootstrap brokers would also turn to the others that it knows.
        Destination { candidates: self.brokers(), is_provisional: self.book.covers(port) }
    }

    /// The bootstrap brokers, and then those that replies have named.
    pub fn brokers(&self) -> Vec<HostPort> {
        let mut brokers = self.bootstrap.clone();
        brokers.rotate_left(self.preferred.load(Relaxed));
        brokers.extend(self.book.brokers().into_iter().filter(|broker| !self.bootstrap.contains(broker)));
        brokers
    }

    /// Completes once a port leads elsewhere than it did at the call.
    pub fn reassigned(&self) -> impl Future<Output = ()> {
        self.book.reassigned()
    }

    pub fn note_down(&self, broker: &HostPort) {
        self.book.note_down(broker);
    }

    pub fn note_reached(&self, broker: &HostPort) {
        if let Some(index) = self.bootstrap.iter().position(|known| known == broker) {
            self.preferred.store(index, Relaxed);
        }
    }

    /// Completes when `port` turns out to belong to another broker than the one at `reached`.
    pub async fn misrouted(&self, port: u16, reached: SocketAddr) {
        let broker = self.book.await_broker_at(port).await;
        let addresses = tokio::net::lookup_host((&*broker.host, broker.port)).await;
        if addresses.is_ok_and(|mut addresses| addresses.any(|address| address == reached)) {
            std::future::pending().await
        }
    }

    pub fn rewriter(&self, dialled_host: Name, coverage: Coverage) -> Rewriter {
        Rewriter::new(self.book.clone(), self.advertise.clone().unwrap_or(dialled_host), coverage)
    }
}

fn join(addresses: &[HostPort]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}
