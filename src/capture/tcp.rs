//! Puts the segments of one connection in order, and says what is missing between them.
//!
//! A segment waits for the bytes before it, and for those that it acknowledges. So a reply follows its request
//! whatever their order in the capture, and a loss shows even if its own side sends nothing more.

use std::collections::BTreeMap;

use super::packet::Segment;
use crate::model::Time;
use crate::wire::Side;

/// What a waiting segment costs beyond its payload.
const COST_PER_SEGMENT: usize = 128;

pub enum Piece<'a> {
    /// The client's next byte is its first.
    Opened,
    Data(&'a [u8]),
    Lost {
        count: u64,
        is_cut: bool,
    },
    Closed,
    Reset,
}

pub type Sink<'a> = &'a mut dyn FnMut(Time, Side, Piece);

#[derive(Default)]
pub struct Stream {
    /// The client's, then the broker's.
    halves: [Half; 2],
    /// Of the latest segment that has had its turn. Whatever is found missing came after it.
    pub at: Time,
    pub held_bytes: usize,
}

#[derive(Default)]
struct Half {
    /// Sequence numbers wrap, and these positions do not.
    highest: Option<i64>,
    /// The sequence number of its first byte, from the handshake.
    first: Option<u32>,
    /// Unknown for a while without a handshake, since an earlier segment may still come.
    next: Option<i64>,
    held: BTreeMap<Span, (Time, Box<[u8]>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    start: i64,
    end: i64,
    acknowledged: Option<i64>,
    is_fin: bool,
    is_reset: bool,
}

impl Stream {
    /// Whether the segment may be this connection's, with its numbers `within` so much of those before.
    pub fn fits(&self, side: Side, segment: &Segment, within: u32) -> bool {
        let (own, other) = (self.half(side), self.half(opposite(side)));
        let is_near = |half: &Half, number: u32| {
            half.highest.is_none_or(|it| (number.wrapping_sub(it as u32) as i32).unsigned_abs() <= within)
        };
        let first = segment.sequence.wrapping_add(1);
        let is_same_syn = own.first.map_or(own.next.is_none(), |known| known == first);
        (is_same_syn || !segment.is_syn)
            && is_near(own, segment.sequence)
            && segment.acknowledged.is_none_or(|it| is_near(other, it))
    }

    /// Whether [`Self::fits`] has anything to go by.
    pub fn can_compare(&self, side: Side, segment: &Segment) -> bool {
        self.half(side).highest.is_some() || segment.acknowledged.is_some()
    }

    pub fn take(&mut self, at: Time, side: Side, segment: &Segment, sink: Sink) {
        let sequence = segment.sequence.wrapping_add(segment.is_syn.into());
        let start = self.halves[side as usize].locate(sequence);
        let acknowledged = segment.acknowledged.map(|it| self.halves[opposite(side) as usize].locate(it));
        if segment.is_syn {
            let starts = [Some((side, start)), acknowledged.map(|it| (opposite(side), it))];
            for (side, start) in starts.into_iter().flatten() {
                let half = &mut self.halves[side as usize];
                if half.next.is_none() {
                    (half.first, half.next) = (Some(start as u32), Some(start));
                    (side == Side::Request).then(|| sink(at, side, Piece::Opened));
                }
            }
        }
        let end = start + (segment.payload.len() + segment.missing) as i64;
        let span = Span { start, end, acknowledged, is_fin: segment.is_fin, is_reset: segment.is_reset };
        // A repeat may acknowledge more than the segments after it do, and must not hold them up.
        let is_repeat = self.half(side).next.is_some_and(|next| start < next && end + i64::from(span.is_fin) <= next);
        if is_repeat && !span.is_reset {
            return;
        } else if self.is_ready(side, &span) {
            self.deliver(at, side, span, segment.payload, sink);
        } else {
            self.halves[side as usize].held.entry(span).or_insert_with(|| {
                self.held_bytes += COST_PER_SEGMENT + segment.payload.len();
                (at, segment.payload.into())
            });
        }
        self.deliver_ready(sink);
    }

    pub fn waiting_since(&self) -> Option<Time> {
        self.oldest().map(|(at, ..)| at)
    }

