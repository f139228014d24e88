//! The thread that owns the engine: it feeds it the queue and the time, and hands on its events.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use jiff::SignedDuration;

use crate::engine::{Engine, Event, Input, Settings};
use crate::model::{BlindSpot, Clock, Reason, Time};
use crate::output::Outputs;
use crate::queue::Receiver;

/// Positions are this fresh in the API and the metrics, unless more change than one tick reports.
pub const TICK_EVERY: Duration = Duration::from_millis(200);
/// Once it is woken often, the thread sleeps this long at a time, which spares senders a system call per frame.
const BATCH_FOR: Duration = Duration::from_millis(20);
/// Less than this between the wall clock and the steady one is not worth showing.
const CLOCK_IS_SET_BY: SignedDuration = SignedDuration::from_secs(1);

/// What a state folder remembers, whenever it has been read. It goes ahead of the queue.
pub type Remembered = Option<mpsc::Receiver<(Time, Input)>>;

/// Runs until every sender of the queue has gone.
pub fn watch(queue: &Receiver, remembered: Remembered, settings: &Settings, clock: Clock, outputs: &Outputs) {
    let start = || {
        let mut engine = Engine::new(settings.clone());
        move |now, input| engine.step(now, input)
    };
    feed(queue, remembered, clock, outputs, start);
}

/// Steps an engine and hands on its events. `start` gives a new one: at first, and after each panic.
pub fn stepper<E: FnMut(Time, Input) -> Vec<Event>>(
    outputs: &Outputs,
    start: impl Fn() -> E,
) -> impl FnMut(Time, Input) {
    let mut engine = start();
    move |now: Time, input: Input| {
        let run = |engine: &mut E, input: Input| {
            let is_tick = matches!(input, Input::Tick);
            engine(now, input).into_iter().for_each(|event| outputs.publish(event));
            if is_tick {
                outputs.history.tick();
            }
        };
        if catch_unwind(AssertUnwindSafe(|| run(&mut engine, input))).is_err() {
            outputs.coverage.report(BlindSpot::new(Reason::Panic, "the engine failed and began afresh; this is a bug"));
            engine = start();
            // What was open stays open, and a commit that is lost from now on still shows.
            let known = [Input::Recovered(outputs.history.recoveries()), outputs.views.hand_over()];
            if catch_unwind(AssertUnwindSafe(|| known.into_iter().for_each(|input| run(&mut engine, input)))).is_err() {
                engine = start();
            }
        }
    }
}

fn feed<E: FnMut(Time, Input) -> Vec<Event>>(
    queue: &Receiver,
    remembered: Remembered,
    clock: Clock,
    outputs: &Outputs,
    start: impl Fn() -> E,
) {
    let mut step = stepper(outputs, start);
    let mut jump = SignedDuration::ZERO;
    let (mut ticked_at, mut drained_at) = (clock.now(), Time::default());
    loop {
        if let Some((at, input)) = remembered.as_ref().and_then(|remembered| remembered.try_recv().ok()) {
            outputs.history.take_recoveries().into_iter().for_each(|input| step(at, input));
            step(at, input);
        }
        // Behind a backlog, the engine's time is that of the queue. Otherwise members whose heartbeats
        // are still waiting in it would seem to have fallen silent.
        let (now, is_drained) = match queue.next() {
            Ok((at, input)) => {
                step(at, input);
                (at, false)
            }
            Err(TryRecvError::Empty) => (clock.now(), true),
            Err(TryRecvError::Disconnected) => break,
        };
        if now.since(ticked_at) >= TICK_EVERY {
            ticked_at = now;
            if let Some(new) = Some(clock.jump()).filter(|new| (*new - jump).abs() > CLOCK_IS_SET_BY) {
                jump = new;
                step(now, Input::ClockSet(jump));
            }
            outputs.history.take_recoveries().into_iter().for_each(|input| step(now, input));
            step(now, Input::Tick);
        }
        if is_drained && now.since(std::mem::replace(&mut drained_at, now)) < BATCH_FOR / 2 {
            std::thread::sleep(BATCH_FOR);
        } else if is_drained {
            queue.wait(TICK_EVERY.saturating_sub(now.since(ticked_at)));
        }
    }
    step(clock.now(), Input::Exit);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coverage::Coverage;
    use crate::engine::State;
    use crate::history::tests::{incident, position};
    use crate::queue;

    #[test]
    fn after_a_panic_in_a_rule_a_new_engine_goes_on_with_the_commits_and_the_open_incidents() {
        let (coverage, clock) = (Coverage::new(), Clock::start());
        let (sender, receiver) = queue::channel(coverage.clone());
        let outputs = Outputs::unconnected(coverage);

        let known = |id: &str, partition| Input::Remembered {
            positions: vec![position(partition, 7, 0).into()],
            incidents: vec![incident(id, partition, 7, 0)],
        };
        for input in [known("before", 0), Input::Tick, Input::Muted(true), known("after", 1)] {
            sender.send(clock.now(), input);
        }
        drop(sender);
        feed(&receiver, None, clock, &outputs, || {
            let mut engine = Engine::new(Settings::default());
            move |now, input| if matches!(input, Input::Muted(_)) { panic!("a bug") } else { engine.step(now, input) }
        });

        let mut states = Vec::from_iter(outputs.views.incidents().iter().map(|each| (each.id.clone(), each.state)));
        states.sort();
        assert_eq!(states, [("after".into(), State::Open), ("before".into(), State::Open)]);
        assert_eq!(Vec::from_iter(outputs.views.positions(|_| true).iter().map(|p| p.partition)), [0, 1]);
        assert_eq!(outputs.coverage.count(Reason::Panic), 1);
    }
}
