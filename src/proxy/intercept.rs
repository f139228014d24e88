//! The nftables rules that redirect outgoing Kafka connections to a transparent proxy.
//!
//! They live in a table of their own, which is replaced or removed in one transaction.
//!
//! They also refuse connections to a broker that the proxy has found down. The proxy has no right to change
//! rules, so it says so with a packet that they take note of and drop.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use socket2::{Domain, Socket, Type};

/// Declaring the table first makes the deletion succeed when there is none.
pub const REMOVAL: &str = "table inet offsetwatch\ndelete table inet offsetwatch\n";
/// The socket priority of that packet. It needs no privilege, and the proxy's other sockets have 0.
const REFUSAL_PRIORITY: u32 = 1;

pub struct Redirect {
    pub ports: Vec<RangeInclusive<u16>>,
    pub to_port: u16,
    /// The user that the proxy runs as, whose own connections must reach the brokers.
    pub exempt_uid: u32,
}

/// A connection to a broker that does not pass the proxy.
pub struct Direct {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub uid: u32,
}

impl Redirect {
    pub fn rules(&self) -> String {
        let Self { to_port, exempt_uid, .. } = self;
        let redirects = self.ports.iter().map(|ports| {
            let (first, last) = (ports.start(), ports.end());
            let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
            // Only a SYN: where connection tracking starts with this table, the next packet of an open
            // connection also looks new, and redirecting that would reset the connection.
            format!("    tcp dport {ports} tcp flags & (syn | ack) == syn redirect to :{to_port}\n")
        });
        let (mut sets, mut notes, mut refusals) = (String::new(), String::new(), String::new());
        for (family, address) in [("ip", "ipv4_addr"), ("ip6", "ipv6_addr")] {
            let (set, broker) = (format!("down_{family}"), format!("{family} daddr . tcp dport"));
            // Entries expire, so that none outlasts the proxy's word.
            sets += &format!("  set {set} {{ type {address} . inet_service; flags dynamic, timeout; timeout 1s; }}\n");
            notes += &format!(
                "    meta skuid {exempt_uid} meta priority 0:{REFUSAL_PRIORITY} update @{set} {{ {broker} }} drop\n"
            );
            refusals += &format!("    {broker} @{set} tcp flags & (syn | ack) == syn reject with tcp reset\n");
        }
        format!(
            "{REMOVAL}table inet offsetwatch {{\n{sets}  chain output {{\n    type nat hook output priority -100; policy accept;\n\
             {notes}    meta skuid {exempt_uid} return\n{refusals}{}  }}\n}}\n",
            redirects.collect::<String>()
        )
    }

    pub fn covers(&self, port: u16) -> bool {
        self.ports.iter().any(|ports| ports.contains(&port))
    }

    /// The open connections that the rules would have redirected, had they been there first.
    #[cfg(target_os = "linux")]
    pub fn direct_connections(&self) -> io::Result<Vec<Direct>> {
        let mut sockets = procfs::net::tcp().map_err(io::Error::other)?;
        sockets.extend(procfs::net::tcp6().unwrap_or_default());
        sockets.retain(|socket| socket.state == procfs::net::TcpState::Established);
        // A redirected socket still shows the broker as its peer, but the proxy holds its other end.
        let at_proxy = sockets.iter().filter(|socket| socket.local_address.port() == self.to_port);
        let redirected: std::collections::HashSet<_> =
            at_proxy.map(|socket| canonical(socket.remote_address)).collect();
        let all = sockets.iter().map(|socket| Direct {
            from: canonical(socket.local_address),
            to: canonical(socket.remote_address),
            uid: socket.uid,
        });
        Ok(all
            .filter(|one| self.covers(one.to.port()) && one.uid != self.exempt_uid && !redirected.contains(&one.from))
            .collect())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn direct_connections(&self) -> io::Result<Vec<Direct>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Has the rules refuse connections to `broker` for the next second. If that fails, clients get a reset instead.
pub fn refuse_for_a_moment(broker: SocketAddr) {
    _ = Socket::new(Domain::for_address(broker), Type::STREAM, None).and_then(|socket| {
        #[cfg(target_os = "linux")]
        socket.set_priority(REFUSAL_PRIORITY)?;
        socket.set_nonblocking(true)?;
        socket.connect(&broker.into())
    });
}

/// Hands `rules` to `nft`, which applies all of them or none.
pub fn apply(rules: &str) -> Result<(), String> {
    let start = |program| Command::new(program).args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    // Debian keeps it off an ordinary user's PATH.
    let started = start("nft").or_else(|_| start("/usr/sbin/nft"));
    let mut nft = started.map_err(|error| format!("cannot run nft ({error}); install nftables"))?;
    // If it stops reading, its own message says why.
    _ = nft.stdin.take().map(|mut stdin| stdin.write_all(rules.as_bytes()));
    let output = nft.wait_with_output().map_err(|error| format!("nft failed: {error}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match complaint.lines().next().unwrap_or_default() {
        _ if output.status.success() => Ok(()),
        line if complaint.contains("not permitted") => {
            Err(format!("changing firewall rules needs root or CAP_NET_ADMIN; nft said: {line}"))
        }
        line => Err(format!("nft refused the rules: {line}")),
    }
}

#[cfg(target_os = "linux")]
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
