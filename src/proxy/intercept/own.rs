//! How this process's own connections get past the rules, and what else it tells them.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;

use reqwest::Url;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use super::Redirect;
use super::rules::Priority;

/// Set where the process has rules of its own. They hold for all of its threads.
static REDIRECT: OnceLock<Redirect> = OnceLock::new();

pub(super) fn mark_from_now_on(redirect: Redirect) {
    _ = REDIRECT.set(redirect);
}

/// As [`TcpStream::connect`].
pub async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, "the name has no address"));
    for address in lookup_host((host, port)).await? {
        outcome = async { connect(socket_for(address)?, address).await }.await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

pub fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

pub async fn connect(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpStream> {
    if !is_redirected(address.port()) {
        return socket.connect(address).await;
    }
    set_priority(SockRef::from(&socket), Priority::Own as u32)?;
    let stream = socket.connect(address).await?;
    // The rules look only at the SYN, and some queues would put the rest last.
    _ = set_priority(SockRef::from(&stream), 0);
    Ok(stream)
}

/// Call it before a request to `url`, since the HTTP client's sockets cannot be marked.
/// Alertmanager's port, 9093, is also a usual one for brokers.
pub async fn exempt(url: &Url) {
    let Some(port) = url.port_or_known_default().filter(|port| is_redirected(*port)) else { return };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    for address in lookup_host((host, port)).await.into_iter().flatten() {
        _ = marked(address, Type::DGRAM, Priority::Note).and_then(|socket| socket.send_to(&[], &address.into()));
    }
}

/// Has the rules refuse connections to `broker` for the next second. If that fails, clients get a reset instead.
pub fn refuse_for_a_moment(broker: SocketAddr) {
    _ = marked(broker, Type::STREAM, Priority::Refusal).and_then(|socket| socket.connect(&broker.into()));
}

pub(super) fn marked(to: SocketAddr, kind: Type, priority: Priority) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), kind, None)?;
    set_priority(SockRef::from(&socket), priority as u32)?;
    socket.set_nonblocking(true).map(|()| socket)
}

fn is_redirected(port: u16) -> bool {
    REDIRECT.get().is_some_and(|redirect| redirect.covers(port))
}

#[cfg(target_os = "linux")]
fn set_priority(socket: SockRef, priority: u32) -> io::Result<()> {
    socket.set_priority(priority)
}

#[cfg(not(target_os = "linux"))]
fn set_priority(_: SockRef, _: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
