//! The offsets at which a client may begin to fetch without having read at a broker that the capture does not see.

use std::collections::{HashMap, HashSet};

use crate::conversation::{Listed, ListedAs};
use crate::model::Holder;

const MAX_STARTS: usize = 100_000;

/// A client and a partition's index. A fetch may name its topic by an id, and the other requests by its name.
type Place = (u32, i32);

#[derive(Default)]
pub struct Starts {
    offsets: HashSet<(Place, i64)>,
    /// Stored offsets that the client has not been seen to fetch, or to find outside the log.
    untried: HashMap<Place, i64>,
}

impl Starts {
    pub fn note_stored(&mut self, holder: Holder, partition: i32, offset: i64) {
        self.add((holder.client, partition), offset);
        self.untried.insert((holder.client, partition), offset);
    }

    /// While its stored offset may be good, a reader has no need to reset. It may just want to know its lag.
    pub fn note_listed(&mut self, holder: Holder, partition: i32, Listed { what, offset }: Listed) {
        let place = (holder.client, partition);
        let is_outside = |stored: &i64| match what {
            ListedAs::LogStart => *stored < offset,
            ListedAs::HighWatermark | ListedAs::LastStable => *stored > offset,
            ListedAs::Other => false,
        };
        if self.untried.get(&place).is_none_or(is_outside) {
            self.untried.remove(&place);
            self.add(place, offset);
        }
    }

    /// Gives whether the fetch is at one of the client's starts.
    pub fn note_fetch(&mut self, holder: Holder, partition: i32, offset: i64) -> bool {
        self.untried.remove(&(holder.client, partition));
        self.offsets.contains(&((holder.client, partition), offset))
    }

    fn add(&mut self, place: Place, offset: i64) {
        if self.offsets.len() >= MAX_STARTS {
            *self = Self::default();
        }
        self.offsets.insert((place, offset));
    }
}
