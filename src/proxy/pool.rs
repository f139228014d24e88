//! Read buffers that connections borrow only while they have bytes to move.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Buffer size decides the CPU cost per byte: 16 KiB costs three times as much as this.
pub const LARGE_BYTES: usize = 256 << 10;
/// A peer that stops reading keeps its buffer. Once half of the pool is out, further ones are small, and shrink with
/// what is left. The smallest comes with every connection.
const SMALL_BYTES: RangeInclusive<usize> = 1 << 10..=16 << 10;
const MAX_SPARE: usize = 8;

static POOL: Mutex<Pool> = Mutex::new(Pool { spare: Vec::new(), lent: 0, size: usize::MAX });

struct Pool {
    spare: Vec<Box<[u8]>>,
    /// In bytes.
    lent: usize,
    size: usize,
}

pub struct Buffer(pub Box<[u8]>);

pub fn limit_to(bytes: usize) {
    pool().size = bytes;
}

impl Buffer {
    pub fn borrow() -> Self {
        let mut pool = pool();
        let small = (pool.size.saturating_sub(pool.lent) / 64).clamp(*SMALL_BYTES.start(), *SMALL_BYTES.end());
        let length = if pool.lent <= pool.size / 2 { LARGE_BYTES } else { small };
        pool.lent += length;
        Self(pool.spare.pop_if(|_| length == LARGE_BYTES).unwrap_or_else(|| vec![0; length].into()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut pool = pool();
        pool.lent -= self.0.len();
        if self.0.len() == LARGE_BYTES && pool.spare.len() < MAX_SPARE {
            pool.spare.push(std::mem::take(&mut self.0));
        }
    }
}

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}
