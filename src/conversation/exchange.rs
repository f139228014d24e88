//! Pairs the replies on one connection with their requests.
//!
//! A reply names neither its API nor its version, so each request is remembered until it is answered.
//! Brokers answer in order. Correlation ids need not rise, and are only compared for equality.

use std::collections::VecDeque;

use super::sasl::SaslPhase;
use crate::model::{BlindSpot, Reason};
use crate::wire::frame::{self, Framer, NotAFrame, Piece};
use crate::wire::{Side, Walker, array_at, produce, sasl};

/// Producers may pipeline as many small requests as the socket buffers hold.
const MAX_IN_FLIGHT: usize = 65_536;
/// Produce requests with acks=0 that are remembered, for the few servers that answer them anyway.
const MAX_OPTIONAL: usize = 64;
const REQUEST_HEAD_LEN: usize = 8;
const REPLY_HEAD_LEN: usize = 4;

/// Which request a frame is, or answers.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub key: i16,
    pub version: i16,
    /// The bytes after the correlation id.
    pub body_size: usize,
}

pub enum RequestPiece<'a> {
    Begin(Head),
    Body(&'a [u8]),
    /// The caller may now [`Exchange::annotate`] the request.
    End,
    Blind(BlindSpot),
}

/// Every byte of the replies comes back in exactly one `Prefix`, `Body` or `Unread`, in order.
pub enum ReplyPiece<'a, N> {
    /// Part of a frame's size or correlation id.
    Prefix(&'a [u8]),
    Begin(Head, Option<N>),
    Body(&'a [u8]),
    End,
    /// Bytes that belong to no known request.
    Unread(&'a [u8]),
    /// The broker has moved on to a later request.
    Unanswered(N),
    Blind(BlindSpot),
}

/// `N` is what the caller notes about a request, to get it back with the reply.
pub struct Exchange<N> {
    requests: Framer,
    replies: Framer,
    in_flight: VecDeque<Pending<N>>,
    optional_count: usize,
    sending: Option<Sending>,
    receiving: Receiving,
    sasl: SaslPhase,
    /// Framing is lost for good: from here on, bytes just pass.
    opaque: bool,
}

struct Pending<N> {
    correlation_id: i32,
    key: i16,
    version: i16,
    reply_is_optional: bool,
    note: Option<N>,
}

/// The request that is passing.
struct Sending {
    correlation_id: i32,
    head: Head,
    peek: Peek,
    is_peeking: bool,
}

/// The two requests that change how replies pair up.
enum Peek {
    Nothing,
    Produce(Box<Walker<produce::Request>>),
    Handshake(Box<Walker<sasl::Handshake>>),
}

#[derive(Clone, Copy)]
enum Receiving {
    Unpaired,
    /// `skipped` earlier requests are to be reported as unanswered first.
    Pairing {
        skipped: usize,
        body_size: usize,
    },
    Paired {
        is_handshake: bool,
    },
}

impl<N> Default for Exchange<N> {
    fn default() -> Self {
        Self {
            requests: Framer::default(),
            replies: Framer::default(),
            in_flight: VecDeque::new(),
            optional_count: 0,
            sending: None,
            receiving: Receiving::Unpaired,
            sasl: SaslPhase::default(),
            opaque: false,
        }
    }
}

impl<N> Exchange<N> {
    pub fn next_request<'a>(&mut self, input: &mut &'a [u8]) -> Option<RequestPiece<'a>> {
        while !self.opaque {
            if let Some(spot) = self.sasl.cannot_follow(!input.is_empty()) {
                return Some(RequestPiece::Blind(self.give_up(spot)));
            }
            let is_token = self.sasl.client_sends_token();
            match self.requests.next(input, if is_token { 0 } else { REQUEST_HEAD_LEN })? {
                Piece::Lost(cause) => return Some(RequestPiece::Blind(self.give_up(not_kafka(cause, Side::Request)))),
                Piece::Prefix(_) => {}
                Piece::End if is_token => self.sasl.client_sent_token(),
                _ if is_token => {}
                Piece::Begin { head, body_size } => return Some(self.begin_request(head, body_size)),
                Piece::Body(bytes) => {
                    if let Some(Sending { peek, is_peeking, .. }) = &mut self.sending {
                        *is_peeking = match peek {
                            Peek::Produce(walker) => !walker.feed(&mut &*bytes),
                            Peek::Handshake(walker) => !walker.feed(&mut &*bytes),
                            Peek::Nothing => false,
                        };
                    }
                    return Some(RequestPiece::Body(bytes));
                }
                Piece::End => return Some(self.end_request()),
            }
        }
        None
    }

    /// Attaches `note` to the request that has just ended.
    pub fn annotate(&mut self, note: N) {
        if let Some(pending) = self.in_flight.back_mut() {
            pending.note = Some(note);
        }
    }

    pub fn next_reply<'a>(&mut self, input: &mut &'a [u8]) -> Option<ReplyPiece<'a, N>> {
        loop {
            if self.opaque {
                return frame::split_off(input, usize::MAX).map(ReplyPiece::Unread);
            }
            if let Receiving::Pairing { skipped, body_size } = self.receiving {
                let Pending { key, version, reply_is_optional, note, .. } = self.in_flight.pop_front()?;
                self.optional_count -= usize::from(reply_is_optional);
                if self.in_flight.is_empty() {
                    self.in_flight.shrink_to(2 * MAX_OPTIONAL);
                }
                let Some(skipped) = skipped.checked_sub(1) else {
                    self.receiving = Receiving::Paired { is_handshake: (key, version) == (sasl::HANDSHAKE.key, 0) };
                    return Some(ReplyPiece::Begin(Head { key, version, body_size }, note));
                };
                self.receiving = Receiving::Pairing { skipped, body_size };
                match note {
                    Some(note) => return Some(ReplyPiece::Unanswered(note)),
                    None => continue,
                }
            }
            let is_token = self.sasl.broker_sends_token();
            let is_paired = matches!(self.receiving, Receiving::Paired { .. });
            match self.replies.next(input, if is_token { 0 } else { REPLY_HEAD_LEN })? {
                Piece::Lost(cause) => return Some(ReplyPiece::Blind(self.give_up(not_kafka(cause, Side::Reply)))),
                Piece::Prefix(bytes) if is_token => return Some(ReplyPiece::Unread(bytes)),
                Piece::Prefix(bytes) => return Some(ReplyPiece::Prefix(bytes)),
                Piece::Begin { .. } if is_token => {}
                Piece::Begin { head, body_size } => match self.position_of(i32::from_be_bytes(array_at(&head, 0))) {
                    Some(skipped) => self.receiving = Receiving::Pairing { skipped, body_size },
                    None => {
                        let detail = "a reply matches no request; is the other end a Kafka broker?";
                        return Some(ReplyPiece::Blind(BlindSpot::new(Reason::Malformed, detail)));
                    }
                },
                Piece::Body(bytes) if is_paired => {
                    if matches!(self.receiving, Receiving::Paired { is_handshake: true }) {
                        self.sasl.handshake_answered(bytes);
                    }
                    return Some(ReplyPiece::Body(bytes));
                }
                Piece::Body(bytes) => return Some(ReplyPiece::Unread(bytes)),
                Piece::End if is_paired => {
                    self.receiving = Receiving::Unpaired;
                    return Some(ReplyPiece::End);
                }
                Piece::End if is_token => self.sasl.broker_sent_token(),
                Piece::End => {}
            }
        }
    }

    /// How many of the broker's next bytes will be a [`ReplyPiece::Body`], whatever they are.
    pub fn ignores(&self) -> usize {
        match self.receiving {
            Receiving::Paired { is_handshake: false } if !self.opaque => self.replies.body_left(),
            _ => 0,
        }
    }

    /// How many of the client's next bytes will be a [`RequestPiece::Body`] that does not bear on the pairing.
    pub fn ignores_of_client(&self) -> usize {
        match self.sending {
            Some(Sending { is_peeking: false, .. }) if !self.opaque => self.requests.body_left(),
            _ => 0,
        }
    }

    /// Takes the notes of the requests that will get no reply now.
    pub fn abandon(&mut self) -> impl Iterator<Item = N> {
        self.optional_count = 0;
        self.in_flight.drain(..).filter_map(|pending| pending.note)
    }

    /// Without what the notes point to.
    pub fn bytes(&self) -> usize {
        self.in_flight.capacity() * size_of::<Pending<N>>()
    }

    pub fn is_opaque(&self) -> bool {
        self.opaque
    }

    fn begin_request<'a>(&mut self, head: [u8; REQUEST_HEAD_LEN], body_size: usize) -> RequestPiece<'a> {
        if !self.requests.is_past_first_frame() && head[0] == sasl::KERBEROS_TOKEN_START {
            return RequestPiece::Blind(self.give_up(SaslPhase::kerberos_without_handshake()));
        }
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            let detail = format!("a connection has more than {MAX_IN_FLIGHT} requests in flight");
            return RequestPiece::Blind(self.give_up(BlindSpot::new(Reason::Limit, detail)));
        }
        self.sasl.client_sends_request();
        let (key, version) = (i16::from_be_bytes(array_at(&head, 0)), i16::from_be_bytes(array_at(&head, 2)));
        let peek = if key == produce::API.key {
            Peek::Produce(Box::new(Walker::new(&produce::API, Side::Request, version, body_size)))
        } else if key == sasl::HANDSHAKE.key && version == 0 {
            Peek::Handshake(Box::new(Walker::new(&sasl::HANDSHAKE, Side::Request, version, body_size)))
        } else {
            Peek::Nothing
        };
        let correlation_id = i32::from_be_bytes(array_at(&head, 4));
        let head = Head { key, version, body_size };
        self.sending = Some(Sending { correlation_id, head, peek, is_peeking: true });
        RequestPiece::Begin(head)
    }

    fn end_request<'a>(&mut self) -> RequestPiece<'a> {
        if let Some(Sending { correlation_id, head, peek, .. }) = self.sending.take() {
            let mut reply_is_optional = false;
            match peek {
                Peek::Produce(walker) => match walker.finish() {
                    Ok((request, _)) => reply_is_optional = request.acks == 0,
                    // To guess wrong would pair each later reply that has its id with the request before.
                    Err(_) => {
                        let detail = "a Produce request cannot be read, so it is unknown whether a reply follows";
                        return RequestPiece::Blind(self.give_up(BlindSpot::new(Reason::Malformed, detail)));
                    }
                },
                Peek::Handshake(walker) => {
                    self.sasl.handshake_v0(walker.finish().ok().and_then(|(handshake, _)| handshake.rounds()));
                }
                Peek::Nothing => {}
            }
            if reply_is_optional {
                self.make_room_for_optional();
            }
            let Head { key, version, .. } = head;
            self.in_flight.push_back(Pending { correlation_id, key, version, reply_is_optional, note: None });
        }
        RequestPiece::End
    }

    fn make_room_for_optional(&mut self) {
        if self.optional_count < MAX_OPTIONAL {
            self.optional_count += 1;
        } else if let Some(oldest) = self.in_flight.iter().position(|pending| pending.reply_is_optional) {
            self.in_flight.remove(oldest);
        }
    }

    /// A request that must be answered wins over an optional one with the same id.
    fn position_of(&mut self, correlation_id: i32) -> Option<usize> {
        let find = |optional| {
            let is_match = |p: &Pending<N>| p.correlation_id == correlation_id && p.reply_is_optional == optional;
            self.in_flight.iter().position(is_match)
        };
        find(false).or_else(|| find(true))
    }

    pub fn give_up(&mut self, spot: BlindSpot) -> BlindSpot {
        self.opaque = true;
        // Replies may still come, so nothing can be said about these.
        self.in_flight = VecDeque::new();
        spot
    }
}

fn not_kafka(cause: NotAFrame, side: Side) -> BlindSpot {
    let (reason, detail) = match (cause, side) {
        (NotAFrame::Tls, Side::Request) => {
            (Reason::Tls, "a client speaks TLS, which offsetwatch relays but cannot read; TLS must end at the proxy")
        }
        (NotAFrame::Tls, Side::Reply) => {
            (Reason::Tls, "a broker answered plaintext with TLS; its listener expects TLS")
        }
        (NotAFrame::Text, Side::Request) => (
            Reason::NotKafka,
            "a client sent text, probably HTTP, to a Kafka port; metrics and probes are on the admin address",
        ),
        (NotAFrame::Text, Side::Reply) => {
            (Reason::NotKafka, "a broker's address answered with text, probably HTTP; check its host and port")
        }
        (NotAFrame::BadSize, Side::Request) => (Reason::Malformed, "a client sent a frame of an impossible size"),
        (NotAFrame::BadSize, Side::Reply) => (Reason::Malformed, "a broker sent a frame of an impossible size"),
    };
    BlindSpot::new(reason, detail)
}
