//! Tells the rules that the proxy forwards. It runs among the connections, so what stops them stops it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::rules::{ALIVE, Priority};
use super::{Kind, Redirect, own};
use crate::model::{BlindSpot, Reason};
use crate::proxy::Shared;

const BEAT_EVERY: Duration = Duration::from_millis(500);

pub struct Heartbeat {
    redirect: Redirect,
    /// One for each address family that has a listener. They are kept, since descriptors may run out.
    sockets: Vec<(Socket, SockAddr)>,
}

impl Heartbeat {
    pub(super) fn new(redirect: Redirect, listeners: impl Iterator<Item = SocketAddr>) -> io::Result<Self> {
        let open = |listener: SocketAddr| {
            let ip: IpAddr = if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            let address = SocketAddr::new(ip, listener.port());
            Ok((own::marked(address, Type::DGRAM, Priority::Note)?, address.into()))
        };
        Ok(Self { redirect, sockets: listeners.map(open).collect::<io::Result<_>>()? })
    }

    /// Connections are redirected by the time that this returns.
    pub(in crate::proxy) fn start(self, shared: Arc<Shared>) {
        self.beat(&shared);
        let resumed = Arc::new(Notify::new());
        tokio::spawn(self.redirect.clone().watch_direct(shared.clone(), resumed.clone()));
        tokio::spawn(async move {
            loop {
                sleep(BEAT_EVERY).await;
                // Clients are better off direct than turned away.
                if shared.room.available_permits() == 0 && self.redirect.kind == Kind::FailOpen {
                    let detail = "as many connections are open as proxy.max_connections and `ulimit -n` allow, so \
                                  new ones go direct";
                    shared.coverage.report(BlindSpot::new(Reason::Limit, detail));
                } else if self.beat(&shared) {
                    tracing::warn!("after a pause in which new connections went direct, they are redirected again");
                    resumed.notify_one();
                }
            }
        });
    }

    /// Gives whether connections may have gone direct since the last one.
    fn beat(&self, shared: &Shared) -> bool {
        // The kernel's clock is coarser than ours.
        let expires_at = shared.clock.now() + (ALIVE.timeout - BEAT_EVERY);
        // The rules drop the datagram, which its sender is told. So one that gets through has met no rules.
        let sent = self.sockets.iter().filter(|(socket, address)| socket.send_to(&[], address).is_ok());
        if sent.count() > 0 {
            let detail = "the firewall rule has been removed or replaced; restart offsetwatch to put it back";
            shared.coverage.report(BlindSpot::new(Reason::Direct, detail));
        }
        self.redirect.kind == Kind::FailOpen && shared.bypass.note_heartbeat(shared.clock.now(), expires_at)
    }
}
