//! Shows one connection's bytes to a conversation and, in gateway mode, to the rewriter.
//!
//! If either panics or holds more than its share, it is dropped and the bytes go on.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Shared;
use super::gateway::Rewriter;
use super::pump::{Sender, Tap};
use crate::conversation::{Conversation, Listener, Observation};
use crate::coverage::Lapse;
use crate::engine::Source;
use crate::model::{BlindSpot, Holder, HostPort, Lease, Name, Reason, Time};
use crate::queue::Gap;

/// So much comes with the connection, so that a small reader is read however full the budget is.
const ALLOWED_BYTES: usize = 4 << 10;
/// A client that loses its rewriter learns addresses that it may not reach. This is over 1,000 requests in flight.
const REWRITER_BYTES: usize = 64 << 10;

pub struct Taps<'a> {
    shared: &'a Shared,
    source: Arc<Source>,
    conversation: Option<Conversation>,
    rewriter: Option<Rewriter>,
    /// What a rewriter that failed was holding back.
    stranded: Vec<u8>,
    /// Once the connection cannot be read, it is a blind spot for as long as it is open.
    unread: Option<Lapse>,
    gap: Gap,
    /// Nothing has been observed on it yet.
    is_new: bool,
    /// For what the conversation and the rewriter hold, and whose share that is of.
    lease: Lease,
    client_id: Option<Name>,
}

/// Passes on what the conversation finds in one piece of traffic.
struct Reporter<'a> {
    shared: &'a Shared,
    source: &'a Arc<Source>,
    now: Time,
    latest_spot: Option<BlindSpot>,
    gap: &'a mut Gap,
    is_new: &'a mut bool,
    client_id: &'a mut Option<Name>,
}

impl<'a> Taps<'a> {
    pub fn new(shared: &'a Shared, source: Source, rewriter: Option<Rewriter>) -> Self {
        let conversation = shared.observe.then(Conversation::default);
        Self {
            shared,
            source: Arc::new(source),
            conversation,
            rewriter,
            stranded: Vec::new(),
            unread: None,
            gap: Gap::None,
            is_new: true,
            lease: Lease::of(&shared.messages),
            client_id: None,
        }
    }

    /// If `look` gives a blind spot, the connection is read no more.
    fn observe(&mut self, look: impl FnOnce(&mut Conversation, &mut Reporter) -> Option<BlindSpot>) {
        let Some(conversation) = &mut self.conversation else { return };
        let mut reporter = Reporter {
            shared: self.shared,
            source: &self.source,
            now: self.shared.clock.now(),
            latest_spot: None,
            gap: &mut self.gap,
            is_new: &mut self.is_new,
            client_id: &mut self.client_id,
        };
        let failure = catch_unwind(AssertUnwindSafe(|| look(conversation, &mut reporter))).unwrap_or_else(|_| {
            Some(BlindSpot::new(Reason::Panic, "a decoder failed, and its connection is only forwarded; this is a bug"))
        });
        if let Some(spot) = failure {
            self.conversation = None;
            reporter.blind(spot);
            reporter.observed(&None, Observation::Closed { by_client: false });
        }
        if let Some(spot) = reporter.latest_spot
            && self.conversation.as_ref().is_none_or(Conversation::is_opaque)
        {
            self.unread = Some(self.shared.coverage.lapse(&spot));
        }
    }

    fn keep_within_share(&mut self) {
        let spot = || BlindSpot::over_budget("a connection whose messages take too much is only forwarded");
        if !self.renew_lease() {
            self.observe(|_, _| Some(spot()));
            if !self.renew_lease() && self.rewriter.as_ref().is_some_and(|it| it.bytes() > REWRITER_BYTES) {
                self.rewrite(|rewriter| rewriter.give_up(spot()));
            }
        }
    }

