//! A capture file, and the segments of one connection.

use std::net::SocketAddr;
use std::time::Duration;

use super::Cuts;
use crate::capture::packet::Segment;
use crate::capture::tcp::{Piece, SIDES, Stream};
use crate::capture::{Capture, Cluster, Error, Found};
use crate::engine::{Engine, Input, Settings};
use crate::model::Time;
use crate::wire::Side;

/// The sequence number of each side's SYN. The broker's wrap around.
const SYN: [u32; 2] = [7, u32::MAX - 100];

pub fn capture(input: &[u8]) {
    let Some((cuts, file)) = Cuts::take(input) else { return };
    let (mut engine, mut now) = (Engine::new(Settings::default()), Time::default());
    let whole = read(file, Cuts::NONE, |at, input| {
        now = now.max(at);
        engine.step(now, input);
        engine.step(now, Input::Tick);
    });
    let cut = read(file, cuts, |_, _| {});
    assert_eq!((whole.0, whole.1.ok()), (cut.0, cut.1.ok()));
}

/// Gives the times of all that was found.
fn read(file: &[u8], cuts: Cuts, mut take: impl FnMut(Time, Input)) -> (Vec<Time>, Result<bool, Error>) {
    let (mut capture, mut times, mut waiting) =
        (Capture::new(vec![9092..=9092], Cluster::default()), Vec::new(), Vec::new());
    let mut sink = |at: Time, found: Found| {
        times.push(at);
        if let Found::Input(input) = found {
            take(at, input);
        }
    };
    let outcome = cuts.pieces(file).try_for_each(|piece| {
        waiting.extend(piece);
        let mut rest = &waiting[..];
        let outcome = capture.read(&mut rest, &mut sink);
        waiting = rest.to_vec();
        outcome
    });
    let outcome = outcome.and(capture.finish(&waiting, &mut sink));
    (times, outcome)
}

/// Each five bytes are a segment: flags, where it starts, its length, how much of it was cut, and what it acknowledges.
/// Every byte of the streams is its own offset, so it shows whether each comes out once and in its place.
pub fn reassembly(input: &[u8]) {
    let (mut stream, mut now, address) = (Stream::default(), Time::default(), SocketAddr::from(([10, 0, 0, 1], 1)));
    let (mut reached, mut is_captured) = ([0usize; 2], [[false; 512]; 2]);
    let mut sink = |is_captured: &[[bool; 512]; 2], side: Side, piece: Piece| {
        let next = &mut reached[side as usize];
        match piece {
            Piece::Data(bytes) => {
                assert!(bytes.iter().zip(*next..).all(|(byte, offset)| *byte == offset as u8));
                *next += bytes.len();
            }
            Piece::Lost { count, is_cut } => {
                let lost = *next..*next + count as usize;
                assert!(count > 0 && (is_cut || !is_captured[side as usize][lost.clone()].contains(&true)));
                *next = lost.end;
            }
            _ => {}
        }
    };
    let number = |side: usize, offset: u8| SYN[side].wrapping_add(1 + u32::from(offset));
    let (from, to, payload) = (address, address, &[][..]);
    let (is_fin, is_reset, has_options, missing) = Default::default();
    let (sequence, acknowledged) = (SYN[1], Some(number(0, 0)));
    let answer =
        Segment { from, to, sequence, acknowledged, is_syn: true, is_fin, is_reset, has_options, payload, missing };
    stream.take(now, Side::Reply, &answer, &mut |_, _, _| {});
    for &[flags, start, length, cut, acknowledged] in input.as_chunks().0 {
        let (side, kept) = (usize::from(flags & 1), usize::from(length.saturating_sub(cut)));
        let payload = Vec::from_iter((usize::from(start)..).take(kept).map(|offset| offset as u8));
        is_captured[side][start.into()..][..kept].fill(true);
        let (sequence, acknowledged) = (number(side, start), (flags & 2 == 0).then(|| number(1 - side, acknowledged)));
        let segment = Segment {
            sequence,
            acknowledged,
            is_syn: false,
            payload: &payload,
            missing: usize::from(length) - kept,
            ..answer
        };
        now = now + Duration::from_millis((flags >> 4).into());
        stream.take(now, SIDES[side], &segment, &mut |_, side, piece| sink(&is_captured, side, piece));
        (flags & 4 != 0).then(|| stream.stop_waiting(&mut |_, side, piece| sink(&is_captured, side, piece)));
    }
    while stream.waiting_since().is_some() {
        stream.stop_waiting(&mut |_, side, piece| sink(&is_captured, side, piece));
    }
    assert_eq!(stream.held_bytes, 0);
    assert!(reached.iter().zip(is_captured).all(|(reached, is_captured)| !is_captured[*reached..].contains(&true)));
}
