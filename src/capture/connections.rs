//! Finds the connection that a segment belongs to, and keeps the table of them within its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::backlog::Backlog;
use super::packet::Segment;
use super::reader::{Note, Reader};
use super::tcp::{Piece, SIDES, Sink, Stream};
use super::{AWAIT_PACKET_FOR, before};
use crate::model::{BlindSpot, Reason, Time};
use crate::wire::Side;

const MAX_CONNECTIONS: usize = 100_000;
/// Those with the same client port are searched one by one.
const MAX_ON_ONE_PORT: usize = 256;
/// Addresses under which one connection shows, before and after NAT.
const MAX_ROUTES: usize = 4;
/// Segments that wait for others: of one connection, which is more than Linux's largest window, and of all.
const MAX_HELD_BYTES: usize = 8 << 20;
const MAX_HELD_BYTES_OF_ALL: usize = 64 << 20;
/// Numbers further off than this are those of a new connection between the same ports, whose handshake was lost.
const SAME_CONNECTION_WITHIN: u32 = 64 << 20;
/// Under other addresses, the numbers are the only evidence, and must be closer.
const TRANSLATED_WITHIN: u32 = 1 << 20;
/// A closed connection stays for so long, to take the repeats of its segments.
const LINGER_FOR: Duration = Duration::from_secs(10);
/// Brokers close an idle connection after ten minutes.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// A consumer's connections are never this silent while it uses them.
const SILENT_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Totals {
    pub packets: u64,
    pub connections: u64,
    pub open: usize,
    /// From clients, and from brokers.
    pub bytes: [u64; 2],
    /// The payload that was left out, by the lower of its two ports.
    pub other_ports: BTreeMap<u16, u64>,
    pub unknown_link: Option<i32>,
}

#[derive(Default)]
pub struct Connections {
    ports: Vec<RangeInclusive<u16>>,
    /// By the client's port, which NAT usually keeps, and then by number.
    all: BTreeMap<Key, Connection>,
    waiting: BTreeSet<Key>,
    held_bytes: usize,
    has_lost_packets: bool,
    reviewed_at: Time,
    swept_at: Time,
    pub totals: Totals,
}

type Key = (u16, u64);

struct Connection {
    /// Each is the client's address and the broker's.
    routes: Vec<(SocketAddr, SocketAddr)>,
    stream: Stream,
    reader: Reader,
    seen_at: Time,
    has_broker_spoken: bool,
}

impl Connections {
    pub fn new(ports: Vec<RangeInclusive<u16>>) -> Self {
        Self { ports, ..Self::default() }
    }

    pub fn take(&mut self, at: Time, segment: Option<Segment>, backlog: &mut Backlog) {
        self.totals.packets += 1;
        let Some(segment) = segment else { return };
        let known = SIDES.into_iter().find_map(|side| Some((self.find(at, side, &segment)?, side)));
        let Some((key, side)) = known.or_else(|| self.open(at, &segment, backlog)) else { return };
        self.all.entry(key).and_modify(|it| it.note_route(at, side, route(side, &segment)));
        self.advance(key, backlog, |stream, sink| {
            stream.take(at, side, &segment, sink);
            while stream.held_bytes > MAX_HELD_BYTES {
                stream.stop_waiting(sink);
            }
        });
        if self.held_bytes > MAX_HELD_BYTES_OF_ALL {
            self.stop_waiting(at + Duration::MAX, backlog);
        }
    }

    /// Does what only time can decide.
    pub fn review(&mut self, now: Time, backlog: &mut Backlog) {
        if now.since(self.reviewed_at) < REVIEW_EVERY {
            return;
        }
        self.reviewed_at = now;
        self.stop_waiting(before(now, AWAIT_PACKET_FOR), backlog);
        if now.since(self.swept_at) >= LINGER_FOR {
            self.swept_at = now;
            let old = self.all.iter().filter(|(_, it)| it.is_over(now) || now.since(it.seen_at) > FORGET_AFTER);
            Vec::from_iter(old.map(|(key, _)| *key)).into_iter().for_each(|key| self.remove(key, backlog));
        }
    }

    /// For the segments that have waited since `until` or longer.
    pub fn stop_waiting(&mut self, until: Time, backlog: &mut Backlog) {
        self.waiting.clone().into_iter().for_each(|key| self.flush(key, until, backlog));
    }

    pub fn doubt_all(&mut self, backlog: &mut Backlog) {
        self.all.values().for_each(|it| it.reader.note_if_open(it.seen_at, Note::Gap, backlog));
    }

    /// Nothing will show now whether a connection's last packets were lost. That is likely only if others were.
    pub fn finish(&mut self, now: Time, backlog: &mut Backlog) {
        self.stop_waiting(now + Duration::MAX, backlog);
        for Connection { reader, seen_at, .. } in self.all.values().filter(|_| self.has_lost_packets) {
            let note = if now.since(*seen_at) > SILENT_AFTER { Note::Gap } else { Note::LastSeen };
            reader.note_if_open(*seen_at, note, backlog);
        }
    }

    fn find(&self, at: Time, side: Side, segment: &Segment) -> Option<Key> {
        let route = route(side, segment);
        let fits = |it: &Connection, within: u32| {
            let has_ended = if segment.is_syn { it.reader.is_closed() } else { it.is_over(at) };
            !has_ended && it.stream.fits(side, segment, within)
        };
        // A real TCP stack sends options. A program that makes up packets may give all the same numbers, and sends none.
        let is_translated = |it: &Connection| {
            segment.has_options
                && it.routes.len() < MAX_ROUTES
                && it.stream.can_compare(side, segment)
                && fits(it, TRANSLATED_WITHIN)
        };
        let candidates = || self.on_port(route.0.port());
        let same = candidates().find(|(_, it)| it.routes.contains(&route) && fits(it, SAME_CONNECTION_WITHIN));
        same.or_else(|| candidates().find(|(_, it)| is_translated(it))).map(|(key, _)| *key)
    }

