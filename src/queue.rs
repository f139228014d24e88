//! The one bounded queue from the connections to the engine's thread.
//!
//! A connection enqueues before it forwards a frame's last byte, so queue order is causal order. It
//! never waits: what does not fit is dropped and counted, routine fetch progress first. A client that
//! fills it loses only its own observations.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Thread;
use std::time::Duration;

use crate::conversation::Observation;
use crate::coverage::Coverage;
use crate::engine::{Input, Source};
use crate::model::{BlindSpot, Holder, Name, Part, Quota, Reason, Time, name_bytes};

/// How much of the queue's part of the budget each kind of input may fill, in percent.
const ROUTINE_FILLS: usize = 50;
const OTHERS_FILL: usize = 90;
/// A close that was lost would leave its reader looking alive for a day.
const CLOSES_FILL: usize = 100;
/// With its place in the channel.
const INPUT_BYTES: usize = size_of::<Item>() + 32;
/// Of what the probe has learned of one partition.
const ROW_BYTES: usize = 64;

/// Waking the engine costs more than forwarding a frame, so less than this may wait for its next tick.
const WAKE_AT_BYTES: usize = 1 << 20;

/// What the engine has been told that one connection lacks, since its last observation.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Gap {
    #[default]
    None,
    Routine,
    Anything,
}

/// With its holder, and the bytes that it is counted as.
type Item = (Time, Input, Holder, usize);

struct Load {
    traffic: Quota,
    /// The probe's answers, which are counted apart so that they never crowd out traffic.
    probed: Quota,
    reader: OnceLock<Thread>,
}

impl Load {
    fn of(&self, input: &Input) -> &Quota {
        if matches!(input, Input::Probed(_)) { &self.probed } else { &self.traffic }
    }
}

#[derive(Clone)]
pub struct Sender {
    channel: mpsc::Sender<Item>,
    load: Arc<Load>,
    coverage: Coverage,
}

pub struct Receiver {
    channel: mpsc::Receiver<Item>,
    load: Arc<Load>,
}

pub fn channel(coverage: Coverage) -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::channel();
    let [traffic, probed] = [(); 2].map(|()| Quota::new(coverage.budget.of(Part::Queue)));
    let load = Arc::new(Load { traffic, probed, reader: OnceLock::new() });
    (Sender { channel: sender, load: load.clone(), coverage }, Receiver { channel: receiver, load })
}

impl Sender {
    /// For all but a connection's observations. None of that is missed for long: the next one says the same.
    pub fn send(&self, at: Time, input: Input) {
        let (rows, fills) = match &input {
            Input::SameCluster { others, .. } => (others.len(), OTHERS_FILL),
            Input::Probed(answers) => (answers.rows(), ROUTINE_FILLS),
            _ => (0, ROUTINE_FILLS),
        };
        if [&self.load.traffic, self.load.of(&input)].iter().all(|quota| quota.allows(Holder::default(), 1, fills)) {
            self.enqueue(at, input, Holder::default(), rows * ROW_BYTES);
        }
    }

    pub fn observe(
        &self,
        at: Time,
        source: &Arc<Source>,
        client_id: &Option<Name>,
        observation: Observation,
        gap: &mut Gap,
    ) {
        let (fills, lost, what) = match &observation {
            Observation::Closed { .. } => (CLOSES_FILL, Gap::Anything, "closed connections"),
            _ if observation.is_routine() => (ROUTINE_FILLS, Gap::Routine, "routine fetch progress"),
            _ => (OTHERS_FILL, Gap::Anything, "commits, errors or resets"),
        };
        let holder = Holder::of(source.client_ip, client_id.as_ref());
        let bytes = observation.bytes() + name_bytes(client_id);
        if self.load.traffic.allows(holder, bytes, fills) {
            *gap = Gap::None;
            let input = Input::Observed { source: source.clone(), client_id: client_id.clone(), observation };
            return self.enqueue(at, input, holder, bytes);
        }
        self.coverage
            .report(BlindSpot::new(Reason::QueueFull, format!("the engine fell behind, and {what} went unseen")));
        self.announce(at, source, client_id, lost, gap);
    }

