//! The one bounded queue from the connections to the engine's thread.
//!
//! A connection enqueues before it forwards a frame's last byte, so queue order is causal order. It
//! never waits: what does not fit is dropped and counted, routine fetch progress first.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Thread;
use std::time::Duration;

use crate::conversation::Observation;
use crate::coverage::Coverage;
use crate::engine::{Input, Source};
use crate::model::{BlindSpot, Name, Reason, Time};

/// Limits in rows, a row being one partition of one observation: some 200 bytes.
const ROUTINE_LIMIT: usize = 100_000;
const LIMIT: usize = 200_000;
/// A close that was lost would leave its reader looking alive for a day.
const CLOSE_LIMIT: usize = 400_000;

/// Waking the engine costs more than forwarding a frame, so fewer rows than this may wait for its next tick.
const WAKE_AT_ROWS: usize = 5_000;

/// What the engine has been told that one connection lacks, since its last observation.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Gap {
    #[default]
    None,
    Routine,
    Anything,
}

type Item = (Time, Input);

#[derive(Default)]
struct Load {
    rows: AtomicUsize,
    /// The probe's answers, which are counted apart so that they never crowd out traffic.
    probed_rows: AtomicUsize,
    reader: OnceLock<Thread>,
}

impl Load {
    fn of(&self, input: &Input) -> &AtomicUsize {
        if matches!(input, Input::Probed(_)) { &self.probed_rows } else { &self.rows }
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
    let load = Arc::new(Load::default());
    (Sender { channel: sender, load: load.clone(), coverage }, Receiver { channel: receiver, load })
}

impl Sender {
    /// For all but a connection's observations. None of that is missed for long: the next one says the same.
    pub fn send(&self, at: Time, input: Input) {
        let limit = if matches!(input, Input::SameCluster { .. }) { LIMIT } else { ROUTINE_LIMIT };
        if self.load.rows.load(Relaxed).max(self.load.of(&input).load(Relaxed)) < limit {
            self.enqueue(at, input);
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
        let (limit, lost, what) = match &observation {
            Observation::Closed { .. } => (CLOSE_LIMIT, Gap::Anything, "closed connections"),
            _ if observation.is_routine() => (ROUTINE_LIMIT, Gap::Routine, "routine fetch progress"),
            _ => (LIMIT, Gap::Anything, "commits, errors or resets"),
        };
        if self.load.rows.load(Relaxed) < limit {
            *gap = Gap::None;
            return self
                .enqueue(at, Input::Observed { source: source.clone(), client_id: client_id.clone(), observation });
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
            );
        }
    }

    fn enqueue(&self, at: Time, input: Input) {
        let can_wait = matches!(&input, Input::Observed { observation, .. } if observation.can_wait());
        let waiting = self.load.of(&input).fetch_add(rows(&input), Relaxed);
        // This fails only while the process exits.
        _ = self.channel.send((at, input));
        if !can_wait || waiting >= WAKE_AT_ROWS {
            self.load.reader.get().inspect(|reader| reader.unpark());
        }
    }
}

impl Receiver {
    pub fn next(&self) -> Result<Item, mpsc::TryRecvError> {
        let item = self.channel.try_recv()?;
        self.load.of(&item.1).fetch_sub(rows(&item.1), Relaxed);
        Ok(item)
    }

    /// Returns early once something is queued that should not wait. Only one thread may call it.
    pub fn wait(&self, patience: Duration) {
        self.load.reader.get_or_init(std::thread::current);
        std::thread::park_timeout(patience);
    }
}

fn rows(input: &Input) -> usize {
    match input {
        Input::Observed { observation, .. } => 1 + observation.rows(),
        Input::SameCluster { others, .. } => 1 + others.len(),
        Input::Probed(answers) => 1 + answers.rows(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Wanted;
    use crate::engine::{Answers, Source};
    use crate::model::Row;

    fn fetch(sender: &Sender, continues: bool, partitions: usize, gap: &mut Gap) {
        let source = Source::new(1, [127, 0, 0, 1].into(), "p".into(), "b".into());
        let wanted = vec![Row::<()>::default().with(Wanted { offset: 0, continues }); partitions];
        let observation = Observation::FetchRequested { read_committed: false, wanted };
        sender.observe(Time::default(), &Arc::new(source), &None, observation, gap);
    }

    #[test]
    fn the_probes_answers_are_bounded_and_never_push_out_traffic() {
        let coverage = Coverage::new();
        let (sender, receiver) = channel(coverage.clone());
        let commits = || vec![("group".into(), vec![Row::default(); ROUTINE_LIMIT])];
        let probed = || Input::Probed(Box::new(Answers { commits: commits(), ..Answers::default() }));
        [probed(), probed()].into_iter().for_each(|input| sender.send(Time::default(), input));
        fetch(&sender, true, 1, &mut Gap::None);

        let queued: Vec<_> = std::iter::from_fn(|| receiver.next().ok()).map(|(_, input)| input).collect();
        assert!(matches!(queued[..], [Input::Probed(_), Input::Observed { .. }]));
        assert_eq!((coverage.count(Reason::QueueFull), receiver.load.probed_rows.load(Relaxed)), (0, 0));
    }

    #[test]
    fn routine_progress_is_shed_first_and_each_kind_of_gap_is_announced_once() {
        let coverage = Coverage::new();
        let (sender, receiver) = channel(coverage.clone());
        let inputs =
            [(true, ROUTINE_LIMIT), (true, 1), (true, 2), (false, LIMIT - ROUTINE_LIMIT), (false, 2), (false, 3)];
        let mut gap = Gap::None;
        inputs.into_iter().for_each(|(continues, partitions)| fetch(&sender, continues, partitions, &mut gap));

        let queued: Vec<_> = std::iter::from_fn(|| receiver.next().ok()).map(|(_, input)| input).collect();
        assert_eq!(queued.iter().map(rows).collect::<Vec<_>>(), [ROUTINE_LIMIT + 1, 1, LIMIT - ROUTINE_LIMIT + 1, 1]);
        assert!(matches!(
            queued[..],
            [_, Input::Gap { is_routine: true, .. }, _, Input::Gap { is_routine: false, .. }]
        ));
        assert_eq!(coverage.count(Reason::QueueFull), 4);
        assert_eq!(receiver.load.rows.load(Relaxed), 0);
    }
}
