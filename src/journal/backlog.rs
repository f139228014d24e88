//! The records that wait for the journal, in bounded memory.

use std::collections::VecDeque;
use std::time::Instant;

use super::entry::Draft;

/// Half an hour of 100 busy partitions, and far longer of what is not routine.
pub const MAX_BYTES: usize = 8 << 20;
/// Well under a broker's default limit, even if it did not compress at all.
const MAX_BATCH_BYTES: usize = 512 << 10;

pub struct Waiting {
    pub draft: Draft,
    pub sequence: u64,
    pub since: Instant,
    pub is_last: bool,
}

#[derive(Default)]
pub struct Backlog {
    records: VecDeque<Waiting>,
    bytes: usize,
    sequence: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES / 2
    }

    /// Returns whether others had to go: the oldest that are routine, and then the oldest.
    pub fn push(&mut self, draft: Draft, since: Instant, is_last: bool) -> bool {
        self.sequence += 1;
        self.bytes += draft.json.len();
        self.records.push_back(Waiting { draft, sequence: self.sequence, since, is_last });
        let is_over = self.bytes > MAX_BYTES;
        for spares_news in [true, false].into_iter().filter(|_| is_over) {
            self.records.retain(|record| {
                let stays = self.bytes <= MAX_BYTES / 4 * 3 || (spares_news && !record.draft.is_routine);
                self.bytes -= if stays { 0 } else { record.draft.json.len() };
                stays
            });
        }
        is_over
    }

    /// The partitions, of so many, for which something waits.
    pub fn partitions(&self, count: u32) -> Vec<i32> {
        let mut partitions: Vec<i32> = self.records.iter().map(|record| record.partition(count)).collect();
        partitions.sort_unstable();
        partitions.dedup();
        partitions
    }

    /// The oldest for a partition, as many as make a batch.
    pub fn batch(&self, partition: i32, count: u32) -> Vec<&Waiting> {
        let mut bytes = 0;
        let own = self.records.iter().filter(|record| record.partition(count) == partition);
        own.take_while(|record| {
            let is_first = bytes == 0;
            bytes += record.draft.json.len();
            is_first || bytes <= MAX_BATCH_BYTES
        })
        .collect()
    }

    /// `sequences` ascend.
    pub fn remove(&mut self, sequences: &[u64]) {
        self.records.retain(|record| sequences.binary_search(&record.sequence).is_err());
        self.bytes = self.records.iter().map(|record| record.draft.json.len()).sum();
    }
}

impl Waiting {
    fn partition(&self, count: u32) -> i32 {
        partition_of(&self.draft.key, count)
    }
}

pub fn partition_of(key: &str, count: u32) -> i32 {
    (crc32c::crc32c(key.as_bytes()) % count.max(1)) as i32
}
