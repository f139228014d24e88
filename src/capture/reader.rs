//! Shows one connection's bytes to a conversation, and finds the borders of frames again where bytes are missing.
//!
//! Clients and brokers write a frame at a time, so a border is looked for only where a segment begins. Records may
//! hold anything, even Kafka's protocol. So a request counts only once the reply with its id has been read.

use std::net::{IpAddr, SocketAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{Backlog, Entry};
use super::tcp::Piece;
use crate::conversation::{Conversation, Listener, Observation};
use crate::engine::Source;
use crate::model::{BlindSpot, HostPort, Name, Reason, Time};
use crate::wire::{LAST_KNOWN_KEY, MAX_NAME_BYTES, Side, array_at};

/// Size, key, version, correlation id and the length of the client id; and size and correlation id.
const HEAD_LEN: [usize; 2] = [14, 8];
/// Kafka's default limit is 100 MiB.
const MAX_REQUEST_BYTES: i32 = 128 << 20;
const MAX_VERSION: i16 = 63;
/// After this long without its reply, a supposed request gives way to the next.
const AWAIT_REPLY_FOR: Duration = Duration::from_secs(1);
const MAX_UNCONFIRMED_NOTES: usize = 64;
/// So many changes of speaker without a request are no Kafka.
const MAX_TURNS: u32 = 200;
/// Less than the time for which a blind spot lasts.
const REPEAT_BLIND_SPOT_EVERY: Duration = Duration::from_secs(30);
/// Stands in for lost bytes that would have been stepped over.
static FILLER: [u8; 1 << 16] = [0; 1 << 16];

/// What is known of a connection at some time.
pub enum Note {
    Observed(Option<Name>, Observation),
    Brokers(Vec<HostPort>, bool),
    Blind(BlindSpot),
    /// Anything may have gone unseen, from now until its next observation.
    Gap,
    /// No further packet is in the capture, and some may have been lost.
    LastSeen,
    /// The broker's port was closed.
    Refused,
}

pub struct Reader {
    source: Arc<Source>,
    state: State,
}

enum State {
    New,
    /// Its handshake was seen, and nothing since.
    Opened,
    Searching(Box<Search>),
    Reading(Box<Conversation>),
    /// Why, and when that was last said.
    Unreadable(BlindSpot, Time),
    Closed,
}

#[derive(Default)]
struct Search {
    /// Segments that are too short to be judged alone, and whose they are.
    short: (Option<Side>, Vec<u8>),
    turns: u32,
    attempt: Option<Attempt>,
}

/// A conversation from where a request seemed to begin.
struct Attempt {
    conversation: Conversation,
    began_at: Time,
    correlation_id: [u8; 4],
    /// Once that request's reply has begun, how much of it is still to come.
    reply_left: Option<usize>,
    notes: Vec<(Time, Note)>,
}

struct Notes<'a>(Time, &'a mut Vec<(Time, Note)>);

impl Reader {
    pub fn new(connection: u64, client_ip: IpAddr, broker: SocketAddr) -> Self {
        let broker: Name = HostPort::from(broker).to_string().into();
        Self { source: Arc::new(Source::new(connection, client_ip, broker.clone(), broker)), state: State::New }
    }