    fn open(&mut self, at: Time, segment: &Segment, backlog: &mut Backlog) -> Option<(Key, Side)> {
        let (from, to, size) = (segment.from.port(), segment.to.port(), segment.payload.len() + segment.missing);
        let side = match [to, from].map(|port| self.ports.iter().any(|ports| ports.contains(&port))) {
            _ if segment.is_reset || (size == 0 && !segment.is_syn) => return None,
            [false, false] => {
                *self.totals.other_ports.entry(from.min(to)).or_default() += size as u64;
                return None;
            }
            // The client's own port only happens to be one of the brokers'.
            [is_to_broker, is_from_broker] if segment.is_syn => match segment.acknowledged {
                None => is_to_broker.then_some(Side::Request)?,
                Some(_) => is_from_broker.then_some(Side::Reply)?,
            },
            [true, is_from_broker] if !is_from_broker || to < from => Side::Request,
            _ => Side::Reply,
        };
        let route = route(side, segment);
        let replaced = self.on_port(route.0.port()).filter(|(_, it)| it.routes.contains(&route));
        Vec::from_iter(replaced.map(|(key, _)| *key)).into_iter().for_each(|key| self.remove(key, backlog));
        if self.all.len() >= MAX_CONNECTIONS {
            self.evict(Vec::from_iter(self.all.keys().copied()), backlog);
        } else if self.on_port(route.0.port()).count() >= MAX_ON_ONE_PORT {
            self.evict(Vec::from_iter(self.on_port(route.0.port()).map(|(key, _)| *key)), backlog);
        }
        (self.totals.connections, self.totals.open) = (self.totals.connections + 1, self.totals.open + 1);
        let (key, stream) = ((route.0.port(), self.totals.connections), Stream::default());
        let reader = Reader::new(key.1, route.0.ip(), route.1);
        self.all.insert(key, Connection { routes: vec![route], stream, reader, seen_at: at, has_broker_spoken: false });
        Some((key, side))
    }

    /// Removes a quarter of `keys`: first those that are closed or were never answered, and then the quietest.
    fn evict(&mut self, mut keys: Vec<Key>, backlog: &mut Backlog) {
        keys.sort_by_cached_key(|key| {
            self.all.get(key).map(|it| (it.has_broker_spoken && !it.reader.is_closed(), it.seen_at))
        });
        for key in &keys[..keys.len() / 4] {
            let spot = BlindSpot::new(Reason::Limit, "a capture has more connections at once than are followed");
            self.all.get(key).inspect(|it| it.reader.note_if_open(it.seen_at, Note::Blind(spot), backlog));
            self.remove(*key, backlog);
        }
    }

    fn remove(&mut self, key: Key, backlog: &mut Backlog) {
        self.flush(key, Time::default() + Duration::MAX, backlog);
        if let Some(connection) = self.all.remove(&key).filter(|it| !it.reader.is_closed()) {
            self.totals.open -= 1;
            connection.reader.abandon(connection.seen_at, backlog);
        }
    }

    fn flush(&mut self, key: Key, until: Time, backlog: &mut Backlog) {
        self.advance(key, backlog, |stream, sink| {
            while stream.waiting_since().is_some_and(|since| since <= until) {
                stream.stop_waiting(sink);
            }
        });
    }

    /// Lets a stream go on, with its reader listening, and keeps the counts.
    fn advance(&mut self, key: Key, backlog: &mut Backlog, step: impl FnOnce(&mut Stream, Sink)) {
        let Some(Connection { stream, reader, .. }) = self.all.get_mut(&key) else { return };
        let (held_bytes, was_closed) = (stream.held_bytes, reader.is_closed());
        step(stream, &mut |at, side, piece| {
            match piece {
                Piece::Data(bytes) => self.totals.bytes[side as usize] += bytes.len() as u64,
                Piece::Lost { is_cut: false, .. } => self.has_lost_packets = true,
                _ => {}
            }
            reader.take(at, side, piece, backlog);
        });
        self.totals.open -= usize::from(reader.is_closed() && !was_closed);
        self.held_bytes = self.held_bytes + stream.held_bytes - held_bytes;
        match (held_bytes, stream.held_bytes) {
            (0, 1..) => _ = self.waiting.insert(key),
            (1.., 0) => _ = self.waiting.remove(&key),
            _ => {}
        }
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = (&Key, &Connection)> {
        self.all.range((port, 0)..=(port, u64::MAX))
    }
}

impl Connection {
    fn is_over(&self, now: Time) -> bool {
        self.reader.is_closed() && now.since(self.seen_at) > LINGER_FOR
    }

    fn note_route(&mut self, at: Time, side: Side, route: (SocketAddr, SocketAddr)) {
        self.seen_at = self.seen_at.max(at);
        if !self.routes.contains(&route) {
            self.routes.push(route);
        }
        // After a redirect, only the answers show the address that the client dialled.
        if side == Side::Reply && !std::mem::replace(&mut self.has_broker_spoken, true) {
            self.reader.rename_broker(route.1);
        }
    }
}

fn route(side: Side, segment: &Segment) -> (SocketAddr, SocketAddr) {
    if side == Side::Request { (segment.from, segment.to) } else { (segment.to, segment.from) }
}
