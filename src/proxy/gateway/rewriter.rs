//! Replaces broker addresses in replies. Nothing else in the program changes a byte.
//!
//! Clients overwrite the address that they hold for a node with any that they are sent, so one leak
//! takes a client off the proxy without an error. Only the part of a reply that holds addresses is
//! held back. A reply that cannot be rewritten passes as it is, and is counted as a leak.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::BufMut;

use super::address_book::AddressBook;
use crate::conversation::exchange::{Exchange, Head, ReplyPiece, RequestPiece};
use crate::coverage::Coverage;
use crate::model::{BlindSpot, Name, Reason};
use crate::wire::addresses::{Carrier, Found, Place};
use crate::wire::{Decoder, Side, Walker, api_versions, array_at, find_coordinator, tail};

/// Of one reply. A list of 10,000 brokers takes a tenth of this.
const MAX_HELD_BYTES: usize = 8 << 20;
/// The size and the correlation id, which come before what the decoders count.
const PREFIX_LEN: usize = 8;

pub struct Rewriter {
    book: Arc<AddressBook>,
    host: Name,
    coverage: Coverage,
    exchange: Exchange<Job>,
    next_job: Option<Job>,
    /// Requests in flight whose reply must be held from its first byte.
    front_jobs: usize,
    stage: Stage,
    held: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Job {
    Addresses(&'static Carrier),
    CapVersions,
}

enum Stage {
    Passing,
    /// Holding the front of a reply, until the decoder has seen its last address.
    Front(&'static Carrier, i16, Box<dyn Decoder<Found>>),
    Versions(Box<Walker<api_versions::Reply>>),
    /// Passing a reply, until the decoder reaches its tail.
    BeforeTail(&'static Carrier, Box<dyn Decoder<Found>>),
    Tail(&'static Carrier),
}

impl Job {
    fn holds_front(self) -> bool {
        !matches!(self, Self::Addresses(carrier) if carrier.place != Place::Front)
    }
}

impl Rewriter {
    pub fn new(book: Arc<AddressBook>, host: Name, coverage: Coverage) -> Self {
        let exchange = Exchange::default();
        Self { book, host, coverage, exchange, next_job: None, front_jobs: 0, stage: Stage::Passing, held: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.exchange.bytes()
    }

    /// From now on replies pass as they are, which is counted as a leak.
    pub fn give_up(&mut self, spot: BlindSpot) {
        let spot = self.exchange.give_up(spot);
        self.note_blind(&spot);
    }

    pub fn client_sent(&mut self, mut bytes: &[u8]) {
        while let Some(piece) = self.exchange.next_request(&mut bytes) {
            match piece {
                RequestPiece::Begin(head) => self.next_job = self.job_for(head),
                RequestPiece::End => {
                    if let Some(job) = self.next_job.take() {
                        self.front_jobs += usize::from(job.holds_front());
                        self.exchange.annotate(job);
                    }
                }
                RequestPiece::Blind(spot) => self.note_blind(&spot),
                RequestPiece::Body(_) => {}
            }
        }
    }

    pub fn broker_sent<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut out = Output { source: bytes, unchanged: 0, changed: None };
        let mut rest = bytes;
        while let Some(piece) = self.exchange.next_reply(&mut rest) {
            match piece {
                ReplyPiece::Prefix(bytes) if self.front_jobs > 0 || !self.held.is_empty() => self.held.extend(bytes),
                ReplyPiece::Prefix(bytes) => out.push(bytes),
                ReplyPiece::Begin(head, job) => self.begin(head, job, &mut out),
                ReplyPiece::Body(bytes) => self.body(bytes, &mut out),
                ReplyPiece::End => self.end(&mut out),
                ReplyPiece::Unread(bytes) => {
                    self.release(&mut out);
                    out.push(bytes);
                }
                ReplyPiece::Unanswered(job) => self.front_jobs -= usize::from(job.holds_front()),
                ReplyPiece::Blind(spot) => {
                    self.release(&mut out);
                    self.note_blind(&spot);
                }
            }
        }
        out.finish()
    }

    /// How many of the broker's next bytes it will pass at once, whatever they are.
    pub fn ignores(&self) -> usize {
        match &self.stage {
            Stage::Passing => self.exchange.ignores(),
            Stage::BeforeTail(_, decoder) => self.exchange.ignores().min(decoder.ignores()),
            Stage::Front(..) | Stage::Versions(_) | Stage::Tail(_) => 0,
        }
    }

    /// The bytes as they came, which have not been passed on yet.
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    pub fn take_held(&mut self) -> Vec<u8> {
        self.stage = Stage::Passing;
        std::mem::take(&mut self.held)
    }

    fn job_for(&self, Head { key, version, .. }: Head) -> Option<Job> {
        if key == api_versions::API.key {
            return Some(Job::CapVersions);
        }
        let carrier = Carrier::find(key).filter(|carrier| version >= carrier.since)?;
        if !carrier.api.versions.contains(&version) {
            self.leak(format!("{} version {version} is not known", carrier.api.name));
            return None;
        }
        Some(Job::Addresses(carrier))
    }

    fn begin(&mut self, Head { version, body_size, .. }: Head, job: Option<Job>, out: &mut Output) {
        let holds_front = job.is_some_and(Job::holds_front);
        self.front_jobs -= usize::from(holds_front);
        // A reply that began before its request had ended is no real one, and its size has gone out.
        if !holds_front || self.held.len() != PREFIX_LEN {
            self.release(out);
        }
        self.stage = match job {
            None => Stage::Passing,
            Some(Job::Addresses(carrier)) if !holds_front => {
                Stage::BeforeTail(carrier, carrier.decoder(version, body_size))
            }
            Some(_) if self.held.is_empty() => Stage::Passing,
            Some(Job::Addresses(carrier)) => Stage::Front(carrier, version, carrier.decoder(version, body_size)),
            Some(Job::CapVersions) => {
                Stage::Versions(Box::new(Walker::new(&api_versions::API, Side::Reply, version, body_size)))
            }
        };
    }

    fn body(&mut self, bytes: &[u8], out: &mut Output) {
        let mut rest = bytes;
        let is_done = match &mut self.stage {
            Stage::Passing => return out.push(bytes),
            Stage::Tail(_) => {
                rest = &[];
                false
            }
            Stage::Front(_, _, decoder) | Stage::BeforeTail(_, decoder) => decoder.feed(&mut rest),
            Stage::Versions(walker) => walker.feed(&mut rest),
        };
        let walked = &bytes[..bytes.len() - rest.len()];
        match self.stage {
            Stage::BeforeTail(..) => out.push(walked),
            _ => self.held.extend(walked),
        }
        if is_done {
            self.advance(out);
            self.body(rest, out);
        } else if self.held.len() > MAX_HELD_BYTES {
            self.leak(format!("a reply lists more than {MAX_HELD_BYTES} bytes of brokers"));
            self.release(out);
        }
    }

    fn end(&mut self, out: &mut Output) {
        while !matches!(self.stage, Stage::Passing) {
            self.advance(out);
        }
    }

    /// Finishes the current stage.
    fn advance(&mut self, out: &mut Output) {
        let outcome = match std::mem::replace(&mut self.stage, Stage::Passing) {
            Stage::Passing => Ok(()),
            Stage::Versions(walker) => {
                self.cap_versions(*walker);
                Ok(())
            }
            Stage::Front(carrier, version, decoder) => decoder
                .finish()
                .map(|(found, _)| self.replace_addresses(found, carrier, version))
                .map_err(|fault| (carrier, fault)),
            Stage::BeforeTail(carrier, decoder) => match decoder.finish() {
                Ok(_) => return self.stage = Stage::Tail(carrier),
                Err(fault) => Err((carrier, fault)),
            },
            Stage::Tail(carrier) => {
                tail::drop_addresses(carrier.place, &mut self.held).map_err(|fault| (carrier, fault))
            }
        };
        if let Err((carrier, fault)) = outcome {
            self.leak(format!("cannot read a {} reply: {fault}", carrier.api.name));
        }
        self.release(out);
    }

    fn replace_addresses(&mut self, Found(addresses): Found, carrier: &Carrier, version: i16) {
        let is_flexible = version >= carrier.api.flexible_since;
        // The other two list every broker, unless they report an error.
        if carrier.api.key != find_coordinator::API.key && !addresses.is_empty() {
            self.book.note_cluster(&addresses.iter().map(|address| address.node).collect());
        }
        let mut rewritten = Vec::new();
        let mut copied = 0;
        for address in addresses {
            let Some(real) = address.host_port() else { continue };
            let Some(own_port) = self.book.port_for(address.node, real) else {
                self.leak("the cluster has more brokers than --broker-ports has ports".to_owned());
                continue;
            };
            rewritten.put_slice(&self.held[copied..PREFIX_LEN + address.span.start]);
            if is_flexible {
                tail::push_varint(&mut rewritten, self.host.len() + 1);
            } else {
                rewritten.put_u16(self.host.len() as u16);
            }
            rewritten.put_slice(self.host.as_bytes());
            rewritten.put_i32(own_port.into());
            copied = PREFIX_LEN + address.span.end;
        }
        rewritten.put_slice(&self.held[copied..]);
        let size = u32::from_be_bytes(array_at(&self.held, 0)) as usize + rewritten.len() - self.held.len();
        rewritten[..4].copy_from_slice(&(size as u32).to_be_bytes());
        self.held = rewritten;
    }

    /// Keeps clients from choosing a version in which their offsets or the addresses could not be found.
    fn cap_versions(&mut self, walker: Walker<api_versions::Reply>) {
        // A reply with an error may have another layout than was asked for, and the client asks again.
        let is_ok = array_at(&self.held, PREFIX_LEN) == [0, 0];
        let Some((reply, _)) = walker.finish().ok().filter(|_| is_ok) else { return };
        for offer in reply.offers {
            let newest = api_versions::newest_readable(offer.key);
            if let Some(newest) = newest.filter(|newest| (offer.min_version..offer.max_version).contains(newest)) {
                self.held[PREFIX_LEN + offer.max_version_at..][..2].copy_from_slice(&newest.to_be_bytes());
            }
        }
    }

    fn release(&mut self, out: &mut Output) {
        out.push(&self.take_held());
    }

    /// What is not Kafka at all holds no address. What is hidden from us may.
    fn note_blind(&self, spot: &BlindSpot) {
        if matches!(spot.reason, Reason::Tls | Reason::Sasl | Reason::Limit) {
            self.leak(format!("a connection cannot be read ({})", spot.reason.label()));
        }
    }

    fn leak(&self, cause: String) {
        let detail = format!("{cause}, so clients may learn the brokers' own addresses and go around offsetwatch");
        self.coverage.report(BlindSpot::new(Reason::AddressLeak, detail));
    }
}

/// Collects what to pass on, and copies nothing for as long as that is just the bytes as they came.
struct Output<'a> {
    source: &'a [u8],
    unchanged: usize,
    changed: Option<Vec<u8>>,
}

impl<'a> Output<'a> {
    fn push(&mut self, bytes: &[u8]) {
        let next = &self.source[self.unchanged..];
        match &mut self.changed {
            Some(changed) => changed.extend(bytes),
            None if std::ptr::eq(bytes.as_ptr(), next.as_ptr()) && bytes.len() <= next.len()
                || next.starts_with(bytes) =>
            {
                self.unchanged += bytes.len();
            }
            None => self.changed = Some([&self.source[..self.unchanged], bytes].concat()),
        }
    }

    fn finish(self) -> Cow<'a, [u8]> {
        self.changed.map_or(Cow::Borrowed(&self.source[..self.unchanged]), Cow::Owned)
    }
}
