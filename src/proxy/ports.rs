//! The listeners. Each accepts, unless every broker that it leads to is down.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use socket2::Socket;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;

use super::gateway::Gateway;
use super::{Shared, socket};
use crate::model::{BlindSpot, Holder, Lease, Printable, Reason};

/// Out of file descriptors, accepting fails at once, again and again.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILED_LISTEN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Ports {
    all: Mutex<Vec<(SocketAddr, State)>>,
    /// Told when a closed port may have to open.
    pub changed: Notify,
}

enum State {
    Open(JoinHandle<()>),
    /// The socket keeps the port from becoming the source of some outgoing connection.
    Closed(Option<Socket>),
}

impl Shared {
    pub(super) fn open_ports(self: &Arc<Self>, listeners: Vec<(std::net::TcpListener, SocketAddr)>) -> io::Result<()> {
        let mut ports = self.ports.all.try_lock().map_err(io::Error::other)?;
        for (index, (listener, address)) in listeners.into_iter().enumerate() {
            ports.push((address, self.open(listener, index)?));
        }
        tokio::spawn(self.clone().tend_ports());
        Ok(())
    }

    /// Opens and closes ports as their brokers now stand. Gives whether all that should be open are.
    pub(super) async fn update_ports(self: &Arc<Self>) -> bool {
        let mut is_done = true;
        for (index, (address, state)) in self.ports.all.lock().await.iter_mut().enumerate() {
            let brokers = self.mode.brokers_behind(index, address.port());
            let is_down = brokers.is_some_and(|brokers| brokers.iter().all(|broker| self.outages.is_down(broker)));
            match (&mut *state, is_down) {
                (State::Open(accepting), true) => {
                    accepting.abort();
                    _ = accepting.await;
                    *state = State::Closed(socket::reserve(*address).ok());
                }
                (State::Closed(reserved), false) => {
                    let reserved = reserved.take().map_or_else(|| socket::reserve(*address), Ok);
                    match reserved.and_then(socket::start_listening).and_then(|listener| self.open(listener, index)) {
                        Ok(open) => *state = open,
                        Err(error) => {
                            let detail = format!("cannot listen on {address} again, so clients are refused: {error}");
                            self.coverage.report(BlindSpot::new(Reason::Limit, detail));
                            is_done = false;
                        }
                    }
                }
                (State::Open(_), false) | (State::Closed(_), true) => {}
            }
        }
        is_done
    }

    async fn tend_ports(self: Arc<Self>) {
        loop {
            let reassigned = OptionFuture::from(self.mode.gateway().map(Gateway::reassigned));
            let is_done = self.update_ports().await;
            tokio::select! {
                Some(()) = reassigned => {}
                () = self.ports.changed.notified() => {}
                () = tokio::time::sleep(PAUSE_AFTER_FAILED_LISTEN), if !is_done => {}
            }
        }
    }

    fn open(self: &Arc<Self>, listener: std::net::TcpListener, index: usize) -> io::Result<State> {
        Ok(State::Open(tokio::spawn(self.clone().accept(TcpListener::from_std(listener)?, index))))
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, index: usize) {
        loop {
            match listener.accept().await {
                Ok((client, peer)) => self.admit(client, peer, index),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.coverage.report(BlindSpot::new(Reason::Limit, format!("cannot accept connections: {error}")));
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }

    fn admit(self: &Arc<Self>, client: TcpStream, peer: SocketAddr, index: usize) {
        let Ok(permit) = self.room.clone().try_acquire_owned() else {
            let cause = format!(
                "{} are open, which is all that proxy.max_connections and `ulimit -n` allow",
                self.max_connections
            );
            return self.turn_away(&client, peer, cause);
        };
        let mut lease = Lease::of(&self.sockets);
        if !lease.resize(Holder::of(peer.ip().to_canonical(), None), self.connection_bytes) {
            return self.turn_away(&client, peer, "an address has all that the memory budget has room for".to_owned());
        }
        let shared = self.clone();
        self.connections.spawn(async move {
            if let Err(error) = shared.serve(client, peer, index).await {
                tracing::debug!("the connection from {peer} was reset: {}", Printable(&error.to_string()));
            }
            drop((permit, lease));
        });
    }

    fn turn_away(&self, client: &TcpStream, peer: SocketAddr, cause: String) {
        socket::reset_on_close(client, true);
        self.coverage.report(BlindSpot::new(Reason::Limit, format!("connections are refused: {cause}")));
        self.refusals.log(peer, cause);
    }
}
