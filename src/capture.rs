//! The engine's second source beside the proxy: bytes of a packet capture in, the engine's inputs out. It does no I/O.
//!
//! ```text
//! file ─ packet ─ connections ─ tcp ─ reader ─ backlog ─ gaps ─ the engine's inputs
//! ```
//!
//! A lost packet shows only by what follows it, and other connections go on meanwhile. So all that is read waits in
//! the [`backlog`], and the engine hears of a gap at the time when it began.
//! Packets may be repeated, reordered by up to 2 seconds, or seen on two interfaces.

mod backlog;
mod connections;
mod file;
mod gaps;
pub mod packet;
mod reader;
mod starts;
pub mod tcp;
#[cfg(test)]
pub mod tests;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use backlog::{Backlog, Entry};
use connections::Connections;
pub use connections::Totals;
pub use file::Error;
use file::{Block, Format};
use gaps::Gaps;
use jiff::SignedDuration;

use crate::engine::Input;
use crate::model::{BlindSpot, Name, Reason, Time, Topic, TopicId};

/// For a packet that is out of order, or is sent again. Linux has tried three times by then.
const AWAIT_PACKET_FOR: Duration = Duration::from_secs(2);
/// How long the backlog keeps live traffic from the engine. Packets of the past wait for longer, since that is free.
pub const LIVE_DELAY: Duration = Duration::from_secs(3);
const PAST_DELAY: Duration = Duration::from_secs(600);
/// Packets are never this far out of order, so the capturing host's clock was set, or files were joined.
const CLOCK_IS_SET_BY: Duration = Duration::from_secs(10);

pub enum Found {
    Input(Input),
    Blind(BlindSpot),
}

/// What the brokers of `--bootstrap` have said.
#[derive(Default)]
pub struct Cluster {
    pub id: Option<Name>,
    pub has_one_broker: bool,
    pub topics: HashMap<TopicId, Topic>,
}

/// Takes what is found, in the order of time but for what came too late.
pub type Sink<'a> = &'a mut dyn FnMut(Time, Found);

pub struct Capture {
    format: Format,
    connections: Connections,
    backlog: Backlog,
    gaps: Gaps,
    /// The latest packet's time, on a clock that never goes back, and how far the packets' own clock has been set.
    latest: Time,
    jump: SignedDuration,
}

impl Capture {
    /// `ports` are the brokers'.
    pub fn new(ports: Vec<RangeInclusive<u16>>, cluster: Cluster) -> Self {
        let (format, backlog, latest, jump) = Default::default();
        Self { format, connections: Connections::new(ports), backlog, gaps: Gaps::new(cluster), latest, jump }
    }

    /// Takes off `input` what comes before the first packet, and gives that packet's time once it is there.
    pub fn first_time(&mut self, input: &mut &[u8]) -> Result<Option<Time>, Error> {
        loop {
            let mut rest = *input;
            match self.format.next(&mut rest)? {
                Some(Block::Packet(frame)) => return Ok(Some(frame.at)),
                Some(Block::Other) => *input = rest,
                None => return Ok(None),
            }
        }
    }

    pub fn begin_at(&mut self, at: Time) {
        self.latest = at;
    }

    /// Takes all whole blocks off `input`.
    pub fn read(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Error> {
        while let Some(block) = self.format.next(input)? {
            let Block::Packet(frame) = block else { continue };
            let at = self.steady(frame.at);
            match packet::segment(&frame) {
                Ok(segment) => self.connections.take(at, segment, &mut self.backlog),
                Err(link) => self.connections.totals.unknown_link = Some(link),
            }
            self.connections.review(self.latest, &mut self.backlog);
            if let Some(until) = self.backlog.overflow() {
                self.connections.stop_waiting(until, &mut self.backlog);
                self.release(until, sink);
            }
        }
        Ok(())
    }

    /// Hands on what has waited for long enough by `now`, and gives the time up to which that is.
    pub fn advance(&mut self, now: Time, is_live: bool, sink: Sink) -> Time {
        self.connections.review(now, &mut self.backlog);
        let until = before(now, if is_live { LIVE_DELAY } else { PAST_DELAY });
        self.release(until, sink);
        until
    }

    /// For when whatever captures may have stopped for a while.
    pub fn doubt_all(&mut self) {
        self.connections.doubt_all(&mut self.backlog);
    }

    /// For an input from elsewhere, which must not overtake the packets.
    pub fn add(&mut self, at: Time, input: Input) {
        self.backlog.push(at, Entry::Other(Box::new(Found::Input(input))));
    }

    /// `rest` is what [`Self::read`] has left. Gives whether the input ended between two packets.
    pub fn finish(&mut self, rest: &[u8], sink: Sink) -> Result<bool, Error> {
        self.connections.finish(self.latest, &mut self.backlog);
        self.release(self.latest + Duration::MAX, sink);
        self.format.end(rest)
    }

    /// The latest packet's time: as the engine gets it, and as it was stamped.
    pub fn latest(&self) -> (Time, Time) {
        (self.latest, self.latest.shifted(self.jump))
    }

    pub fn totals(&self) -> &Totals {
        &self.connections.totals
    }

    fn steady(&mut self, stamped: Time) -> Time {
        let at = stamped.shifted(-self.jump);
        let behind = self.latest.since(at);
        if behind <= CLOCK_IS_SET_BY {
            self.latest = self.latest.max(at);
            return at;
        }
        self.jump = self.jump.saturating_sub(behind.try_into().unwrap_or_default());
        self.add(self.latest, Input::ClockSet(self.jump));
        if self.connections.totals.connections > 0 {
            let detail = "the packets' times go back; if files were joined, merge them by time with mergecap";
            let spot = Found::Blind(BlindSpot::new(Reason::PacketLoss, detail));
            self.backlog.push(self.latest, Entry::Other(Box::new(spot)));
            self.doubt_all();
        }
        self.latest
    }

    fn release(&mut self, until: Time, sink: Sink) {
        while let Some((at, entry)) = self.backlog.pop(until) {
            match entry {
                Entry::Note(source, note) => self.gaps.pass(source, note, &mut |found| sink(at, found)),
                Entry::Other(found) => sink(at, *found),
            }
        }
    }
}

pub fn before(time: Time, by: Duration) -> Time {
    time.shifted(-SignedDuration::try_from(by).unwrap_or(SignedDuration::MAX))
}
