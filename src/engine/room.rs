//! What the engine lets go of when its part of the memory budget is full. There is one order for all that it keeps.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::{Holder, Time};

/// Of what is shared out, a client or an address may have one part in so many before it must give way to the others.
const SHARE: usize = 4;

/// The lowest goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    pub standing: Standing,
    /// The [magnitude] of the time for which it was in use. What a flood makes is used only for a moment.
    pub lasted: u32,
    pub active_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Such as a commit that no reader has used, or a client that has gone.
    #[default]
    Unread,
    WasRead,
    IsRead,
    HasLoss,
}

/// Something that can be let go of as a whole.
pub struct Holding<T> {
    pub worth: Worth,
    pub holder: Holder,
    pub size: usize,
    pub what: T,
}

impl<T> Holding<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Holding<U> {
        Holding { worth: self.worth, holder: self.holder, size: self.size, what: change(self.what) }
    }
}

/// 0 under a tenth of a second, and one more for each tenfold of that.
pub fn magnitude(span: Duration) -> u32 {
    (span.as_millis() / 10).max(1).ilog10()
}

/// What must go for the rest to take nine tenths of `room`: first from clients that hold more than their share, then
/// from such addresses, and then from anybody.
pub fn least_worth<T: Ord>(mut all: Vec<Holding<T>>, room: usize) -> Vec<T> {
    all.sort_unstable_by(|a, b| (a.worth, &a.what).cmp(&(b.worth, &b.what)));
    let mut excess = all.iter().map(|it| it.size).sum::<usize>().saturating_sub(room - room / 10);
    let mut doomed = Vec::new();
    let levels: [fn(Holder) -> u32; 2] = [|holder| holder.client, |holder| holder.address];
    for name in levels {
        let mut held: HashMap<u32, usize> = HashMap::new();
        all.iter()
            .filter(|it| name(it.holder) != 0)
            .for_each(|it| *held.entry(name(it.holder)).or_default() += it.size);
        let is_over = |it: &mut Holding<T>| {
            let own = held.get_mut(&name(it.holder)).filter(|own| excess > 0 && **own > room / SHARE);
            own.map(|own| (*own, excess) = (*own - it.size, excess.saturating_sub(it.size))).is_some()
        };
        doomed.extend(all.extract_if(.., is_over).map(|it| it.what));
    }
    for Holding { size, what, .. } in all {
        doomed.extend((excess > 0).then_some(what));
        excess = excess.saturating_sub(size);
    }
    doomed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each takes 10, and is its place in `holders`, of which the first is worth least.
    fn doomed(holders: &[(u32, u32)], room: usize) -> Vec<usize> {
        let holding = |(what, &(address, client))| {
            let worth = Worth { lasted: what as u32, ..Worth::default() };
            Holding { worth, holder: Holder { address, client }, size: 10, what }
        };
        least_worth(holders.iter().enumerate().map(holding).collect(), room)
    }

    #[test]
    fn those_over_their_share_give_way_first_and_then_what_is_worth_least() {
        let apart = [1, 2, 3, 4, 5, 6, 7, 8].map(|number| (number, number));
        assert_eq!(doomed(&apart, 70), [0, 1]);
        assert_eq!(doomed(&[&apart[..4], &[(9, 9); 4]].concat(), 70), [4, 5]);
        assert_eq!(doomed(&[&apart[..4], &[10, 11, 12, 13].map(|client| (9, client))].concat(), 70), [4, 5]);
        assert_eq!(doomed(&[&apart[..6], &[(9, 9); 2]].concat(), 70), [6, 0]);
        assert_eq!(doomed(&[&apart[..4], &[(0, 0); 4]].concat(), 70), [0, 1]);
    }
}
