//! A bounded queue of records to one writer. Whoever sends never waits, unless it tells of the past.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::PackedRecord;
use crate::coverage::Coverage;
use crate::model::{BlindSpot, Part};

const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(2);

pub struct Batch {
    pub records: Vec<PackedRecord>,
    /// It holds the whole latest state, so nothing before it is needed to know that.
    pub is_snapshot: bool,
}

#[derive(Default)]
struct Shared {
    bytes: AtomicUsize,
    batches: AtomicUsize,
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
        // The outlets share their records, so each may hold the whole part.
        let is_full = || self.shared.bytes.load(Relaxed) >= self.coverage.budget.of(Part::Records);
        let has_writer = || Arc::strong_count(&self.shared) > 1;
        while is_full() && self.coverage.time.is_past() && has_writer() {
            std::thread::sleep(LOOK_FOR_ROOM_EVERY);
        }
        if is_full() {
            self.shared.wants_snapshot.store(true, Relaxed);
            return self.coverage.report(self.when_full.clone());
        }
        self.shared.bytes.fetch_add(batch.bytes(), Relaxed);
        self.shared.batches.fetch_add(1, Relaxed);
        // If the writer has died, the bytes pile up, and that is reported above.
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
        self.shared.bytes.fetch_sub(batch.bytes(), Relaxed);
        self.shared.batches.fetch_sub(1, Relaxed);
        Ok(batch)
    }

    pub fn is_empty(&self) -> bool {
        self.shared.batches.load(Relaxed) == 0
    }

    pub fn ask_for_snapshot(&self) {
        self.shared.wants_snapshot.store(true, Relaxed);
    }
}

impl Batch {
    pub fn of(records: impl IntoIterator<Item = impl Into<PackedRecord>>) -> Self {
        Self { records: records.into_iter().map(Into::into).collect(), is_snapshot: false }
    }

    /// A snapshot is sent only once it has been asked for, and must get through however large it is.
    fn bytes(&self) -> usize {
        if self.is_snapshot { 0 } else { self.records.iter().map(PackedRecord::bytes).sum() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::{checkpoint, position};
    use crate::model::{Reason, Time, TimeSource};

    #[test]
    fn a_full_outlet_drops_the_present_and_holds_up_the_past() {
        let record = PackedRecord::from(checkpoint("a", 1, [position(0, 100, 1)]));
        for (time, expected) in [(TimeSource::default(), 1), (TimeSource::of_packets(Time::default()), 2)] {
            let (outlet, inbox) = channel(Coverage::on(time), BlindSpot::new(Reason::OutputBlocked, ""));
            let batch = |count: usize| Batch::of(vec![record.clone(); count]);
            outlet.send(batch(outlet.coverage.budget.of(Part::Records).div_ceil(record.bytes())));
            let (last, (is_sending, sent)) = (batch(1), mpsc::channel::<()>());
            std::thread::spawn(move || drop((outlet.send(last), is_sending)));
            _ = sent.recv_timeout(if expected == 1 { Duration::MAX } else { Duration::from_millis(200) });
            assert_eq!(std::iter::from_fn(|| inbox.next(Duration::MAX).ok()).count(), expected);
        }
    }
}
