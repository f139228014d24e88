//! Listening sockets, and the options that every connection gets.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use super::pump;
use super::read_ahead::ReadAhead;
use crate::model::HostPort;

/// Every client of a broker reconnects at once when it restarts.
const BACKLOG: i32 = 1024;
/// Finds a peer that has vanished within about two minutes, and keeps NAT entries alive.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// Plaintext or TLS.
pub type Stream = Either<TcpStream, Box<TlsStream<ReadAhead>>>;

impl pump::Stream for Stream {
    fn plain(&self) -> Option<&TcpStream> {
        if let Either::Left(tcp) = self { Some(tcp) } else { None }
    }
}

pub fn tcp(stream: &Stream) -> &TcpStream {
    match stream {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => &tls.get_ref().0.tcp,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({setting}): {source}")]
pub struct ListenError {
    pub address: HostPort,
    /// The flag that chose the address.
    pub setting: &'static str,
    pub source: io::Error,
}

/// A listener that does not block, and the address that it got.
pub fn listen(address: &HostPort, setting: &'static str) -> Result<(TcpListener, SocketAddr), ListenError> {
    let bind = || {
        // For `localhost`, IPv4 is the one that every client tries.
        let resolved = (&*address.host, address.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let listener = start_listening(reserve(resolved)?)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|source| ListenError { address: address.clone(), setting, source })
}

/// Holds an address, at which connections are refused.
pub fn reserve(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub fn start_listening(reserved: Socket) -> io::Result<TcpListener> {
    reserved.listen(BACKLOG).map(|()| reserved.into())
}

/// Failing to set an option is no reason to refuse traffic.
pub fn tune(stream: &TcpStream) {
    _ = stream.set_nodelay(true);
    _ = SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE);
    // Loopback has no congestion, and where BBR is the default, its pacing adds a sixth to the CPU per byte.
    #[cfg(target_os = "linux")]
    if stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback()) {
        _ = SockRef::from(stream).set_tcp_congestion(b"reno");
    }
}

/// Chooses between a reset and a clean close for when the stream is dropped, or this process dies.
///
/// A client takes a reset for a passing fault and retries. franz-go takes a clean close before any
/// reply as final: it gives up its group session, and replays.
pub fn reset_on_close(stream: &TcpStream, is_reset: bool) {
    _ = SockRef::from(stream).set_linger(is_reset.then_some(Duration::ZERO));
}

/// Whether dialling `target` would reach `listener`.
pub fn leads_to(target: SocketAddr, listener: SocketAddr) -> bool {
    let (to, on) = (target.ip().to_canonical(), listener.ip().to_canonical());
    let is_this_host = || (on.is_ipv6() || to.is_ipv4()) && UdpSocket::bind((to, 0)).is_ok();
    target.port() == listener.port()
        && (to == on || (to.is_unspecified() && on.is_loopback()) || (on.is_unspecified() && is_this_host()))
}
