//! What the fuzz targets check. `scripts/fuzz` runs them under libFuzzer, and [`tests`] on seeded mutations.
//!
//! Each takes any bytes, and panics if a promise is broken. For most, the first two say where the rest is cut.

mod capture;
mod conversation;
mod files;
mod rewriter;
mod scanner;
#[cfg(test)]
mod tests;

use crate::wire::Side;
use crate::wire::frame::split_off;

type Target = fn(&[u8]);

pub const TARGETS: &[(&str, Target)] = &[
    ("scanner", scanner::scanner),
    ("conversation", conversation::conversation),
    ("rewriter", rewriter::rewriter),
    ("capture", capture::capture),
    ("reassembly", capture::reassembly),
    ("plan", files::plan),
    ("state", files::state),
    ("journal", crate::hub::fuzz::journal),
];

/// Parts one turn of a connection from the next. Unlike a length, it survives an insertion.
const TURN: &[u8] = b"\xfa\xfb\xfc";
/// In a turn's first byte. Its upper half is how long after the turn before it comes.
const FROM_BROKER: u8 = 1;
const LACKS_SIZE: u8 = 2;

/// The lengths of the pieces, used in turn.
#[derive(Clone, Copy, PartialEq)]
struct Cuts([usize; 2]);

impl Cuts {
    const NONE: Self = Self([usize::MAX; 2]);

    fn take(input: &[u8]) -> Option<(Self, &[u8])> {
        input.split_first_chunk().map(|(lengths, rest)| (Self(lengths.map(|length| usize::from(length) + 1)), rest))
    }

    fn pieces(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.0.into_iter().cycle().map_while(move |length| split_off(&mut bytes, length))
    }

    /// Parts what the pump might splice from what it reads, and gives other bytes for the first. Uncut, all is read.
    fn splice(self, piece: &[u8], ignored: usize) -> (Vec<u8>, &[u8]) {
        let (spliced, read) = piece.split_at(if self == Self::NONE { 0 } else { ignored.min(piece.len()) });
        (spliced.iter().map(|byte| !byte).collect(), read)
    }
}

/// What one side sends before the other speaks again.
struct Turn {
    side: Side,
    pause: std::time::Duration,
    bytes: Vec<u8>,
}

fn turns(mut input: &[u8]) -> Vec<Turn> {
    let mut turns = Vec::new();
    while let Some((&flags, rest)) = input.split_first() {
        let end = rest.windows(TURN.len()).position(|window| window == TURN).unwrap_or(rest.len());
        let size = (end as u32).to_be_bytes();
        turns.push(Turn {
            side: if flags & FROM_BROKER == 0 { Side::Request } else { Side::Reply },
            pause: std::time::Duration::from_millis(8 << (flags >> 4)) * u32::from(flags >> 4),
            bytes: [if flags & LACKS_SIZE == 0 { &[][..] } else { &size }, &rest[..end]].concat(),
        });
        input = rest.get(end + TURN.len()..).unwrap_or_default();
    }
    turns
}
