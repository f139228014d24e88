//! Hands a table to the kernel. `nft` cannot do that for us, as an owned table ends with the socket that made it.
//!
//! The numbers are those of `linux/netfilter/nf_tables.h`. An expression lists its attributes in the order of that
//! header's enums, which count from 1.

use std::io::{self, Read};
use std::ops::RangeInclusive;

use rustix::io::Errno;
use socket2::{Domain, Protocol, Socket, Type};

use super::privileges;
use super::rules::{CHAIN, CHAIN_PRIORITY, Key, Set, TABLE, Table, Term};

const AF_NETLINK: i32 = 16;
const NETLINK_NETFILTER: i32 = 12;
const NFNL_SUBSYS_NFTABLES: u16 = 10;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_CREATE_APPEND: u16 = 0xc00;
const NLA_F_NESTED: u16 = 0x8000;
const HEADER_BYTES: usize = 16;

const NFPROTO_INET: u8 = 1;
const NFPROTO_IPV4: u8 = 2;
const NFPROTO_IPV6: u8 = 10;
const NF_INET_LOCAL_OUT: u32 = 3;
const NFT_TABLE_F_OWNER: u32 = 2;
const NFT_SET_TIMEOUT_EVAL: u32 = 0x30;
const NFT_DYNSET_OP_UPDATE: u32 = 1;
const NFT_REJECT_TCP_RST: u32 = 1;
const NF_DROP: i32 = 0;
const NFT_RETURN: i32 = -5;
/// The first of the registers of four bytes. Longer values run on into the next.
const REGISTER: u32 = 8;
const TCP: u8 = 6;
const UDP: u8 = 17;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

#[derive(Clone, Copy)]
enum Request {
    NewTable = 0,
    DeleteTable = 2,
    NewChain = 3,
    NewRule = 6,
    NewSet = 9,
}

#[derive(Clone, Copy)]
enum Meta {
    Priority = 2,
    User = 10,
    Family = 15,
    Transport = 16,
}

#[derive(Clone, Copy)]
enum Header {
    Network = 1,
    Transport = 2,
}

#[derive(Clone, Copy)]
enum Is {
    Equal = 0,
    AtMost = 3,
    AtLeast = 5,
}

pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> Result<Self, String> {
        privileges::raise_net_admin()?;
        let socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_NETFILTER)));
        socket.and_then(|socket| socket.set_nonblocking(true).map(|()| Self(socket))).map_err(explain)
    }

    /// All of it happens, or none.
    pub fn replace(&self, table: Option<&Table>) -> Result<(), String> {
        let is_owned = table.is_some_and(|table| table.is_owned);
        let outcome = self.commit(table, is_owned).or_else(|error| match Errno::from_io_error(&error) {
            // Before Linux 5.12 a table has no owner. It then stays, and stops redirecting when the heartbeat expires.
            Some(Errno::INVAL | Errno::OPNOTSUPP) if is_owned => self.commit(table, false).inspect(|()| {
                tracing::warn!(
                    "this kernel is older than 5.12: once offsetwatch ends, clients are refused for up to 3s"
                )
            }),
            _ => Err(error),
        });
        outcome.map_err(explain)
    }

    /// The kernel does the work inside `send`, and answers only the requests that fail.
    fn commit(&self, table: Option<&Table>, is_owned: bool) -> io::Result<()> {
        self.0.send(&batch(table, is_owned))?;
        let (mut outcome, mut answer) = (Ok(()), [0; HEADER_BYTES + 4]);
        loop {
            match (&self.0).read(&mut answer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return outcome,
                Err(error) => return outcome.and(Err(error)),
                Ok(_) => {
                    let [.., a, b, c, d] = answer;
                    outcome = outcome.and(Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d]))));
                }
            }
        }
    }
}

fn explain(error: io::Error) -> String {
    let cause = match Errno::from_io_error(&error) {
        Some(Errno::PERM) => {
            "a running offsetwatch owns the table, or CAP_NET_ADMIN does not extend to this network namespace"
        }
        _ => "it takes nftables with NAT in the inet family, as in Linux 5.2 and later",
    };
    format!("the kernel refuses to change the firewall rules ({error}): {cause}")
}

fn batch(table: Option<&Table>, is_owned: bool) -> Vec<u8> {
    let name = || Attributes::default().text(1, TABLE);
    // Declaring the table first makes the deletion succeed when there is none.
    let mut requests = vec![(Request::NewTable, name()), (Request::DeleteTable, name())];
    if let Some(Table { sets, rules, .. }) = table {
        requests.push((Request::NewTable, name().number(2, if is_owned { NFT_TABLE_F_OWNER } else { 0 })));
        let hook = Attributes::default().number(1, NF_INET_LOCAL_OUT).bytes(2, &CHAIN_PRIORITY.to_be_bytes());
        requests.push((Request::NewChain, name().text(3, CHAIN).nested(4, hook).text(7, "nat")));
        for (id, Set { name: set, key, timeout }) in (1..).zip(sets) {
            // The kernel only keeps the type, for `nft list`, which packs those of a pair into six bits each.
            let (kind, length) = match key {
                Key::Family => (2, 1),
                Key::Ipv4AndPort => (7 << 6 | 13, 8),
                Key::Ipv6AndPort => (8 << 6 | 13, 20),
            };
            let set = name().text(2, set).number(3, NFT_SET_TIMEOUT_EVAL).number(4, kind).number(5, length);
            requests.push((Request::NewSet, set.number(10, id).bytes(11, &(timeout.as_millis() as u64).to_be_bytes())));
        }
        for rule in rules {
            let expressions = rule.iter().fold(Expressions::default(), Expressions::term);
            requests.push((Request::NewRule, name().text(2, CHAIN).nested(4, expressions.0)));
        }
    }
    let edge = |kind| message(kind, NLM_F_REQUEST, 0, &[]);
    let messages = requests.into_iter().map(|(request, attributes)| {
        let flags = if matches!(request, Request::DeleteTable) { 0 } else { NLM_F_CREATE_APPEND };
        message(NFNL_SUBSYS_NFTABLES << 8 | request as u16, NLM_F_REQUEST | flags, NFPROTO_INET, &attributes.0)
    });
    [edge(NFNL_MSG_BATCH_BEGIN), messages.flatten().collect(), edge(NFNL_MSG_BATCH_END)].concat()
}