    pub fn rename_broker(&mut self, broker: SocketAddr) {
        self.source = Self::new(self.source.connection, self.source.client_ip, broker).source;
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    pub fn take(&mut self, at: Time, side: Side, piece: Piece, backlog: &mut Backlog) {
        let mut notes = Vec::new();
        if catch_unwind(AssertUnwindSafe(|| self.step(side, piece, &mut Notes(at, &mut notes)))).is_err() {
            let spot = BlindSpot::new(Reason::Panic, "a decoder failed, and its connection is not read; this is a bug");
            notes.push((at, Note::Blind(spot.clone())));
            self.state = State::Unreadable(spot, at);
        }
        notes.into_iter().for_each(|(at, note)| backlog.push(at, Entry::Note(self.source.clone(), note)));
    }

    pub fn note_if_open(&self, at: Time, note: Note, backlog: &mut Backlog) {
        (!self.is_closed()).then(|| backlog.push(at, Entry::Note(self.source.clone(), note)));
    }

    /// Its end was not seen.
    pub fn abandon(self, at: Time, backlog: &mut Backlog) {
        self.note_if_open(at, Note::Gap, backlog);
        self.note_if_open(at, Note::Observed(None, Observation::Closed { by_client: false }), backlog);
    }

    fn step(&mut self, side: Side, piece: Piece, notes: &mut Notes) {
        match (&mut self.state, piece) {
            (State::Closed, _) => {}
            (_, Piece::Opened) => self.state = State::Opened,
            (State::Opened, Piece::Reset) if side == Side::Reply => {
                notes.add(Note::Refused);
                self.state = State::Closed;
            }
            (state, end @ (Piece::Closed | Piece::Reset)) => {
                // Replies may still follow the client's FIN.
                let is_over = side == Side::Reply || matches!(end, Piece::Reset);
                (side == Side::Request).then(|| notes.observed(&None, Observation::Closed { by_client: true }));
                if is_over {
                    if let State::Reading(conversation) = state {
                        conversation.broker_closed(notes.0, notes);
                    }
                    notes.observed(&None, Observation::Closed { by_client: false });
                    self.state = State::Closed;
                }
            }
            (State::Unreadable(spot, said_at), _) => {
                if notes.0.since(*said_at) >= REPEAT_BLIND_SPOT_EVERY {
                    *said_at = notes.0;
                    notes.blind(spot.clone());
                }
            }
            (_, Piece::Data(bytes)) => self.feed(side, bytes, notes),
            (_, Piece::Lost { count, is_cut }) => match usize::try_from(count) {
                Ok(count) if count <= self.ignores(side) => {
                    let lengths = (0..count).step_by(FILLER.len()).map(|done| FILLER.len().min(count - done));
                    lengths.for_each(|length| self.feed(side, &FILLER[..length], notes));
                }
                _ => {
                    let detail = match is_cut {
                        true => "packets were cut short; capture them whole, as with tcpdump -s 0",
                        false => {
                            "packets are missing; capture both directions, with a larger buffer as in tcpdump -B 65536"
                        }
                    };
                    notes.blind(BlindSpot::new(Reason::PacketLoss, detail));
                    self.search(notes);
                }
            },
        }
    }

    fn feed(&mut self, side: Side, bytes: &[u8], notes: &mut Notes) {
        match self.state {
            State::New => self.search(notes),
            State::Opened => self.state = State::Reading(Box::default()),
            _ => {}
        }
        match &mut self.state {
            State::Searching(search) => {
                search.feed(side, bytes, notes).into_iter().for_each(|found| self.state = found)
            }
            State::Reading(conversation) => {
                notes.hear(conversation, side, bytes);
                match notes.last_spot().filter(|_| conversation.is_opaque()).cloned() {
                    Some(spot) if spot.reason == Reason::Malformed => self.search(notes),
                    Some(spot) => self.state = State::Unreadable(spot, notes.0),
                    None => {}
                }
            }
            _ => {}
        }
    }

    fn search(&mut self, notes: &mut Notes) {
        notes.add(Note::Gap);
        self.state = State::Searching(Box::default());
    }

    fn ignores(&self, side: Side) -> usize {
        let conversation = match &self.state {
            State::Reading(conversation) => Some(&**conversation),
            State::Searching(search) => search.attempt.as_ref().map(|attempt| &attempt.conversation),
            _ => None,
        };
        conversation
            .map_or(0, if side == Side::Request { Conversation::ignores_of_client } else { Conversation::ignores })
    }
}

impl Search {
    /// Gives what comes of the search, once it is over.
    fn feed(&mut self, side: Side, bytes: &[u8], notes: &mut Notes) -> Option<State> {
        let (now, (speaker, short)) = (notes.0, &mut self.short);
        if speaker.replace(side) != Some(side) {
            (self.turns, *short) = (self.turns.saturating_add(1), Vec::new());
            let detail = "no Kafka request can be found on a connection; is --ports right?";
            (self.turns == MAX_TURNS).then(|| notes.blind(BlindSpot::new(Reason::Malformed, detail)));
        }
        let is_looking = self.attempt.as_ref().is_none_or(|attempt| {
            attempt.reply_left.is_none() && (side == Side::Reply || now.since(attempt.began_at) > AWAIT_REPLY_FOR)
        });
        let (joined, mut frame) = (is_looking && !short.is_empty(), None);
        let joined = joined.then(|| [&std::mem::take(short), bytes].concat());
        if is_looking {
            let is_start = |start: &&[u8]| match side {
                Side::Request => is_request(start),
                Side::Reply => self.attempt.as_ref().is_some_and(|it| start.get(4..8) == Some(&it.correlation_id[..])),
            };
            frame = joined.as_deref().into_iter().chain([bytes]).find(is_start);
            *short = Some(joined.as_deref().unwrap_or(bytes))
                .filter(|it| it.len() < HEAD_LEN[side as usize])
                .unwrap_or_default()
                .to_vec();
        }
        match (frame, &mut self.attempt) {
            (Some(frame), Some(attempt)) if side == Side::Reply => {
                attempt.reply_left = Some(4 + u32::from_be_bytes(array_at(frame, 0)) as usize)
            }
            (Some(frame), attempt) => {
                let (conversation, reply_left, notes) = Default::default();
                *attempt = Some(Attempt {
                    conversation,
                    began_at: now,
                    correlation_id: array_at(frame, 8),
                    reply_left,
                    notes,
                });
            }
            (None, None) if side == Side::Request && is_tls_record(bytes) => {
                let spot = BlindSpot::new(Reason::Tls, TLS);
                notes.blind(spot.clone());
                return Some(State::Unreadable(spot, now));
            }
            _ => {}
        }
        let bytes = frame.unwrap_or(bytes);
        let attempt = self.attempt.as_mut().filter(|attempt| side == Side::Request || attempt.reply_left.is_some())?;
        Notes(now, &mut attempt.notes).hear(&mut attempt.conversation, side, bytes);
        attempt.reply_left =
            attempt.reply_left.map(|left| left.saturating_sub(if side == Side::Reply { bytes.len() } else { 0 }));
        let is_malformed =
            |(_, note): &(Time, Note)| matches!(note, Note::Blind(spot) if spot.reason == Reason::Malformed);
        if attempt.conversation.is_opaque()
            || attempt.notes.iter().any(is_malformed)
            || attempt.notes.len() > MAX_UNCONFIRMED_NOTES
        {
            self.attempt = None;
        }
        let attempt = self.attempt.take_if(|attempt| attempt.reply_left == Some(0))?;
        notes.1.extend(attempt.notes);
        Some(State::Reading(Box::new(attempt.conversation)))
    }
}

const TLS: &str =
    "a connection carries TLS, which a capture cannot read; capture where it is plain, or end it at `offsetwatch run`";

fn is_request(start: &[u8]) -> bool {
    let [key, version, client_id_len] = [4, 6, 12].map(|at| i16::from_be_bytes(array_at(start, at)));
    let client_id = start.iter().skip(HEAD_LEN[0]).take(client_id_len.max(0) as usize);
    start.len() >= HEAD_LEN[0]
        && (10 + i32::from(client_id_len.max(0))..=MAX_REQUEST_BYTES).contains(&i32::from_be_bytes(array_at(start, 0)))
        && (0..=LAST_KNOWN_KEY).contains(&key)
        && (0..=MAX_VERSION).contains(&version)
        && (-1..=MAX_NAME_BYTES as i16).contains(&client_id_len)
        && !client_id.into_iter().any(u8::is_ascii_control)
}

/// One record of application data that fills its segment.
fn is_tls_record(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x17, 3, 3]) && bytes.len() == 5 + usize::from(u16::from_be_bytes(array_at(bytes, 3)))
}

impl Notes<'_> {
    fn add(&mut self, note: Note) {
        self.1.push((self.0, note));
    }

    fn hear(&mut self, conversation: &mut Conversation, side: Side, bytes: &[u8]) {
        match side {
            Side::Request => conversation.client_sent(self.0, bytes, self),
            Side::Reply => conversation.broker_sent(self.0, bytes, self),
        }
    }

    fn last_spot(&self) -> Option<&BlindSpot> {
        self.1.iter().rev().find_map(|(_, note)| if let Note::Blind(spot) = note { Some(spot) } else { None })
    }
}

impl Listener for Notes<'_> {
    fn observed(&mut self, client_id: &Option<Name>, observation: Observation) {
        self.add(Note::Observed(client_id.clone(), observation));
    }

    fn brokers_named(&mut self, brokers: Vec<HostPort>, are_all: bool) {
        self.add(Note::Brokers(brokers, are_all));
    }

    /// A conversation's own words on TLS are about a proxy.
    fn blind(&mut self, spot: BlindSpot) {
        self.add(Note::Blind(if spot.reason == Reason::Tls { BlindSpot::new(Reason::Tls, TLS) } else { spot }));
    }
}