    /// It is never dropped, and comes at most twice between two of a connection's observations.
    pub fn announce(&self, at: Time, source: &Arc<Source>, client_id: &Option<Name>, lost: Gap, gap: &mut Gap) {
        if *gap < lost {
            *gap = lost;
            self.enqueue(
                at,
                Input::Gap { source: source.clone(), client_id: client_id.clone(), is_routine: lost == Gap::Routine },
                Holder::default(),
                0,
            );
        }
    }

    fn enqueue(&self, at: Time, input: Input, holder: Holder, bytes: usize) {
        let can_wait = matches!(&input, Input::Observed { observation, .. } if observation.can_wait());
        let (quota, bytes) = (self.load.of(&input), INPUT_BYTES + bytes);
        quota.take(holder, bytes);
        // This fails only while the process exits.
        _ = self.channel.send((at, input, holder, bytes));
        if !can_wait || quota.taken() >= WAKE_AT_BYTES {
            self.load.reader.get().inspect(|reader| reader.unpark());
        }
    }
}

impl Receiver {
    pub fn next(&self) -> Result<(Time, Input), mpsc::TryRecvError> {
        let (at, input, holder, bytes) = self.channel.try_recv()?;
        self.load.of(&input).give_back(holder, bytes);
        Ok((at, input))
    }

    /// Returns early once something is queued that should not wait. Only one thread may call it.
    pub fn wait(&self, patience: Duration) {
        self.load.reader.get_or_init(std::thread::current);
        std::thread::park_timeout(patience);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Wanted;
    use crate::engine::{Answers, Source};
    use crate::model::{Budget, Row};

    /// One that takes so many `percent` of the queue.
    fn fetch(sender: &Sender, client_id: &str, continues: bool, percent: usize, gap: &mut Gap) {
        let source = Source::new(1, [127, 0, 0, 1].into(), "p".into(), "b".into());
        let partitions = Budget::default().of(Part::Queue) / 100 * percent / size_of::<Row<Wanted>>();
        let wanted = vec![Row::<()>::default().with(Wanted { offset: 0, continues }); partitions];
        let observation = Observation::FetchRequested { read_committed: false, wanted };
        sender.observe(Time::default(), &Arc::new(source), &Some(client_id.into()), observation, gap);
    }

    fn drain(receiver: &Receiver) -> Vec<Input> {
        let queued = std::iter::from_fn(|| receiver.next().ok()).map(|(_, input)| input).collect();
        assert_eq!([receiver.load.traffic.taken(), receiver.load.probed.taken()], [0, 0]);
        queued
    }

    #[test]
    fn the_probes_answers_are_bounded_and_never_push_out_traffic() {
        let coverage = Coverage::new();
        let (sender, receiver) = channel(coverage.clone());
        let commits = || vec![("group".into(), vec![Row::default(); coverage.budget.of(Part::Queue) / ROW_BYTES])];
        let probed = || Input::Probed(Box::new(Answers { commits: commits(), ..Answers::default() }));
        [probed(), probed()].into_iter().for_each(|input| sender.send(Time::default(), input));
        fetch(&sender, "app", true, 1, &mut Gap::None);

        assert!(matches!(drain(&receiver)[..], [Input::Probed(_), Input::Observed { .. }]));
        assert_eq!(coverage.count(Reason::QueueFull), 0);
    }

    #[test]
    fn routine_progress_is_shed_first_and_each_kind_of_gap_is_announced_once() {
        let (coverage, mut gap) = (Coverage::new(), Gap::None);
        let (sender, receiver) = channel(coverage.clone());
        let inputs = [(true, 39), (true, 2), (true, 3), (false, 32), (false, 2), (false, 3)];
        inputs.into_iter().for_each(|(continues, percent)| fetch(&sender, "app", continues, percent, &mut gap));

        assert!(matches!(
            drain(&receiver)[..],
            [
                Input::Observed { .. },
                Input::Gap { is_routine: true, .. },
                Input::Observed { .. },
                Input::Gap { is_routine: false, .. }
            ]
        ));
        assert_eq!(coverage.count(Reason::QueueFull), 4);
    }

    #[test]
    fn a_client_that_fills_the_queue_leaves_room_for_another() {
        let (sender, receiver) = channel(Coverage::new());
        (0..100).for_each(|_| fetch(&sender, "flood", false, 1, &mut Gap::None));
        fetch(&sender, "billing", false, 5, &mut Gap::None);
        assert!(
            matches!(drain(&receiver).last(), Some(Input::Observed { client_id: Some(id), .. }) if id == "billing")
        );
    }
}