fn message(kind: u16, flags: u16, family: u8, attributes: &[u8]) -> Vec<u8> {
    let body = [&[family, 0], &NFNL_SUBSYS_NFTABLES.to_be_bytes(), attributes].concat();
    let (length, sequence_and_sender) = ((HEADER_BYTES + body.len()) as u32, [0; 8]);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &sequence_and_sender, &body].concat()
}

/// A rule's program: each expression loads a register, tests one, or acts.
#[derive(Default)]
struct Expressions(Attributes);

impl Expressions {
    fn term(self, term: &Term) -> Self {
        let attributes = Attributes::default();
        match term {
            Term::User(uid) => self.meta(Meta::User).compare(Is::Equal, &uid.to_ne_bytes()),
            Term::Priority(it) => self.meta(Meta::Priority).compare(Is::Equal, &(*it as u32).to_ne_bytes()),
            Term::TcpPorts(ports) => self.ports(TCP, ports),
            Term::UdpPort(port) => self.ports(UDP, &(*port..=*port)),
            Term::Syn => {
                let flags = self.transport(TCP).payload(REGISTER, Header::Transport, 13, 1);
                let mask = Attributes::numbers(&[REGISTER, REGISTER, 1]).value(4, &[SYN | ACK]).value(5, &[0]);
                flags.push("bitwise", mask).compare(Is::Equal, &[SYN])
            }
            Term::In(set) => self.key(set.key).push("lookup", attributes.text(1, set.name).number(2, REGISTER)),
            Term::Update(set) => {
                let update = attributes.text(1, set.name).number(3, NFT_DYNSET_OP_UPDATE).number(4, REGISTER);
                self.key(set.key).push("dynset", update)
            }
            Term::Drop => self.verdict(NF_DROP),
            Term::Return => self.verdict(NFT_RETURN),
            Term::Reset => self.push("reject", Attributes::numbers(&[NFT_REJECT_TCP_RST])),
            Term::Redirect(port) => self
                .push("immediate", Attributes::numbers(&[REGISTER]).value(2, &port.to_be_bytes()))
                .push("redir", Attributes::numbers(&[REGISTER])),
        }
    }

    fn key(self, key: Key) -> Self {
        let (family, offset, length) = match key {
            Key::Family => return self.meta(Meta::Family),
            Key::Ipv4AndPort => (NFPROTO_IPV4, 16, 4),
            Key::Ipv6AndPort => (NFPROTO_IPV6, 24, 16),
        };
        let of_family = self.meta(Meta::Family).compare(Is::Equal, &[family]);
        of_family.payload(REGISTER, Header::Network, offset, length).destination_port(REGISTER + length / 4)
    }

    fn ports(self, protocol: u8, ports: &RangeInclusive<u16>) -> Self {
        let (port, [first, last]) = (
            self.transport(protocol).destination_port(REGISTER),
            [ports.start(), ports.end()].map(|it| it.to_be_bytes()),
        );
        if first == last {
            port.compare(Is::Equal, &first)
        } else {
            port.compare(Is::AtLeast, &first).compare(Is::AtMost, &last)
        }
    }

    fn transport(self, protocol: u8) -> Self {
        self.meta(Meta::Transport).compare(Is::Equal, &[protocol])
    }

    fn destination_port(self, register: u32) -> Self {
        self.payload(register, Header::Transport, 2, 2)
    }

    fn meta(self, what: Meta) -> Self {
        self.push("meta", Attributes::numbers(&[REGISTER, what as u32]))
    }

    fn payload(self, register: u32, header: Header, offset: u32, length: u32) -> Self {
        self.push("payload", Attributes::numbers(&[register, header as u32, offset, length]))
    }

    fn compare(self, is: Is, value: &[u8]) -> Self {
        self.push("cmp", Attributes::numbers(&[REGISTER, is as u32]).value(3, value))
    }

    fn verdict(self, code: i32) -> Self {
        let verdict = Attributes::default().nested(2, Attributes::default().bytes(1, &code.to_be_bytes()));
        self.push("immediate", Attributes::numbers(&[0]).nested(2, verdict))
    }

    fn push(self, name: &str, attributes: Attributes) -> Self {
        Self(self.0.nested(1, Attributes::default().text(1, name).nested(2, attributes)))
    }
}

#[derive(Default)]
struct Attributes(Vec<u8>);

impl Attributes {
    /// As the attributes 1, 2 and so on.
    fn numbers(numbers: &[u32]) -> Self {
        (1..).zip(numbers).fold(Self::default(), |all, (kind, number)| all.number(kind, *number))
    }

    fn number(self, kind: u16, number: u32) -> Self {
        self.bytes(kind, &number.to_be_bytes())
    }

    fn text(self, kind: u16, text: &str) -> Self {
        self.bytes(kind, &[text.as_bytes(), &[0]].concat())
    }

    /// A constant, to load or to compare with.
    fn value(self, kind: u16, value: &[u8]) -> Self {
        self.nested(kind, Self::default().bytes(1, value))
    }

    fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }

    fn bytes(mut self, kind: u16, bytes: &[u8]) -> Self {
        self.0.extend([&(4 + bytes.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), bytes].concat());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}
