//! A bounded queue of records to one writer. Whoever sends never waits, unless it tells of the past.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::Record;
use crate::coverage::Coverage;
use crate::model::BlindSpot;

/// A batch of any size is taken while fewer rows than this wait, so that a large snapshot gets through.
const MAX_WAITING_ROWS: usize = 100_000;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(2);

pub struct Batch {
    pub records: Vec<Record>,
    /// It holds the whole latest state, so nothing before it is needed to know that.
    pub is_snapshot: bool,
}

#[derive(Default)]
struct Shared {
    rows: AtomicUsize,
    wants_snapshot: AtomicBool,
}

pub struct Outlet {
    sender: mpsc::Sender<Batch>,
    shared: Arc<Shared>,
    coverage: Coverage,
    when_full: BlindSpot,
}

pub struct Inbox {
    receiver: mpsc::Receiver<Batch>,
    shared: Arc<Shared>,
}

pub fn channel(coverage: Coverage, when_full: BlindSpot) -> (Outlet, Inbox) {
    let (sender, receiver) = mpsc::channel();
    let shared = Arc::new(Shared::default());
    (Outlet { sender, shared: shared.clone(), coverage, when_full }, Inbox { receiver, shared })
}

impl Outlet {
    pub(super) fn send(&self, batch: Batch) {
        let is_full = || self.shared.rows.load(Relaxed) >= MAX_WAITING_ROWS;
        let has_writer = || Arc::strong_count(&self.shared) > 1;
        while is_full() && self.coverage.time.is_past() && has_writer() {
            std::thread::sleep(LOOK_FOR_ROOM_EVERY);
        }
        if is_full() {
            self.shared.wants_snapshot.store(true, Relaxed);
            return self.coverage.report(self.when_full.clone());
        }
        self.shared.rows.fetch_add(batch.rows(), Relaxed);
        // If the writer has died, the rows pile up, and that is reported above.
        _ = self.sender.send(batch);
    }

    /// Whether the writer has asked for a snapshot, or has missed something, since the last call.
    pub(super) fn take_wish_for_snapshot(&self) -> bool {
        self.shared.wants_snapshot.swap(false, Relaxed)
    }
}

impl Inbox {
    pub fn next(&self, patience: Duration) -> Result<Batch, RecvTimeoutError> {
        let batch = self.receiver.recv_timeout(patience)?;
        self.shared.rows.fetch_sub(batch.rows(), Relaxed);
        Ok(batch)
    }

    pub fn is_empty(&self) -> bool {
        self.shared.rows.load(Relaxed) == 0
    }

    pub fn ask_for_snapshot(&self) {
        self.shared.wants_snapshot.store(true, Relaxed);
    }
}

impl Batch {
    fn rows(&self) -> usize {
        self.records.iter().map(Record::rows).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::{checkpoint, position};
    use crate::model::{Reason, Time, TimeSource};

    #[test]
    fn a_full_outlet_drops_the_present_and_holds_up_the_past() {
        let record = checkpoint("a", 1, [position(0, 100, 1)]);
        for (time, expected) in [(TimeSource::default(), 1), (TimeSource::of_packets(Time::default()), 2)] {
            let (outlet, inbox) = channel(Coverage::on(time), BlindSpot::new(Reason::OutputBlocked, ""));
            let batch = |rows: usize| Batch { records: vec![record.clone(); rows], is_snapshot: false };
            outlet.send(batch(MAX_WAITING_ROWS));
            let (last, (is_sending, sent)) = (batch(1), mpsc::channel::<()>());
            std::thread::spawn(move || drop((outlet.send(last), is_sending)));
            _ = sent.recv_timeout(if expected == 1 { Duration::MAX } else { Duration::from_millis(200) });
            assert_eq!(std::iter::from_fn(|| inbox.next(Duration::MAX).ok()).count(), expected);
        }
    }
}