    fn renew_lease(&mut self) -> bool {
        let held = self.conversation.iter().map(Conversation::bytes).chain(self.rewriter.iter().map(Rewriter::bytes));
        // In steps, so that it seldom changes.
        let bytes = held.sum::<usize>().saturating_sub(ALLOWED_BYTES).next_multiple_of(1 << 10);
        let holder =
            if bytes == 0 { Holder::default() } else { Holder::of(self.source.client_ip, self.client_id.as_ref()) };
        self.lease.resize(holder, bytes)
    }

    /// `None` if there is no rewriter, or no longer.
    fn rewrite<T>(&mut self, step: impl FnOnce(&mut Rewriter) -> T) -> Option<T> {
        let rewriter = self.rewriter.as_mut()?;
        // Nearly always empty. After a panic the rewriter's own copy may be gone, or half changed.
        let held = rewriter.held().to_vec();
        let outcome = catch_unwind(AssertUnwindSafe(|| step(rewriter))).ok();
        if outcome.is_none() {
            let detail = "the gateway's rewriter failed, and its connection is only forwarded; this is a bug";
            self.shared.coverage.report(BlindSpot::new(Reason::Panic, detail));
            (self.rewriter, self.stranded) = (None, held);
        }
        outcome
    }
}

impl Tap for Taps<'_> {
    fn sent<'b>(&mut self, sender: Sender, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        self.shared.traffic.bytes(sender, bytes.len());
        self.observe(|conversation, reporter| {
            match sender {
                Sender::Client => conversation.client_sent(reporter.now, bytes, reporter),
                Sender::Broker => conversation.broker_sent(reporter.now, bytes, reporter),
            }
            None
        });
        self.keep_within_share();
        if sender == Sender::Client {
            self.rewrite(|rewriter| rewriter.client_sent(bytes));
            return bytes.into();
        }
        self.rewrite(|rewriter| rewriter.broker_sent(bytes)).unwrap_or_else(|| {
            match std::mem::take(&mut self.stranded) {
                stranded if stranded.is_empty() => bytes.into(),
                stranded => [&stranded, bytes].concat().into(),
            }
        })
    }

    fn ignores(&self, sender: Sender) -> usize {
        match &self.conversation {
            Some(conversation) if sender == Sender::Broker && self.stranded.is_empty() => {
                conversation.ignores().min(self.rewriter.as_ref().map_or(usize::MAX, Rewriter::ignores))
            }
            _ => 0,
        }
    }

    fn closed(&mut self, sender: Sender) -> Vec<u8> {
        self.observe(|conversation, reporter| {
            if sender == Sender::Broker {
                conversation.broker_closed(reporter.now, reporter);
            }
            reporter.observed(&None, Observation::Closed { by_client: sender == Sender::Client });
            None
        });
        match sender {
            Sender::Client => Vec::new(),
            Sender::Broker => self.rewrite(Rewriter::take_held).unwrap_or_else(|| std::mem::take(&mut self.stranded)),
        }
    }
}

/// A connection that is reset, or cut by the proxy, ends without either side closing it.
impl Drop for Taps<'_> {
    fn drop(&mut self) {
        self.closed(Sender::Broker);
    }
}

