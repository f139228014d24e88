//! What the table holds, and how that reads in the language of `nft`.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Kind, Redirect};

pub const TABLE: &str = "offsetwatch";
pub const CHAIN: &str = "output";
/// Where destinations are rewritten.
pub const CHAIN_PRIORITY: i32 = -100;

/// The address families in which the proxy has lately said that it forwards.
pub const ALIVE: Set = Set { name: "alive", key: Key::Family, timeout: Duration::from_secs(3) };
/// Brokers that are refused for.
const DOWN: [Set; 2] = Set::of_destinations(["down_ip", "down_ip6"], Duration::from_secs(1));
/// HTTP servers that the proxy is about to dial.
const HTTP: [Set; 2] = Set::of_destinations(["http_ip", "http_ip6"], Duration::from_secs(10));

/// The socket priorities by which the rules know the proxy's packets. Unlike a mark they need no privilege, and
/// these three are the ones that no application gets by setting a type of service.
#[derive(Clone, Copy)]
pub enum Priority {
    /// A SYN to a broker that is down.
    Refusal = 1,
    /// A SYN that must not be redirected.
    Own = 3,
    /// A datagram: to the proxy's port a heartbeat, and to any other the name of an HTTP server.
    Note = 5,
}

pub struct Table {
    /// The kernel deletes it when the socket that made it closes.
    pub is_owned: bool,
    pub sets: Vec<Set>,
    pub rules: Vec<Vec<Term>>,
}

/// Packets add its elements.
#[derive(Clone, Copy)]
pub struct Set {
    pub name: &'static str,
    pub key: Key,
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub enum Key {
    Family,
    Ipv4AndPort,
    Ipv6AndPort,
}

/// A condition or an action. A rule ends at the first condition that does not hold.
#[derive(Clone)]
pub enum Term {
    User(u32),
    Priority(Priority),
    TcpPorts(RangeInclusive<u16>),
    UdpPort(u16),
    Syn,
    In(Set),
    Update(Set),
    Drop,
    Return,
    Reset,
    Redirect(u16),
}

impl Redirect {
    pub(super) fn table(&self) -> Table {
        let (user, is_open) = (Term::User(self.uid), self.kind == Kind::FailOpen);
        let marked = |priority, rest: &[Term]| [&[user.clone(), Term::Priority(priority)], rest].concat();
        let mut sets = Vec::from(DOWN);
        let mut rules = Vec::from(DOWN.map(|set| marked(Priority::Refusal, &[Term::Update(set), Term::Drop])));
        if self.kind == Kind::ByHand {
            rules.push(vec![user.clone(), Term::Return]);
        } else {
            sets.extend([ALIVE].into_iter().chain(HTTP));
            rules.push(marked(Priority::Own, &[Term::Return]));
            rules.push(marked(Priority::Note, &[Term::UdpPort(self.to_port), Term::Update(ALIVE), Term::Drop]));
            rules.extend(HTTP.map(|set| marked(Priority::Note, &[Term::Update(set), Term::Drop])));
            rules.extend(HTTP.map(|set| vec![user.clone(), Term::In(set), Term::Return]));
        }
        rules.extend(DOWN.map(|set| vec![Term::In(set), Term::Syn, Term::Reset]));
        rules.extend(self.ports.iter().map(|ports| {
            // Only a SYN: where connection tracking starts with this table, the next packet of an open
            // connection also looks new, and redirecting that would reset the connection.
            let redirect = [Term::TcpPorts(ports.clone()), Term::Syn, Term::Redirect(self.to_port)];
            is_open.then_some(Term::In(ALIVE)).into_iter().chain(redirect).collect()
        }));
        Table { is_owned: is_open, sets, rules }
    }

    /// A file for `nft -f`, which has the same effect as [`Self::install`].
    pub fn script(&self) -> String {
        let Table { sets, rules, .. } = self.table();
        // Declaring the table first makes the deletion succeed when there is none.
        let mut script = format!("table inet {TABLE}\ndelete table inet {TABLE}\ntable inet {TABLE} {{\n");
        for Set { name, key, timeout } in sets {
            let (kind, seconds) = (key.words().0, timeout.as_secs());
            script += &format!("  set {name} {{ type {kind}; flags dynamic, timeout; timeout {seconds}s; }}\n");
        }
        script += &format!("  chain {CHAIN} {{\n    type nat hook output priority {CHAIN_PRIORITY}; policy accept;\n");
        for rule in rules {
            script += &format!("    {}\n", Vec::from_iter(rule.iter().map(Term::to_string)).join(" "));
        }
        script + "  }\n}\n"
    }
}

impl Set {
    const fn of_destinations([ipv4, ipv6]: [&'static str; 2], timeout: Duration) -> [Self; 2] {
        [Self { name: ipv4, key: Key::Ipv4AndPort, timeout }, Self { name: ipv6, key: Key::Ipv6AndPort, timeout }]
    }
}

impl Key {
    /// Its type, and where a packet has it.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Family => ("nf_proto", "meta nfproto"),
            Self::Ipv4AndPort => ("ipv4_addr . inet_service", "ip daddr . th dport"),
            Self::Ipv6AndPort => ("ipv6_addr . inet_service", "ip6 daddr . th dport"),
        }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(uid) => write!(out, "meta skuid {uid}"),
            Self::Priority(priority) => write!(out, "meta priority 0:{}", *priority as u32),
            Self::TcpPorts(ports) if ports.start() == ports.end() => write!(out, "tcp dport {}", ports.start()),
            Self::TcpPorts(ports) => write!(out, "tcp dport {}-{}", ports.start(), ports.end()),
            Self::UdpPort(port) => write!(out, "udp dport {port}"),
            Self::Syn => write!(out, "tcp flags & (syn | ack) == syn"),
            Self::In(set) => write!(out, "{} @{}", set.key.words().1, set.name),
            Self::Update(set) => write!(out, "update @{} {{ {} }}", set.name, set.key.words().1),
            Self::Drop => write!(out, "drop"),
            Self::Return => write!(out, "return"),
            Self::Reset => write!(out, "reject with tcp reset"),
            Self::Redirect(port) => write!(out, "redirect to :{port}"),
        }
    }
}
