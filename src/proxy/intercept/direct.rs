//! Finds the connections to brokers that do not pass the proxy, because they were made while nothing redirected them.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Kind, Redirect};
use crate::coverage::Lapse;
use crate::engine::Input;
use crate::model::{BlindSpot, Reason};
use crate::proxy::Shared;

/// The kernel's list is no snapshot, so a connection counts once two readings have it.
const CONFIRM_AFTER: Duration = Duration::from_millis(200);
/// A reading walks the table of all the host's sockets.
const READ_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Direct {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub uid: u32,
}

impl Redirect {
    /// Keeps a blind spot going for as long as there are any. More can appear only before `resumed` is told.
    pub(super) async fn watch_direct(self, shared: Arc<Shared>, resumed: Arc<Notify>) {
        let (mut seen, mut reported, mut lapse) = (BTreeSet::new(), BTreeSet::new(), None::<Lapse>);
        loop {
            let redirect = self.clone();
            let reading = spawn_blocking(move || redirect.direct_connections()).await;
            let open = match reading.unwrap_or_else(|failure| Err(failure.into())) {
                Ok(open) => open,
                Err(error) => {
                    let detail = format!("cannot tell whether connections go around the proxy: {error}");
                    shared.coverage.report(BlindSpot::new(Reason::Direct, detail));
                    sleep(READ_EVERY).await;
                    continue;
                }
            };
            let confirmed = &open & &seen;
            for Direct { to, .. } in confirmed.difference(&reported) {
                let detail = format!(
                    "a connection to {to} was made while offsetwatch took none, and goes around it until it closes"
                );
                let spot = BlindSpot::new(Reason::Direct, detail);
                lapse.get_or_insert_with(|| shared.coverage.lapse(&spot));
                shared.coverage.report(spot);
            }
            if open.is_empty() {
                lapse.take().into_iter().for_each(Lapse::mend);
            } else if !confirmed.is_empty() && shared.observe && self.kind == Kind::FailOpen {
                shared.bypass.suspect(shared.clock.now());
                shared.queue.send(shared.clock.now(), Input::Bypassed);
            }
            let pause = if confirmed == open { READ_EVERY } else { CONFIRM_AFTER };
            (seen, reported) = (open, confirmed);
            tokio::select! {
                () = resumed.notified() => {}
                () = sleep(pause), if !seen.is_empty() => {}
            }
        }
    }

    /// The open connections that the rules would have redirected, had they been there first.
    #[cfg(target_os = "linux")]
    pub fn direct_connections(&self) -> io::Result<BTreeSet<Direct>> {
        use procfs::net::TcpState::{Established, SynSent};

        // A socket of our own may open or close during the reading.
        let mut own = own_sockets()?;
        let mut sockets = procfs::net::tcp().map_err(io::Error::other)?;
        sockets.extend(procfs::net::tcp6().unwrap_or_default());
        own.extend(own_sockets()?);
        sockets.retain(|socket| matches!(socket.state, Established | SynSent));
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let is_exempt = |uid, inode| own.contains(&inode) || (self.kind == Kind::ByHand && uid == self.uid);
        let clients = sockets.iter().filter(|it| self.covers(it.remote_address.port()) && !is_exempt(it.uid, it.inode));
        let at_proxy = sockets.iter().filter(|socket| socket.local_address.port() == self.to_port);
        Ok(without_redirected(
            clients.map(|it| Direct {
                from: canonical(it.local_address),
                to: canonical(it.remote_address),
                uid: it.uid,
            }),
            at_proxy.map(|socket| canonical(socket.remote_address)).collect(),
        ))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn direct_connections(&self) -> io::Result<BTreeSet<Direct>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Their inodes.
#[cfg(target_os = "linux")]
fn own_sockets() -> io::Result<BTreeSet<u64>> {
    use procfs::process::{FDTarget, Process};

    let descriptors = Process::myself().and_then(|process| process.fd()).map_err(io::Error::other)?;
    let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    Ok(descriptors.flatten().filter_map(|descriptor| inode(descriptor.target)).collect())
}

/// A redirected socket still shows the broker as its peer, but the proxy holds its other end, from one of `peers`.
/// Connections to two brokers may share a source port. The kernel then gives the second another on its way to the
/// proxy, so each peer that no client has accounts for one such connection.
fn without_redirected(clients: impl Iterator<Item = Direct>, peers: BTreeSet<SocketAddr>) -> BTreeSet<Direct> {
    let mut unclaimed = peers.clone();
    let mut direct: BTreeSet<Direct> = clients.filter(|client| !unclaimed.remove(&client.from)).collect();
    let mut renumbered = unclaimed.len();
    direct.retain(|client| {
        let is_renumbered = renumbered > 0 && peers.contains(&client.from);
        renumbered -= usize::from(is_renumbered);
        !is_renumbered
    });
    direct
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_that_share_a_source_port_are_told_apart_by_what_reaches_the_proxy() {
        let at = |port: u16| SocketAddr::from(([192, 0, 2, 1], port));
        let direct_from = |peers: &[u16]| {
            let clients =
                [(1, 9092), (1, 9093), (2, 9092)].map(|(from, to)| Direct { from: at(from), to: at(to), uid: 0 });
            let direct = without_redirected(clients.into_iter(), peers.iter().copied().map(at).collect());
            Vec::from_iter(direct.iter().map(|direct| direct.from.port()))
        };
        assert_eq!(direct_from(&[]), [1, 1, 2]);
        assert_eq!(direct_from(&[1, 2]), [1]);
        assert_eq!(direct_from(&[1, 77]), [2]);
        assert_eq!(direct_from(&[1, 2, 77]), [0; 0]);
    }
}
