//! Feeds the engine from a capture. The time is the packets'. Only while a pipe is silent does it go on by itself.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::input;
use crate::capture::{Capture, Found, LIVE_DELAY, Totals, before};
use crate::cli::Failure;
use crate::conversation::Observation;
use crate::engine::{Engine, Event, Input, Settings};
use crate::model::{Clock, HostPort, Time};
use crate::output::Outputs;
use crate::queue;
use crate::watcher::{TICK_EVERY, stepper};

/// Packets whose times are this close to our own clock are live.
const LIVE_WITHIN: SignedDuration = SignedDuration::from_secs(10);
/// tcpdump may keep a packet for a second before it writes it.
const PIPE_DELAY: Duration = Duration::from_millis(1500);
/// The time goes on by this much after the last packet of the past, so that no verdict is left waiting.
const SETTLE_FOR: Duration = Duration::from_secs(2);
/// A live pipe that is silent for longer may be stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// In the middle of a long silence, ticks are this part of the way to its nearer end apart.
const TICKS_A_SILENCE: u32 = 64;

/// A proxy's metrics have the same names.
const OPEN: &str = "offsetwatch_connections";
const SEEN: &str = "offsetwatch_connections_total";
const BYTES: &str = "offsetwatch_bytes_total";

pub struct Driver<'a> {
    pub outputs: &'a Outputs,
    pub settings: &'a Settings,
    pub bootstrap: &'a [HostPort],
    /// The probe's, with the times of `clock`.
    pub answers: queue::Receiver,
    pub clock: Clock,
}

/// Gives the engine its inputs, and a tick whenever one is due between them.
struct Feeder<'a, S> {
    outputs: &'a Outputs,
    step: S,
    now: Time,
    fed_at: Time,
    ticked_at: Time,
    jump: SignedDuration,
    is_live: bool,
}

/// Waits for the first packet. Gives the time at which to begin, and whether that is now.
pub fn begin(input: &mut input::Input, capture: &mut Capture) -> Result<(Time, bool), Failure> {
    let started = Instant::now();
    let first = loop {
        let has_more = input.fill()?;
        match input.take(|bytes| capture.first_time(bytes))? {
            Some(first) => break first,
            None if !has_more => _ = input.take(|rest| capture.finish(rest, &mut |_, _| {}))?,
            // The page should not wait for traffic.
            None if input.is_pipe() && started.elapsed() > PIPE_DELAY => {}
            None => continue,
        }
        break before(Timestamp::now().into(), PIPE_DELAY);
    };
    capture.begin_at(first);
    Ok((first, input.is_pipe() && is_recent(first)))
}

