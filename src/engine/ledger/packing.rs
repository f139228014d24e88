//! Accounts and positions as bytes, in about a sixth of their memory. The bytes never leave the process.
//!
//! A position's offsets lie close together, and so do its times, so each is written as the difference from the one
//! before. Most values are then zero, false or absent, and those take one bit.

use std::sync::Arc;

use jiff::Timestamp;

use super::account::{Account, Attribution, Fetches, Members, Recalled, Report, Source};
use super::ranges::{Ranges, Span, Status};
use super::rhythm::Rhythm;
use super::run::{Commit, End, Ending, EpochEnd, Origin, Refusal, Run, Sidecar, Sight, Stage, StartedBy, Told};
use crate::conversation::Library;
use crate::engine::damage::Range;
use crate::model::{ErrorCode, Mark, Name, Time, Timeline, TopicId};

/// Bytes, and the last offset and time in them.
#[derive(Default)]
pub struct Stream<'a, B> {
    pub bytes: B,
    offset: i64,
    micros: i64,
    /// The next bit of the byte of flags that is in use, or 0 if that is full.
    bit: u8,
    /// Where that byte is while it is written, and its value while it is read.
    flags: usize,
    /// What is kept beside the bytes. Any other name is written out, and there must be no other sidecar.
    name: Option<&'a Name>,
    sidecar: Option<&'a Arc<Sidecar>>,
}

impl<'a, B: Default> Stream<'a, B> {
    pub fn new(bytes: B, name: Option<&'a Name>, sidecar: Option<&'a Arc<Sidecar>>) -> Self {
        Self { bytes, name, sidecar, ..Self::default() }
    }
}

/// A large proxy packs an account for each row that it sees, which is too often for serde.
pub trait Pack: Sized {
    fn pack(&self, out: &mut Stream<Vec<u8>>);
    /// Only of what [`Self::pack`] has written.
    fn unpack(input: &mut Stream<&[u8]>) -> Self;
}

/// Every field must be named: those that are kept, and after `but` those that are not.
macro_rules! pack_by_field {
    ($($type:ident { $($field:tt)* } $(but { $($other:ident)* })?;)*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                $(self.$field.pack(out);)*
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Self {
                Self { $($field: Pack::unpack(input),)* $($($other: Default::default(),)*)? }
            }
        }
    )*};
}
pub(crate) use pack_by_field;

pack_by_field! {
    Account { settled recalled runs reports fetches client_id active_at confirmed_at changed_at shown_at }
        but { shares trouble };
    Run {
        id version topic client_id sidecar library member generations group_size origin started_by refusal epoch_end
        stage is_reset epoch log from highest_commit commit position sent records_end is_voided was_voided has_read_on
        has_progress sight began_at reset_at end is_settled
    };
    Told { offset has_epoch coordinator is_after_failover };
    Refusal { offset at count is_by_broker };
    EpochEnd { epoch end };
    End { at how };
    Commit { offset at epoch metadata coordinator retention_seconds is_undated };
    Report { commit at topic source members is_after_failover is_repeated is_after_deletion log ends_at };
    Fetches {
        attribution read_committed names_topic_id has_caught_up offset delivered resumed_at backlog asked_at
        answered_at since moved_at rhythm timeline
    };
    Recalled { at topic ranges };
    Span { from to status };
    Timeline { marks end floor coarseness };
    Rhythm { 0 };
    ErrorCode { 0 };
}

/// Each variant has a number, and at most one value.
macro_rules! by_variant {
    ($($type:ident { $($number:literal $variant:ident $(($value:ident))?)* })*) => {$(
        impl Pack for $type {
            #[inline]
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                match self {$(
                    Self::$variant $(($value))? => {
                        u64::pack(&$number, out);
                        $($value.pack(out);)?
                    }
                )*}
            }

            #[inline]
            fn unpack(input: &mut Stream<&[u8]>) -> Self {
                match u64::unpack(input) {
                    $($number => Self::$variant $(({ let $value = Pack::unpack(input); $value }))?,)*
                    _ => unreachable!("no such variant was packed"),
                }
            }
        }
    )*};
}

by_variant! {
    Attribution { 0 Configured 1 Confirmed 2 Probable 3 Ambiguous 4 Unknown }
    Ending { 0 Continued 1 Revoked 2 Left(why) 3 PollTimeout(why) 4 Expelled(error) 5 Vanished 6 CutOff }
    Library { 0 Java 1 Librdkafka 2 Other }
    Members { 0 Unknown 1 None 2 OnThisTopic 3 OnOtherTopics }
    Origin { 0 Unseen 1 Stored(told) 2 Position(offset) 3 Tool 4 FormerOwner }
    Sight { 0 Whole 1 LacksProgress 2 LacksCommit 3 LacksAnything }
    Source { 0 Client 1 Probe 2 Poll 3 Memory }
    Stage { 0 Waiting 1 Asked 2 Located 3 Served }
    StartedBy { 0 Coordinator 1 OwnOffset 2 Seek }
    Status { 0 Unwatched 1 Skipped 2 Deleted 3 Recovered 4 Consumed }
}

/// With `$stream` for the stream, what each is packed as, and how it is made again from `$packed`.
macro_rules! by_way_of {
    ($($type:ty: |$value:ident, $stream:tt| $to:expr, |$packed:ident: $way:ty| $from:expr;)*) => {$(
        impl Pack for $type {
            #[inline(always)]
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                let ($value, $stream) = (self, &mut *out);
                let way: $way = $to;
                way.pack(out);
            }

            #[inline(always)]
            fn unpack(input: &mut Stream<&[u8]>) -> Self {
                let ($packed, $stream): ($way, _) = (Pack::unpack(input), input);
                $from
            }
        }
    )*};
}

