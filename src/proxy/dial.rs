//! Opens the connection to a broker.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashSet;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use super::intercept::own;
use super::read_ahead::ReadAhead;
use super::socket::{self, Stream};
use crate::coverage::Coverage;
use crate::model::{HostPort, Name};
use crate::tls::{self, Connector};

/// How long one candidate may stay silent before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

pub struct Dialler {
    pub timeout: Duration,
    pub tls: Option<Connector>,
    /// The proxy's own, which it must never dial.
    pub listeners: Vec<SocketAddr>,
    /// In transparent mode, the source port and destination of each connection that the proxy has made.
    pub outgoing: Option<Arc<DashSet<(u16, SocketAddr)>>>,
    pub coverage: Coverage,
}

pub struct Target {
    pub address: HostPort,
    /// The broker's real name, if TLS is to be spoken.
    pub tls_name: Option<Name>,
}

pub struct Dialled {
    pub stream: Stream,
    pub address: HostPort,
    /// The same, but under TLS by the name that its certificate was checked against.
    pub bootstrap: HostPort,
    _outgoing: Option<Outgoing>,
}

/// Takes a connection off [`Dialler::outgoing`] when it ends.
pub struct Outgoing(Arc<DashSet<(u16, SocketAddr)>>, (u16, SocketAddr));

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.0.remove(&self.1);
    }
}

impl Dialler {
    /// Connects to whichever of `targets` answers first, preferring the earlier ones.
    pub async fn dial(self: &Arc<Self>, targets: Vec<Target>, deadline: Instant) -> io::Result<Dialled> {
        first_success(targets.into_iter().map(|target| {
            let (dialler, address) = (self.clone(), target.address.clone());
            async move { dialler.reported(&address, deadline, dialler.open(target)).await }
        }))
        .await
    }

    /// Runs a step of reaching `address`, and notes in the coverage if it fails.
    pub async fn unless_failed<T>(
        &self,
        address: &HostPort,
        deadline: Instant,
        step: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let timed_out = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout)));
        let outcome = timeout_at(deadline, step).await.unwrap_or_else(timed_out);
        outcome.inspect_err(|error| self.coverage.dialled(&address.to_string().into(), Some(error.to_string())))
    }

    /// The name is resolved for every connection, so a broker that has moved is found.
    pub async fn connect(&self, broker: &HostPort) -> io::Result<(TcpStream, Option<Outgoing>)> {
        let addresses: Vec<SocketAddr> = lookup_host((&*broker.host, broker.port)).await?.collect();
        if addresses.iter().any(|address| self.listeners.iter().any(|own| socket::leads_to(*address, *own))) {
            return Err(io::Error::other("that is offsetwatch's own address, so the connection would loop"));
        }
        first_success(addresses.into_iter().map(|address| connect_to(address, self.outgoing.clone()))).await
    }

    /// Whether a connection that the proxy has accepted is one that it made itself.
    pub fn has_made(&self, peer: SocketAddr, destination: SocketAddr) -> bool {
        self.outgoing.as_ref().is_some_and(|outgoing| outgoing.contains(&(peer.port(), destination)))
    }

    async fn reported(
        &self,
        address: &HostPort,
        deadline: Instant,
        open: impl Future<Output = io::Result<Dialled>>,
    ) -> io::Result<Dialled> {
        let dialled = self.unless_failed(address, deadline, open).await?;
        self.coverage.dialled(&address.to_string().into(), None);
        Ok(dialled)
    }

    async fn open(&self, Target { address, tls_name }: Target) -> io::Result<Dialled> {
        let (tcp, _outgoing) = self.connect(&address).await?;
        let bootstrap = HostPort { host: tls_name.clone().unwrap_or(address.host.clone()), port: address.port };
        let stream = match self.tls.as_ref().zip(tls_name) {
            None => Either::Left(tcp),
            Some((connector, name)) => {
                let secured = connector.connect(&name, ReadAhead::from(tcp)).await;
                let secured = secured.map_err(|error| io::Error::other(tls::explain_broker_failure(&error)))?;
                Either::Right(Box::new(TlsStream::from(secured)))
            }
        };
        Ok(Dialled { stream, address, bootstrap, _outgoing })
    }
}

async fn connect_to(
    address: SocketAddr,
    outgoing: Option<Arc<DashSet<(u16, SocketAddr)>>>,
) -> io::Result<(TcpStream, Option<Outgoing>)> {
    let unconnected = own::socket_for(address)?;
    let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let mut entry = None;
    if let Some(outgoing) = outgoing {
        // A redirect could bring it back before `connect` returns, so its port must be known first.
        unconnected.bind(SocketAddr::new(any, 0))?;
        let key = (unconnected.local_addr()?.port(), address);
        outgoing.insert(key);
        entry = Some(Outgoing(outgoing, key));
    }
    let stream = own::connect(unconnected, address).await?;
    socket::tune(&stream);
    Ok((stream, entry))
}

/// Starts each attempt when the one before has failed or had its head start.
async fn first_success<T: Send + 'static>(
    mut attempts: impl ExactSizeIterator<Item = impl Future<Output = io::Result<T>> + Send + 'static>,
) -> io::Result<T> {
    let mut running = JoinSet::new();
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        running.extend(attempts.next());
        tokio::select! {
            () = sleep(HEAD_START), if attempts.len() > 0 => {}
            outcome = running.join_next() => match outcome {
                None => return Err(last_error),
                Some(Ok(Ok(connected))) => return Ok(connected),
                Some(Ok(Err(error))) => last_error = error,
                Some(Err(failure)) => last_error = failure.into(),
            },
        }
    }
}