impl Listener for Reporter<'_> {
    fn observed(&mut self, client_id: &Option<Name>, mut observation: Observation) {
        if self.client_id.is_none() {
            self.client_id.clone_from(client_id);
        }
        // A client may have read on over a direct connection before it came here or commits, and may after it leaves.
        let is_in_doubt =
            std::mem::take(self.is_new) || matches!(observation, Observation::Commit(_) | Observation::Closed { .. });
        if is_in_doubt && self.shared.bypass.is_possible(self.now) {
            self.shared.queue.announce(self.now, self.source, client_id, Gap::Anything, self.gap);
            if let Observation::Closed { by_client } = &mut observation {
                *by_client = false;
            }
        }
        self.shared.queue.observe(self.now, self.source, client_id, observation, self.gap);
    }

    fn brokers_named(&mut self, brokers: Vec<HostPort>, are_all: bool) {
        self.shared.link(self.now, &self.source.path, brokers, are_all);
    }

    fn blind(&mut self, spot: BlindSpot) {
        // A commit or a fetch may have gone unseen, so nothing may be concluded from its absence.
        if matches!(spot.reason, Reason::Panic | Reason::Malformed | Reason::UnknownVersion | Reason::Limit) {
            self.shared.queue.announce(self.now, self.source, &None, Gap::Anything, self.gap);
        }
        self.shared.coverage.report(self.latest_spot.insert(spot).clone());
    }

    fn consumer_seen(&mut self) {
        self.shared.coverage.consumer_seen();
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
    use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

    use super::*;
    use crate::config::{self, Override};
    use crate::coverage::Coverage;
    use crate::engine::Input;
    use crate::model::Clock;
    use crate::proxy::{AddressBook, Proxy};
    use crate::queue::{self, Receiver};
    use crate::wire::tests::encode;

    fn proxy() -> (Arc<Shared>, Receiver) {
        let config = config::load(None, [], vec![Override::new("proxy.routes", "0=127.0.0.1:1", "")]).unwrap();
        let (coverage, mode) = (Coverage::new(), config.mode().unwrap());
        let (sender, receiver) = queue::channel(coverage.clone());
        (Proxy::bind(&config.proxy, mode, (None, None), sender, coverage, Clock::start()).unwrap().shared, receiver)
    }

    /// A connection that has asked for Metadata, and the reply.
    fn asking(shared: &Shared, connection: u64) -> (Taps<'_>, Vec<u8>) {
        let source = Source::new(connection, [127, 0, 0, 1].into(), "p".into(), "b".into());
        let book = Arc::new(AddressBook::new(7000..=7000, Vec::new()));
        let mut taps = Taps::new(shared, source, Some(Rewriter::new(book, "own".into(), shared.coverage.clone())));
        taps.sent(Sender::Client, &encode::request(3, 12, 1, "app", &MetadataRequest::default()));
        let broker = MetadataResponseBroker::default().with_host(encode::text("kafka")).with_port(9092);
        (taps, encode::reply(12, 1, &MetadataResponse::default().with_brokers(vec![broker])))
    }

    #[test]
    fn a_panic_in_a_decoder_blinds_only_its_connection_and_the_engine_is_told() {
        let (shared, queue) = proxy();
        let [(mut failing, reply), (mut other, _)] = [1, 2].map(|connection| asking(&shared, connection));
        failing.observe(|_, _| panic!("a bug"));
        assert_eq!(failing.sent(Sender::Broker, &reply), other.sent(Sender::Broker, &reply));
        assert_eq!(shared.coverage.count(Reason::Panic), 1);

        let told: Vec<_> = std::iter::from_fn(|| queue.next().ok()).map(|(_, input)| input).collect();
        assert!(matches!(&told[..], [
            Input::Gap { is_routine: false, .. },
            Input::Observed { observation: Observation::Closed { by_client: false }, .. },
            Input::Observed { observation: Observation::Metadata { .. }, source, .. },
            Input::SameCluster { .. },
        ] if source.connection == 2));
    }

    #[test]
    fn a_panic_in_the_rewriter_loses_none_of_the_bytes_that_it_held() {
        let (shared, _queue) = proxy();
        for is_cut_short in [false, true] {
            let (mut taps, reply) = asking(&shared, 1);
            let (front, rest) = reply.split_at(20);
            assert!(taps.sent(Sender::Broker, front).is_empty());
            taps.rewrite(|rewriter| panic!("a bug, with {} bytes in hand", rewriter.take_held().len()));
            match is_cut_short {
                true => assert_eq!(taps.closed(Sender::Broker), front),
                false => assert_eq!(taps.sent(Sender::Broker, rest), reply),
            }
        }
    }
}