by_way_of! {
    u16: |it, _| u64::from(*it), |number: u64| number as u16;
    u32: |it, _| u64::from(*it), |number: u64| number as u32;
    i16: |it, _| difference(i64::from(*it), &mut 0), |step: u64| sum(step, &mut 0) as i16;
    i32: |it, _| difference(i64::from(*it), &mut 0), |step: u64| sum(step, &mut 0) as i32;
    i64: |it, last| difference(*it, &mut last.offset), |step: u64| sum(step, &mut last.offset);
    Time: |it, last| difference(it.micros(), &mut last.micros), |step: u64| Self::of_micros(sum(step, &mut last.micros));
    Timestamp: |it, last| difference(it.as_microsecond(), &mut last.micros),
        |step: u64| Self::from_microsecond(sum(step, &mut last.micros)).unwrap_or_default();
    Mark: |it, last| (it.offset, difference(it.unix_millis, &mut (last.micros / 1000))),
        |pair: (i64, u64)| Self { offset: pair.0, unix_millis: sum(pair.1, &mut (last.micros / 1000)) };
    [u32; 3]: |it, _| (it[0], (it[1], it[2])), |all: (u32, (u32, u32))| [all.0, all.1.0, all.1.1];
    Range: |it, _| (it.from(), it.to()),
        |ends: (i64, i64)| Self::new(ends.0, ends.1).unwrap_or_else(|| unreachable!("no empty range was packed"));
}

/// From the `last` value, which it replaces. The sign is the lowest bit, so that a small one is short.
#[inline(always)]
fn difference(value: i64, last: &mut i64) -> u64 {
    let step = value.wrapping_sub(std::mem::replace(last, value));
    ((step << 1) ^ (step >> 63)) as u64
}

#[inline(always)]
fn sum(difference: u64, last: &mut i64) -> i64 {
    *last = last.wrapping_add((difference >> 1) as i64 ^ -((difference & 1) as i64));
    *last
}

#[inline(always)]
fn next_byte(input: &mut Stream<&[u8]>) -> u8 {
    input.bytes.split_off_first().map_or(0, |byte| *byte)
}

impl Pack for bool {
    #[inline(always)]
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        if out.bit == 0 {
            (out.bit, out.flags) = (1, out.bytes.len());
            out.bytes.push(0);
        }
        if *self {
            out.bytes[out.flags] |= out.bit;
        }
        out.bit <<= 1;
    }

    #[inline(always)]
    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        if input.bit == 0 {
            (input.bit, input.flags) = (1, next_byte(input).into());
        }
        let is_set = input.flags & usize::from(input.bit) != 0;
        input.bit <<= 1;
        is_set
    }
}

/// Whether it is above zero, and then seven bits a byte, the lowest first.
impl Pack for u64 {
    #[inline(always)]
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        (*self > 0).pack(out);
        let Some(mut rest) = self.checked_sub(1) else { return };
        while rest >= 0x80 {
            out.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.bytes.push(rest as u8);
    }

    #[inline(always)]
    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        if !bool::unpack(input) {
            return 0;
        }
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = next_byte(input);
            number |= Self::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number + 1;
            }
            shift += 7;
        }
    }
}

/// Its length and one, or 0 for the one that is kept beside the bytes.
impl Pack for Name {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        if Some(self) == out.name {
            return 0_u64.pack(out);
        }
        (self.len() as u64 + 1).pack(out);
        out.bytes.extend_from_slice(self.as_bytes());
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        match (u64::unpack(input) as usize).checked_sub(1) {
            Some(length) => String::from_utf8_lossy(input.bytes.split_off(..length).unwrap_or_default()).into(),
            None => input.name.cloned().unwrap_or_default(),
        }
    }
}

impl Pack for TopicId {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        out.bytes.extend_from_slice(&self.0);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        Self(std::array::from_fn(|_| next_byte(input)))
    }
}

impl Pack for Option<Arc<Sidecar>> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.is_some().pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        if bool::unpack(input) { input.sidecar.cloned() } else { None }
    }
}

impl Pack for Ranges {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        pack_list(self.iter().as_slice(), out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        Self::of_ordered(Pack::unpack(input))
    }
}

impl<T: Pack> Pack for Box<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        T::pack(self, out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        Self::new(T::unpack(input))
    }
}

impl<A: Pack, B: Pack> Pack for (A, B) {
    #[inline(always)]
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.0.pack(out);
        self.1.pack(out);
    }

    #[inline(always)]
    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        (A::unpack(input), B::unpack(input))
    }
}

impl<T: Pack> Pack for Option<T> {
    #[inline(always)]
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.is_some().pack(out);
        if let Some(value) = self {
            value.pack(out);
        }
    }

    #[inline(always)]
    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        if bool::unpack(input) { Some(T::unpack(input)) } else { None }
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        pack_list(self, out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Self {
        (0..u64::unpack(input) as usize).map(|_| T::unpack(input)).collect()
    }
}

fn pack_list<T: Pack>(list: &[T], out: &mut Stream<Vec<u8>>) {
    (list.len() as u64).pack(out);
    list.iter().for_each(|item| item.pack(out));
}
