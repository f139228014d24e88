//! Bounds the work for each period of the journal's past, so that a large hub catches up about as fast as it can read.
//!
//! Runs that begin, end or go back are judged as they come. But of a reader that simply reads on, only the last advance
//! matters, and nobody is waiting for its position. A hub with few positions is never held back.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::engine::{Advance, Input, Position, Sidecar};
use crate::model::{Name, bytes_of, name_bytes};

/// `export --at` gets a commit from every such period, of the positions that were reported in it.
pub const PERIOD: SignedDuration = SignedDuration::from_secs(30);
pub const ROWS_A_PERIOD: usize = 5_000;

pub struct Past {
    rows_a_period: usize,
    period_began_at: Timestamp,
    advances_left: usize,
    pub positions_left: usize,
    held: BTreeMap<Key, Held>,
    bytes_left: usize,
}

/// The reader's name, the sidecar's process, and what else tells its topics apart.
type Key = (Option<Name>, u64, [Option<Name>; 3]);

/// The advances of one reader on one topic, which the position names.
struct Held {
    sidecar: Arc<Sidecar>,
    names: Box<Position>,
    partitions: Vec<i32>,
    rows: Box<[u8]>,
}

impl Past {
    pub fn new(rows_a_period: usize, bytes_left: usize) -> Self {
        let (period_began_at, advances_left, positions_left, held) = Default::default();
        Self { rows_a_period, period_began_at, advances_left, positions_left, held, bytes_left }
    }

    pub fn advance_to(&mut self, now: Timestamp) {
        if now.duration_since(self.period_began_at) >= PERIOD {
            self.period_began_at = now;
            [self.advances_left, self.positions_left] = [self.rows_a_period; 2];
        }
    }

    /// Gives them back if there is time for them now, or no room to hold them.
    pub fn hold(&mut self, sidecar: Arc<Sidecar>, names: Box<Position>, mut rows: Vec<Advance>) -> Option<Input> {
        let key = (name_of(&names), sidecar.boot, [&names.cluster_id, &names.group, &names.topic].map(Clone::clone));
        let mut partitions = Vec::from_iter(rows.iter().map(|row| row.partition));
        let older = self.held.remove(&key).inspect(|older| self.bytes_left += older.bytes());
        if let Some(older) = older.filter(|older| older.partitions != partitions) {
            partitions.sort_unstable();
            let is_last = |row: &Advance| partitions.binary_search(&row.partition).is_err();
            rows.extend(Advance::unpack_all(&older.rows).into_iter().filter(is_last));
            partitions = rows.iter().map(|row| row.partition).collect();
        }
        if let Some(left) = self.advances_left.checked_sub(rows.len()) {
            self.advances_left = left;
            return Some(Input::Advanced(sidecar, names, rows));
        }
        let held = Held { sidecar, names, partitions, rows: Advance::pack_all(rows) };
        let Some(left) = self.bytes_left.checked_sub(held.bytes()) else { return Some(held.into()) };
        self.bytes_left = left;
        self.held.insert(key, held);
        None
    }

    /// Those that must come before this position: what one sidecar has said of its reader, or what all have.
    pub fn release(&mut self, position: &Position, boot: Option<u64>) -> Vec<Input> {
        let name = name_of(position);
        let after = self.held.range((name.clone(), boot.unwrap_or(0), Default::default())..).map(|(key, _)| key);
        let keys = Vec::from_iter(after.take_while(|key| key.0 == name && boot.is_none_or(|it| it == key.1)).cloned());
        let released = keys.iter().filter_map(|key| self.held.remove(key));
        released.inspect(|held| self.bytes_left += held.bytes()).map(Into::into).collect()
    }

    pub fn release_all(self) -> impl Iterator<Item = Input> {
        self.held.into_values().map(Into::into)
    }
}

impl Held {
    fn bytes(&self) -> usize {
        let Position { cluster_id, group, client_id, topic, .. } = &*self.names;
        let names = name_bytes([cluster_id, group, client_id, topic].into_iter().flatten());
        2 * size_of::<Position>() + names + bytes_of(&self.partitions) + self.rows.len()
    }
}

impl From<Held> for Input {
    fn from(Held { sidecar, names, rows, .. }: Held) -> Self {
        Self::Advanced(sidecar, names, Advance::unpack_all(&rows))
    }
}

fn name_of(position: &Position) -> Option<Name> {
    position.group.clone().or_else(|| position.client_id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(group: &str) -> Position {
        Position { group: Some(group.into()), topic: Some("orders".into()), ..Position::default() }
    }

    /// Each row is a partition and how far its reader has got.
    fn hold(past: &mut Past, group: &str, boot: u64, rows: &[(i32, i64)]) -> Vec<(i32, i64)> {
        let (run, records_end, has_read_on, commit, fetch_offset, fetched_at) = Default::default();
        let (high_watermark, last_stable_offset, bounds_seen_at, lag, waiting_since_millis) = Default::default();
        let advance = |&(partition, position)| Advance {
            partition,
            run,
            position,
            records_end,
            has_read_on,
            commit,
            fetch_offset,
            fetched_at,
            high_watermark,
            last_stable_offset,
            bounds_seen_at,
            lag,
            waiting_since_millis,
        };
        let sidecar = Arc::new(Sidecar { boot, instance: "pod".into(), is_present: true.into() });
        rows_of(past.hold(sidecar, names(group).into(), rows.iter().map(advance).collect()))
    }

    fn rows_of(inputs: impl IntoIterator<Item = Input>) -> Vec<(i32, i64)> {
        let rows = inputs.into_iter().flat_map(|it| if let Input::Advanced(.., rows) = it { rows } else { panic!() });
        rows.map(|row| (row.partition, row.position)).collect()
    }

    #[test]
    fn beyond_a_periods_rows_only_the_last_advance_of_each_position_comes_out() {
        let mut past = Past::new(2, 1 << 20);
        past.advance_to(Timestamp::UNIX_EPOCH + PERIOD);
        assert_eq!(hold(&mut past, "a", 1, &[(0, 10), (1, 10)]), [(0, 10), (1, 10)]);
        let later = [("a", 1, &[(0, 20), (1, 20)][..]), ("a", 1, &[(1, 30)]), ("a", 2, &[(2, 40)])];
        for (group, boot, rows) in later.into_iter().chain([("a", 3, &[(3, 50)][..]), ("b", 1, &[(0, 60)])]) {
            assert_eq!(hold(&mut past, group, boot, rows), []);
        }
        assert_eq!(rows_of(past.release(&names("a"), Some(2))), [(2, 40)]);
        assert_eq!(rows_of(past.release(&names("a"), None)), [(1, 30), (0, 20), (3, 50)]);
        assert_eq!(rows_of(past.release_all()), [(0, 60)]);
    }

    #[test]
    fn what_there_is_no_room_for_is_not_held_back() {
        let mut past = Past::new(0, 10_000);
        let held = (0..100).filter(|boot| hold(&mut past, "a", *boot, &[(0, 1)]).is_empty()).count();
        assert!((1..20).contains(&held), "{held}");
        assert_eq!((past.release(&names("a"), None).len(), past.bytes_left), (held, 10_000));
    }
}