    /// Goes on without the first thing that the oldest segment waits for.
    pub fn stop_waiting(&mut self, sink: Sink) {
        let Some((at, side, span)) = self.oldest() else { return };
        let (other, other_span) = (opposite(side), self.head(opposite(side)).map(|(_, span)| span));
        let other_start = other_span.map(|span| span.start);
        let other_needed = span.acknowledged.map(|it| it.min(other_start.unwrap_or(it)));
        match (self.half(side).next, self.half(other).next) {
            (None, None) => {
                self.halves[side as usize].next = Some(span.start);
                self.halves[other as usize].next = other_start.or(span.acknowledged);
                self.at = at;
            }
            // Only one side's SYN was seen.
            (None, _) => {
                self.halves[side as usize].next =
                    Some(span.start.min(other_span.and_then(|it| it.acknowledged).unwrap_or(i64::MAX)))
            }
            (_, None) if span.acknowledged.is_some() => self.halves[other as usize].next = other_needed,
            (_, other_next) if other_needed > other_next => self.skip(other, other_needed, sink),
            (next, _) if Some(span.start) > next => self.skip(side, Some(span.start), sink),
            (_, other_next) if other_start > other_next => self.skip(other, other_start, sink),
            // Each waits for the other, as a segment that was sent again may.
            _ => self.deliver_head(side, sink),
        }
        self.deliver_ready(sink);
    }

    fn skip(&mut self, side: Side, to: Option<i64>, sink: Sink) {
        let from = std::mem::replace(&mut self.halves[side as usize].next, to);
        sink(
            self.at,
            side,
            Piece::Lost { count: to.zip(from).map_or(0, |(to, from)| to.abs_diff(from)), is_cut: false },
        );
    }

    fn deliver_ready(&mut self, sink: Sink) {
        while self.held_bytes > 0 {
            let ready = SIDES
                .into_iter()
                .filter_map(|side| Some((self.head(side).filter(|(_, span)| self.is_ready(side, span))?.0, side)));
            let Some((_, side)) = ready.min_by_key(|(at, _)| *at) else { return };
            self.deliver_head(side, sink);
        }
    }

    fn deliver_head(&mut self, side: Side, sink: Sink) {
        if let Some((span, (at, payload))) = self.halves[side as usize].held.pop_first() {
            self.held_bytes -= COST_PER_SEGMENT + payload.len();
            self.deliver(at, side, span, &payload, sink);
        }
    }

    fn deliver(&mut self, at: Time, side: Side, span: Span, payload: &[u8], sink: Sink) {
        self.at = self.at.max(at);
        let half = &mut self.halves[side as usize];
        let next = half.next.unwrap_or(span.start).max(span.start);
        half.next = Some(next.max(span.end + i64::from(span.is_fin)));
        if span.is_reset {
            return sink(self.at, side, Piece::Reset);
        }
        if let Some(new) = payload.get((next - span.start) as usize..).filter(|new| !new.is_empty()) {
            sink(self.at, side, Piece::Data(new));
        }
        let missing = span.end - next.max(span.start + payload.len() as i64);
        (missing > 0).then(|| sink(self.at, side, Piece::Lost { count: missing as u64, is_cut: true }));
        (span.is_fin && next <= span.end).then(|| sink(self.at, side, Piece::Closed));
    }

    fn is_ready(&self, side: Side, span: &Span) -> bool {
        Some(span.start) <= self.half(side).next && span.acknowledged <= self.half(opposite(side)).next
    }

    fn oldest(&self) -> Option<(Time, Side, Span)> {
        let heads = SIDES.into_iter().filter_map(|side| self.head(side).map(|(at, span)| (at, side, span)));
        heads.min_by_key(|(at, ..)| *at)
    }

    fn head(&self, side: Side) -> Option<(Time, Span)> {
        self.half(side).held.first_key_value().map(|(span, (at, _))| (*at, *span))
    }

    fn half(&self, side: Side) -> &Half {
        &self.halves[side as usize]
    }
}

impl Half {
    fn locate(&mut self, number: u32) -> i64 {
        let highest = self.highest.get_or_insert(number.into());
        let position = *highest + i64::from(number.wrapping_sub(*highest as u32) as i32);
        *highest = position.max(*highest);
        position
    }
}

pub const SIDES: [Side; 2] = [Side::Request, Side::Reply];

fn opposite(side: Side) -> Side {
    SIDES[1 - side as usize]
}
