//! Accounts and positions as bytes, in about a quarter of their memory. The bytes never leave the process.
//!
//! A position's offsets lie close together, and so do its times, so each is written as the difference from the one
//! before.

use std::sync::Arc;

use jiff::Timestamp;

use super::account::{Account, Attribution, Fetches, Members, Recalled, Report, Source};
use super::ranges::{Ranges, Span, Status};
use super::rhythm::Rhythm;
use super::run::{Commit, End, EpochEnd, Origin, Refusal, Run, Sidecar, Sight, Stage, StartedBy};
use crate::conversation::Library;
use crate::engine::damage::Range;
use crate::model::{Mark, Name, Time, Timeline, TopicId};

/// Bytes, and the last offset and time in them.
#[derive(Default)]
pub struct Stream<'a, B> {
    pub bytes: B,
    offset: i64,
    micros: i64,
    /// What is kept beside the bytes. Any other name is written out, and there must be no other sidecar.
    name: Option<&'a Name>,
    sidecar: Option<&'a Arc<Sidecar>>,
}

impl<'a, B: Default> Stream<'a, B> {
    pub fn new(bytes: B, name: Option<&'a Name>, sidecar: Option<&'a Arc<Sidecar>>) -> Self {
        Self { bytes, name, sidecar, ..Self::default() }
    }
}

pub trait Pack: Sized {
    fn pack(&self, out: &mut Stream<Vec<u8>>);
    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self>;
}

/// Every field must be named: those that are kept, and after `but` those that are not.
macro_rules! pack_by_field {
    ($($type:ident { $($field:ident)* } $(but { $($other:ident)* })?;)*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                $(self.$field.pack(out);)*
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
                Some(Self { $($field: Pack::unpack(input)?,)* $($($other: Default::default(),)*)? })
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
    Commit { offset at epoch metadata coordinator retention_seconds is_undated };
    Report { commit at topic source members is_after_failover is_repeated is_after_deletion log ends_at };
    Fetches {
        attribution read_committed names_topic_id has_caught_up offset delivered resumed_at backlog asked_at
        answered_at since moved_at rhythm timeline
    };
    Recalled { at topic ranges };
    Span { from to status };
    Timeline { marks end floor coarseness };
}

macro_rules! by_serde {
    ($($type:ty),*) => {$(
        impl Pack for $type {
            fn pack(&self, out: &mut Stream<Vec<u8>>) {
                _ = postcard::to_io(self, &mut out.bytes);
            }

            fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
                postcard::take_from_bytes(input.bytes).ok().map(|(value, rest)| (input.bytes = rest, value).1)
            }
        }
    )*};
}

by_serde!(bool, u16, i32, u32, u64, [u8; 16], Difference, Attribution, End, EpochEnd, Library, Members, Origin);
by_serde!(Range, Refusal, Rhythm, Sight, Source, Stage, StartedBy, Status, WrittenOut);

#[derive(serde::Serialize, serde::Deserialize)]
struct Difference(i64);

#[derive(serde::Serialize, serde::Deserialize)]
struct WrittenOut(Name);

impl Difference {
    /// Leaves `value` as the `last`.
    fn to(value: i64, last: &mut i64) -> Self {
        Self(value.wrapping_sub(std::mem::replace(last, value)))
    }

    fn add_to(self, last: &mut i64) -> i64 {
        *last = last.wrapping_add(self.0);
        *last
    }
}

impl Pack for i64 {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        Difference::to(*self, &mut out.offset).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some(Difference::unpack(input)?.add_to(&mut input.offset))
    }
}

impl Pack for Time {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        Difference::to(self.micros(), &mut out.micros).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some(Self::of_micros(Difference::unpack(input)?.add_to(&mut input.micros)))
    }
}

impl Pack for Timestamp {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        Difference::to(self.as_microsecond(), &mut out.micros).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Self::from_microsecond(Difference::unpack(input)?.add_to(&mut input.micros)).ok()
    }
}

impl Pack for Mark {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.offset.pack(out);
        let mut millis = out.micros / 1000;
        Difference::to(self.unix_millis, &mut millis).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        let (offset, mut millis) = (i64::unpack(input)?, input.micros / 1000);
        Some(Self { offset, unix_millis: Difference::unpack(input)?.add_to(&mut millis) })
    }
}

impl Pack for Name {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        (Some(self) != out.name).then(|| WrittenOut(self.clone())).pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Option::unpack(input)?.map(|WrittenOut(name)| name).or_else(|| input.name.cloned())
    }
}

impl Pack for Arc<Sidecar> {
    fn pack(&self, _: &mut Stream<Vec<u8>>) {}

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        input.sidecar.cloned()
    }
}

impl Pack for TopicId {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.0.pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Pack::unpack(input).map(Self)
    }
}

impl Pack for Ranges {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        pack_list(self.iter().as_slice(), out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Pack::unpack(input).map(Self::of_ordered)
    }
}

impl<T: Pack> Pack for Box<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        T::pack(self, out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        T::unpack(input).map(Self::new)
    }
}

impl<A: Pack, B: Pack> Pack for (A, B) {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.0.pack(out);
        self.1.pack(out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some((A::unpack(input)?, B::unpack(input)?))
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        self.is_some().pack(out);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        Some(if bool::unpack(input)? { Some(T::unpack(input)?) } else { None })
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Stream<Vec<u8>>) {
        pack_list(self, out);
    }

    fn unpack(input: &mut Stream<&[u8]>) -> Option<Self> {
        let count = u64::unpack(input)? as usize;
        let mut all = Vec::with_capacity(count);
        (0..count).try_for_each(|_| T::unpack(input).map(|item| all.push(item))).map(|()| all)
    }
}

fn pack_list<T: Pack>(list: &[T], out: &mut Stream<Vec<u8>>) {
    (list.len() as u64).pack(out);
    list.iter().for_each(|item| item.pack(out));
}
