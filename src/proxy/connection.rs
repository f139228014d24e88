//! One client connection, from accept to close.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use super::dial::Target;
use super::read_ahead::ReadAhead;
use super::socket::{self, Stream};
use super::stand_in::StandIn;
use super::tap::Taps;
use super::{Mode, Shared, gateway, pump, transparent};
use crate::engine::{Input, Source};
use crate::model::{HostPort, Name};
use crate::tls;

const CLIENT_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Kafka clients speak first, and at once.
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_millis(500);

/// Where a connection is to go.
struct Way {
    path: Name,
    targets: Vec<Target>,
    /// Its gateway port belongs to a broker that is not known yet, and another stands in.
    is_provisional: bool,
}

impl Shared {
    /// Both sides are reset, unless both end cleanly.
    pub(super) async fn serve(
        self: &Arc<Self>,
        client: TcpStream,
        peer: SocketAddr,
        listener: usize,
    ) -> io::Result<()> {
        let _open = self.traffic.connection();
        socket::tune(&client);
        socket::reset_on_close(&client, true);
        let local = client.local_addr()?;
        // These two are boxed, or each connection would keep their room for as long as it lasts.
        let mut client = Box::pin(self.secure(client, peer)).await?;

        let deadline = Instant::now() + self.dialler.timeout;
        let Way { path, targets, is_provisional } = Box::pin(self.way(&client, peer, listener, deadline)).await?;
        let candidates: Vec<HostPort> = targets.iter().map(|target| target.address.clone()).collect();
        let first_choice = candidates.first().filter(|_| self.observe).map(|broker| broker.to_string().into());
        let mut broker =
            Box::pin(self.unless_down(candidates, self.dialler.dial(targets, deadline))).await.inspect_err(|_| {
                if let Some(broker) = first_choice {
                    self.queue.send(self.clock.now(), Input::Unreachable { path: path.clone(), broker });
                }
            })?;
        let reached = std::future::ready(socket::tcp(&broker.stream).peer_addr());
        let reached = Box::pin(self.unless_down(vec![broker.address.clone()], reached)).await?;
        let gateway = self.mode.gateway().inspect(|gateway| gateway.note_reached(&broker.address));

        let address: Name = broker.address.to_string().into();
        let connection = self.next_connection.fetch_add(1, Relaxed);
        let (client_ip, bootstrap) = (peer.ip().to_canonical(), broker.bootstrap.to_string().into());
        let source = Source { connection, client_ip, path, broker: address.clone(), bootstrap };
        let rewriter =
            gateway.map(|gateway| gateway.rewriter(self.dialled_host(&client, local), self.coverage.clone()));
        let refused = Notify::new();
        let mut taps = StandIn::new(Taps::new(self, source, rewriter), is_provisional.then_some(&refused));
        let misrouted = async {
            match gateway.filter(|_| is_provisional) {
                Some(gateway) => gateway.misrouted(local.port(), reached).await,
                None => std::future::pending().await,
            }
        };
        let on_broker_end = async { Box::pin(self.suspect(vec![broker.address.clone()])).await };
        let outcome = tokio::select! {
            biased;
            outcome = pump::pump(&mut client, &mut broker.stream, &mut taps, on_broker_end) => outcome,
            () = refused.notified() => Err(io::Error::other("its broker is not known yet, and no other stands in")),
            () = misrouted => Err(io::Error::other("its port turned out to be another broker's")),
        };
        [&client, &broker.stream]
            .into_iter()
            .for_each(|stream| socket::reset_on_close(socket::tcp(stream), outcome.is_err()));
        // Under TLS 1.3 a broker refuses our certificate only after our side of the handshake has ended.
        outcome.inspect_err(|error| {
            if matches!((&broker.stream, tls::cause(error)), (Either::Right(_), Some(rustls::Error::AlertReceived(_))))
            {
                self.coverage.dialled(&address, Some(tls::explain_broker_failure(error)));
            }
        })
    }

    /// Runs a step of reaching `brokers`. If it fails because they are down, the next client is refused.
    async fn unless_down<T>(
        self: &Arc<Self>,
        brokers: Vec<HostPort>,
        step: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let outcome = step.await;
        if outcome.is_err() {
            self.suspect(brokers).await;
        }
        outcome
    }

    async fn secure(&self, client: TcpStream, peer: SocketAddr) -> io::Result<Stream> {
        let Some(acceptor) = &self.acceptor else { return Ok(Either::Left(client)) };
        // A health check connects and leaves, which is no failed handshake.
        if timeout(CLIENT_HANDSHAKE_TIMEOUT, client.peek(&mut [0])).await?? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let secured = timeout(CLIENT_HANDSHAKE_TIMEOUT, acceptor.accept(ReadAhead::from(client)))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let secured = secured.inspect_err(|error| self.refusals.log(peer, tls::explain_client_failure(error)))?;
        Ok(Either::Right(Box::new(TlsStream::from(secured))))
    }

    /// The name or address at which the client reached the proxy, and so can reach it again.
    fn dialled_host(&self, client: &Stream, local: SocketAddr) -> Name {
        let name = if let Either::Right(stream) = client
            && let TlsStream::Server(stream) = &**stream
            && let Some(name) = stream.get_ref().1.server_name()
        {
            Some(name.into())
        } else {
            self.acceptor.as_ref().and_then(|acceptor| acceptor.name_without_sni(local.ip().to_canonical()))
        };
        name.unwrap_or_else(|| HostPort::from(local).host)
    }

    async fn way(
        self: &Arc<Self>,
        client: &Stream,
        peer: SocketAddr,
        listener: usize,
        deadline: Instant,
    ) -> io::Result<Way> {
        let adds_tls = self.dialler.tls.is_some() && !speaks_tls_itself(client).await;
        let by_own_name = |address: HostPort| Target { tls_name: adds_tls.then(|| address.host.clone()), address };
        let client = socket::tcp(client);
        match &self.mode {
            Mode::Routes(routes) => {
                let route = &routes[listener];
                Ok(Way { path: route.path(), targets: vec![by_own_name(route.broker.clone())], is_provisional: false })
            }
            Mode::Gateway(gateway) => {
                let destination = gateway.destination(client.local_addr()?.port());
                let targets = destination.candidates.into_iter().map(by_own_name).collect();
                Ok(Way { path: gateway::PATH.into(), targets, is_provisional: destination.is_provisional })
            }
            Mode::Transparent(directory) => {
                let destination = transparent::destination(client, peer, &self.dialler).map_err(|problem| {
                    self.refusals.log(peer, problem.to_owned());
                    io::Error::other(problem)
                })?;
                let address = HostPort::from(destination);
                let name =
                    self.dialler.unless_failed(&address, deadline, directory.tls_name(destination, &self.dialler));
                let tls_name = if adds_tls { Some(self.unless_down(vec![address.clone()], name).await?) } else { None };
                Ok(Way {
                    path: transparent::path(destination),
                    targets: vec![Target { address: destination.into(), tls_name }],
                    is_provisional: false,
                })
            }
        }
    }
}

/// TLS inside TLS would break such a client. Relayed as it is, it works, as a blind spot.
async fn speaks_tls_itself(client: &Stream) -> bool {
    let Either::Left(client) = client else { return false };
    let mut first = [0];
    _ = timeout(FIRST_BYTES_TIMEOUT, client.peek(&mut first)).await;
    first == [0x16]
}