impl Driver<'_> {
    /// Gives whether the input ended between two packets.
    pub fn run(
        self,
        input: &mut input::Input,
        capture: &mut Capture,
        remembered: Option<Input>,
    ) -> Result<bool, Failure> {
        let (outputs, (first, _)) = (self.outputs, capture.latest());
        let (settings, bootstrap, time) = (self.settings, self.bootstrap, &outputs.coverage.time);
        let step = stepper(outputs, || {
            let mut engine = Engine::new(settings.clone());
            move |now, input| {
                let mut events = engine.step(now, input);
                events.retain_mut(|event| {
                    let Event::Probe(questions) = event else { return true };
                    if !bootstrap.is_empty() {
                        questions.brokers = bootstrap.iter().map(|broker| broker.to_string().into()).collect();
                    }
                    // Today's answers say nothing of the past.
                    !time.is_past()
                });
                events
            }
        });
        let (jump, is_live) = (SignedDuration::ZERO, !time.is_past());
        let mut feeder = Feeder { outputs, step, now: first, fed_at: first, ticked_at: first, jump, is_live };
        outputs.history.take_recoveries().into_iter().chain(remembered).for_each(|it| (feeder.step)(first, it));
        let outcome = self.follow(input, capture, &mut feeder);
        let is_whole = input.take(|rest| capture.finish(rest, &mut |at, found| feeder.take(at, found)));
        feeder.take(capture.latest().0, Found::Input(Input::Exit));
        outcome.and(is_whole)
    }

    fn follow(
        &self,
        input: &mut input::Input,
        capture: &mut Capture,
        feeder: &mut Feeder<impl FnMut(Time, Input)>,
    ) -> Result<(), Failure> {
        let (mut heard_at, mut is_stuck) = (Instant::now(), false);
        describe_gauge!(OPEN, "Client connections that are open now.");
        describe_counter!(SEEN, "Client connections seen.");
        describe_counter!(BYTES, "Bytes read from packets.");
        loop {
            let (packets, began) = (capture.totals().packets, Instant::now());
            input.take(|bytes| capture.read(bytes, &mut |at, found| feeder.take(at, found)))?;
            let (latest, stamped) = capture.latest();
            let has_packets = capture.totals().packets > packets;
            if has_packets {
                (is_stuck, feeder.is_live) = (false, input.is_pipe() && is_recent(stamped));
            }
            // Time that the outputs have taken is no silence.
            let silence = if has_packets || !input.is_pipe() { Duration::ZERO } else { began - heard_at };
            if feeder.is_live && silence > STUCK_AFTER && !std::mem::replace(&mut is_stuck, true) {
                capture.doubt_all();
            }
            self.add_answers(capture, latest + silence, feeder.is_live);
            let lead = silence.saturating_sub(PIPE_DELAY);
            let now = latest + if feeder.is_live { lead } else { lead.min(LIVE_DELAY + SETTLE_FOR) };
            let is_current = feeder.is_live || !lead.is_zero();
            let until = capture.advance(now, is_current, &mut |at, found| feeder.take(at, found));
            if is_current {
                feeder.tick_until(until);
                publish(capture.totals());
            }
            // Even where the time stands still, somebody may be waiting for a loss to be closed.
            (input.is_pipe() && !self.outputs.history.shows_recoveries()).then(|| feeder.tick());
            heard_at = if has_packets { Instant::now() } else { heard_at };
            if !input.fill()? {
                return Ok(());
            }
        }
    }

    /// The packets that came before an answer may still be on their way. `now` is no later than it is by their clock.
    fn add_answers(&self, capture: &mut Capture, now: Time, is_live: bool) {
        while let Ok((_, input)) = self.answers.next() {
            if let (Input::Probed(mut answers), true) = (input, is_live) {
                answers.requested_at = before(now, self.clock.now().since(answers.requested_at));
                capture.add(now + PIPE_DELAY, Input::Probed(answers));
            }
        }
    }
}

impl<S: FnMut(Time, Input)> Feeder<'_, S> {
    fn take(&mut self, at: Time, found: Found) {
        self.tick_until(at);
        if let Found::Input(Input::ClockSet(jump)) = found {
            self.jump = jump;
        }
        self.set_time(at);
        self.fed_at = self.now;
        match found {
            Found::Blind(spot) => self.outputs.coverage.report(spot),
            Found::Input(input) => {
                if let Input::Observed {
                    observation: Observation::FetchAnswered { .. } | Observation::Membership(_),
                    ..
                } = input
                {
                    self.outputs.coverage.consumer_seen();
                }
                (self.step)(self.now, input);
            }
        }
    }

    fn tick_until(&mut self, until: Time) {
        loop {
            let pause = until.since(self.ticked_at).min(self.ticked_at.since(self.fed_at)) / TICKS_A_SILENCE;
            let due = self.ticked_at + TICK_EVERY.max(pause);
            if due > until || due == self.ticked_at {
                return;
            }
            self.set_time(due);
            self.ticked_at = due;
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.outputs
            .history
            .take_recoveries()
            .into_iter()
            .chain([Input::Tick])
            .for_each(|it| (self.step)(self.now, it));
    }

    fn set_time(&mut self, at: Time) {
        self.now = self.now.max(at);
        self.outputs.coverage.time.set(self.now, self.jump, self.is_live);
    }
}

fn is_recent(stamped: Time) -> bool {
    Timestamp::now().duration_since(stamped.into()).abs() < LIVE_WITHIN
}

fn publish(totals: &Totals) {
    gauge!(OPEN).set(totals.open as f64);
    counter!(SEEN).absolute(totals.connections);
    for (from, bytes) in ["client", "broker"].into_iter().zip(totals.bytes) {
        counter!(BYTES, "from" => from).absolute(bytes);
    }
}
