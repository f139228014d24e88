//! How `run --intercept-ports` installs its own rules.
//!
//! They go in last, so that a start that fails changes nothing. Until then one thread, which does nothing else,
//! keeps the privileges that the rest of the process has already given up.

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;

use socket2::{Domain, SockAddr, Socket, Type};

use super::netlink::Netlink;
use super::{Heartbeat, Kind, Redirect, own, privileges};
use crate::proxy::Proxy;

/// An abstract socket's name, which belongs to a network namespace, as the table does.
const LOCK: &str = "\0offsetwatch-intercept";

pub struct Installer {
    redirect: Redirect,
    lock: Socket,
    go: mpsc::Sender<()>,
    privileged: JoinHandle<Result<Netlink, String>>,
}

/// Rules that fail open end with this. Close the clients' connections first: a reset finds its way back to a client
/// only while the rules are there.
pub struct Installed {
    _owner: Netlink,
    _lock: Socket,
}

impl Installer {
    /// Call it before any other thread is started.
    pub fn prepare(redirect: Redirect) -> Result<Self, String> {
        // A process that is killed closes its sockets from the last to the first, so this one outlasts the clients'.
        let netlink = Netlink::open()?;
        let lock = lock().map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                "another offsetwatch already runs with --intercept-ports in this network namespace".to_owned()
            }
            _ => format!("cannot tell whether another offsetwatch runs with --intercept-ports: {error}"),
        })?;
        let (table, (go, wait)) = (redirect.table(), mpsc::channel());
        let install = move || {
            wait.recv().map_err(|_| "the start has failed")?;
            netlink.replace(Some(&table)).map(|()| netlink)
        };
        let privileged = std::thread::Builder::new().name("intercept".to_owned()).spawn(install);
        let privileged = privileged.map_err(|error| format!("cannot start a thread: {error}"))?;
        privileges::give_up(redirect.uid)?;
        own::mark_from_now_on(redirect.clone());
        Ok(Self { redirect, lock, go, privileged })
    }

    pub fn install(self, proxy: &mut Proxy) -> Result<Installed, String> {
        let Self { redirect, lock, go, privileged } = self;
        let heartbeat = Heartbeat::new(redirect.clone(), proxy.listeners.iter().map(|(_, address)| *address));
        proxy.heartbeat = Some(heartbeat.map_err(|error| format!("cannot open a socket for the heartbeat: {error}"))?);
        _ = go.send(());
        let owner = privileged.join().map_err(|_| "installing the firewall rules failed; this is a bug")??;
        match redirect.kind {
            Kind::FailOpen => tracing::info!("the firewall rule fails open: without offsetwatch, clients go direct"),
            Kind::FailClosed | Kind::ByHand => tracing::info!(
                "the firewall rule stays closed, since offsetwatch adds TLS: without it, clients are refused until \
                 `offsetwatch intercept remove`"
            ),
        }
        Ok(Installed { _owner: owner, _lock: lock })
    }
}

/// Without it, a second proxy could replace rules that must stay closed with its own.
fn lock() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(LOCK)?).map(|()| socket)
}
