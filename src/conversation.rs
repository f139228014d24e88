//! Follows one connection: given its bytes and the time, it says what they mean for offsets.

pub mod exchange;
mod interpreter;
mod membership;
mod observation;
mod offsets;
mod sasl;
mod sessions;
mod shares;
#[cfg(test)]
mod tests;

use exchange::{Exchange, Head, ReplyPiece, RequestPiece};
use interpreter::{Asked, Interpreter};
pub use observation::*;

use crate::model::{BlindSpot, HostPort, Name, Reason, Time};
use crate::wire::{
    Api, Decoder, Fault, LAST_KNOWN_KEY, MAX_NAME_BYTES, Observed, Reply, Request, Side, Walker, api_versions, fetch,
};

/// Takes what a conversation finds.
pub trait Listener {
    fn observed(&mut self, client_id: &Option<Name>, observation: Observation);
    /// These are in the same cluster as this connection's broker, and are all of it if `are_all`.
    fn brokers_named(&mut self, brokers: Vec<HostPort>, are_all: bool);
    fn blind(&mut self, spot: BlindSpot);
    /// A fetch or a heartbeat, even one that says nothing new.
    fn consumer_seen(&mut self) {}
}

/// It sees the bytes through shared slices, so it cannot change one.
#[derive(Default)]
pub struct Conversation {
    exchange: Exchange<Box<Asked>>,
    request: Option<(&'static Observed, Head, Box<dyn Decoder<Request>>)>,
    reply: Option<(Box<Asked>, Box<dyn Decoder<Reply>>)>,
    /// It only adds to advice, so one that cannot be read is no blind spot.
    greeting: Option<Box<Walker<api_versions::Request>>>,
    interpreter: Interpreter,
    /// Of the requests that wait for their reply.
    asked_bytes: usize,
}

impl Conversation {
    pub fn client_sent(&mut self, now: Time, mut bytes: &[u8], listener: &mut impl Listener) {
        while let Some(piece) = self.exchange.next_request(&mut bytes) {
            match piece {
                RequestPiece::Begin(head) if head.key == crate::wire::sasl::HANDSHAKE.key => {
                    listener.observed(&None, Observation::Authenticating)
                }
                RequestPiece::Begin(head) if head.key == api_versions::API.key => {
                    self.greeting =
                        Some(Box::new(Walker::new(&api_versions::API, Side::Request, head.version, head.body_size)));
                }
                RequestPiece::Begin(head) => match observed_api(head) {
                    Ok(api) => self.request = api.map(|api| (api, head, api.request(head.version, head.body_size))),
                    Err(spot) => listener.blind(spot),
                },
                RequestPiece::Body(mut body) => {
                    if let Some((_, _, decoder)) = &mut self.request {
                        decoder.feed(&mut body);
                    } else if let Some(greeting) = &mut self.greeting {
                        greeting.feed(&mut body);
                    }
                }
                RequestPiece::End => {
                    if let Some(Ok((greeting, client_id))) = self.greeting.take().map(|greeting| greeting.finish())
                        && let Some(library) = Library::named(&greeting.software)
                        && client_id.as_ref().is_none_or(|id| id.len() <= MAX_NAME_BYTES)
                    {
                        listener.observed(&client_id, Observation::Software(library));
                    }
                    let Some((observed, Head { version, .. }, decoder)) = self.request.take() else { continue };
                    let bytes = size_of::<Asked>() + decoder.kept_bytes();
                    match decoder.finish() {
                        Ok((_, Some(client_id))) if client_id.len() > MAX_NAME_BYTES => {
                            self.unreadable(observed.api, version, "request", Fault::LongName, listener)
                        }
                        Ok((request, client_id)) => {
                            let mut asked = Box::new(Asked { observed, version, at: now, client_id, request, bytes });
                            if self.interpreter.asked(&mut asked, listener) {
                                self.asked_bytes += bytes;
                                self.exchange.annotate(asked);
                            }
                        }
                        Err(fault) => self.unreadable(observed.api, version, "request", fault, listener),
                    }
                }
                RequestPiece::Blind(spot) => listener.blind(spot),
            }
        }
    }

