//! ShareFetch and ShareAcknowledge, versions 1 and 2: how the members of a share group get records and answer for them.
//!
//! Traps: acknowledgements ride on both requests, and a fetch's reply has a separate error for them. Ranges include
//! their last offset. A batch has one type for all of its offsets, or one for each. Replies carry no ends of the log.

use std::ops::Range;

use kafka_protocol::messages::ApiKey;

use super::Api;
use super::layout::*;
use super::partitions::{Partitions, current};
use crate::model::{ErrorCode, Name, TopicRef};

pub static FETCH: Api = Api { key: ApiKey::ShareFetch as i16, name: "ShareFetch", versions: 1..=2, flexible_since: 0 };
pub static ACKNOWLEDGE: Api =
    Api { key: ApiKey::ShareAcknowledge as i16, name: "ShareAcknowledge", versions: 1..=2, flexible_since: 0 };

const LAST_EPOCH: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acknowledged {
    /// Also for offsets that hold no record.
    Accept,
    Release,
    Reject,
    Renew,
}

/// A ShareFetch if `IS_FETCH`, and otherwise a ShareAcknowledge.
#[derive(Debug, Default)]
pub struct Request<const IS_FETCH: bool> {
    pub group: Name,
    /// It closes its session.
    pub is_last: bool,
    pub batches: Partitions<Vec<Batch>>,
}

#[derive(Debug, Default)]
pub struct Batch {
    first: i64,
    last: i64,
    types: Vec<i8>,
}

impl<const IS_FETCH: bool> Request<IS_FETCH> {
    const HEAD: Field<Self> = fields(&[
        text(|m, group| m.group = group),
        skip_text(), // member id
        int32(|m, epoch| m.is_last = epoch == LAST_EPOCH),
    ]);
    const TOPICS: Field<Self> = array(&[
        uuid(|m, id| m.batches.topic(TopicRef::Id(id))),
        array(&[
            int32(|m, partition| m.batches.begin(partition)),
            array(&[
                int64(|m, first| m.batches.current().push(Batch { first, ..Batch::default() })),
                int64(|m, last| current(m.batches.current()).last = last),
                array(&[int8(|m, kind| current(m.batches.current()).types.push(kind))]),
                tags(),
            ]),
            tags(),
        ]),
        tags(),
    ]);
}

impl Message for Request<true> {
    const LAYOUT: Layout<Self> = &[
        Self::HEAD,
        skip(20),          // max wait, min bytes, max bytes, max records, batch size
        since(2, skip(2)), // acquire mode, is renewal
        Self::TOPICS,
        array(&[skip(16), array(&[skip(4)]), tags()]), // forgotten partitions
        tags(),
    ];
}

impl Message for Request<false> {
    const LAYOUT: Layout<Self> = &[Self::HEAD, since(2, skip(1)), Self::TOPICS, tags()];
}

impl Batch {
    /// Neighbours of one type are one range. A type that Kafka 4.4 does not have is left out.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<i64>, Acknowledged)> {
        let (mut from, end) = (self.first, self.last.saturating_add(1));
        self.types.chunk_by(|a, b| a == b).filter_map(move |same| {
            let to = if self.types.len() == 1 { end } else { from.saturating_add(same.len() as i64).min(end) };
            let offsets = std::mem::replace(&mut from, to)..to;
            match same[0] {
                0 | 1 => Some((offsets, Acknowledged::Accept)),
                2 => Some((offsets, Acknowledged::Release)),
                3 => Some((offsets, Acknowledged::Reject)),
                4 => Some((offsets, Acknowledged::Renew)),
                _ => None,
            }
        })
    }
}

#[derive(Debug, Default)]
pub struct Reply<const IS_FETCH: bool> {
    pub error: ErrorCode,
    pub lock_millis: i32,
    pub answers: Partitions<Answer>,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub acknowledge_error: ErrorCode,
    /// Each with the number of its delivery.
    pub acquired: Vec<(Range<i64>, i16)>,
}

impl<const IS_FETCH: bool> Reply<IS_FETCH> {
    const HEAD: Field<Self> = fields(&[
        skip(4), // throttle time
        int16(|m, code| m.error = ErrorCode(code)),
        skip_text(), // error message
    ]);
    const LOCK: Field<Self> = int32(|m, millis| m.lock_millis = millis);
    const TOPIC: Field<Self> = uuid(|m, id| m.answers.topic(TopicRef::Id(id)));
    const PARTITION: Field<Self> = int32(|m, partition| m.answers.begin(partition));
    const OUTCOME: Field<Self> = fields(&[
        int16(|m, code| m.answers.current().acknowledge_error = ErrorCode(code)),
        skip_text(),                // its message
        fields(&[skip(8), tags()]), // current leader
    ]);
    const ENDPOINTS: Field<Self> = array(&[skip(4), skip_text(), skip(4), skip_text(), tags()]);

    fn acquired(&mut self) -> &mut (Range<i64>, i16) {
        current(&mut self.answers.current().acquired)
    }
}

impl Message for Reply<true> {
    const LAYOUT: Layout<Self> = &[
        Self::HEAD,
        Self::LOCK,
        array(&[
            Self::TOPIC,
            array(&[
                Self::PARTITION,
                skip(2),     // the fetch's error
                skip_text(), // its message
                Self::OUTCOME,
                skip_bytes(), // records
                array(&[
                    int64(|m, first| m.answers.current().acquired.push((first..first, 0))),
                    int64(|m, last| m.acquired().0.end = last.saturating_add(1)),
                    int16(|m, count| m.acquired().1 = count),
                    tags(),
                ]),
                tags(),
            ]),
            tags(),
        ]),
        Self::ENDPOINTS,
        tags(),
    ];
}

impl Message for Reply<false> {
    const LAYOUT: Layout<Self> = &[
        Self::HEAD,
        since(2, Self::LOCK),
        array(&[Self::TOPIC, array(&[Self::PARTITION, Self::OUTCOME, tags()]), tags()]),
        Self::ENDPOINTS,
        tags(),
    ];
}