    pub fn broker_sent(&mut self, now: Time, mut bytes: &[u8], listener: &mut impl Listener) {
        while let Some(piece) = self.exchange.next_reply(&mut bytes) {
            match piece {
                ReplyPiece::Begin(head, Some(asked)) => {
                    let decoder = asked.observed.reply(head.version, head.body_size);
                    self.reply = Some((asked, decoder));
                }
                ReplyPiece::Body(mut body) => {
                    if let Some((_, decoder)) = &mut self.reply {
                        decoder.feed(&mut body);
                    }
                }
                ReplyPiece::End => {
                    let Some((asked, decoder)) = self.reply.take() else { continue };
                    let (api, version) = (asked.observed.api, asked.version);
                    self.asked_bytes -= asked.bytes;
                    let outcome = decoder
                        .finish()
                        .and_then(|(reply, _)| self.interpreter.answered(now, *asked, Some(reply), listener));
                    if let Err(fault) = outcome {
                        self.unreadable(api, version, "reply", fault, listener);
                    }
                }
                ReplyPiece::Unanswered(asked) => {
                    self.asked_bytes -= asked.bytes;
                    _ = self.interpreter.answered(now, *asked, None, listener);
                }
                ReplyPiece::Blind(spot) => listener.blind(spot),
                ReplyPiece::Prefix(_) | ReplyPiece::Unread(_) | ReplyPiece::Begin(_, None) => {}
            }
        }
    }

    /// About what it keeps of the messages that are under way, and of the fetch session.
    pub fn bytes(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |(.., decoder)| decoder.kept_bytes());
        let reply = self.reply.as_ref().map_or(0, |(_, decoder)| decoder.kept_bytes());
        let greeting = self.greeting.as_ref().map_or(0, |greeting| greeting.kept_bytes());
        request + reply + greeting + self.asked_bytes + self.exchange.bytes() + self.interpreter.bytes()
    }

    /// Whether nothing more can be read on this connection.
    pub fn is_opaque(&self) -> bool {
        self.exchange.is_opaque()
    }

    /// How many of the broker's next bytes mean the same, whatever they are.
    pub fn ignores(&self) -> usize {
        self.exchange.ignores().min(self.reply.as_ref().map_or(usize::MAX, |(_, decoder)| decoder.ignores()))
    }

    /// The same of the client's next bytes.
    pub fn ignores_of_client(&self) -> usize {
        if self.request.is_some() || self.greeting.is_some() { 0 } else { self.exchange.ignores_of_client() }
    }

    /// No reply will reach the client any more.
    pub fn broker_closed(&mut self, now: Time, listener: &mut impl Listener) {
        let cut_short = self.reply.take().map(|(asked, _)| asked).filter(|_| !self.exchange.is_opaque());
        let unanswered: Vec<_> = cut_short.into_iter().chain(self.exchange.abandon()).collect();
        for asked in unanswered {
            _ = self.interpreter.answered(now, *asked, None, listener);
        }
    }

    fn unreadable(&mut self, api: &Api, version: i16, side: &str, fault: Fault, listener: &mut impl Listener) {
        if api.key == fetch::API.key {
            // The session moved on without us, so the offsets that we hold may be stale.
            self.interpreter.forget_fetches();
        }
        let reason = if matches!(fault, Fault::TooMuch | Fault::LongName) { Reason::Limit } else { Reason::Malformed };
        listener
            .blind(BlindSpot::new(reason, format!("cannot read a {side} of {} version {version}: {fault}", api.name)));
    }
}

/// `None` for the APIs that have no bearing on offsets.
fn observed_api(Head { key, version, .. }: Head) -> Result<Option<&'static Observed>, BlindSpot> {
    match Observed::find(key) {
        Some(Observed { api, .. }) if !api.versions.contains(&version) => {
            let (name, oldest, newest) = (api.name, api.versions.start(), api.versions.end());
            let detail = format!("a client uses {name} version {version}, and offsetwatch reads {oldest} to {newest}");
            Err(BlindSpot::new(Reason::UnknownVersion, detail))
        }
        None if !(0..=LAST_KNOWN_KEY).contains(&key) => Err(BlindSpot::new(
            Reason::UnknownApi,
            format!("a client uses API key {key}, which Kafka 4.4 does not have; it may be newer, or a vendor's own"),
        )),
        observed => Ok(observed),
    }
}
