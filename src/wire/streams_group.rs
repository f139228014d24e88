//! StreamsGroupHeartbeat, versions 0 and 1: membership under the streams protocol (KIP-1071).
//!
//! Traps: the broker assigns tasks, each a partition number of a subtopology. Which topics that means
//! stands only in the topology, which a member sends once, when it joins.

use super::Api;
use super::layout::*;
use super::partitions::current;
use crate::model::{ErrorCode, Name};

/// kafka-protocol does not know this API.
pub static API: Api = Api { key: 88, name: "StreamsGroupHeartbeat", versions: 0..=1, flexible_since: 0 };

#[derive(Debug, Default)]
pub struct Request {
    pub group: Name,
    pub member: Name,
    pub epoch: i32,
    pub topology: Option<Vec<Subtopology>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Subtopology {
    pub id: Name,
    /// Those that the group reads and commits: its sources and repartition sources.
    pub topics: Vec<Name>,
    /// It also reads the topics that match a pattern.
    pub has_pattern: bool,
}

impl Request {
    /// What follows the name of an internal topic: partitions, replication factor and settings.
    const TOPIC_DETAILS: Field<Self> = fields(&[skip(6), array(&[skip_text(), skip_text(), tags()]), tags()]);

    fn subtopology(&mut self) -> &mut Subtopology {
        current(self.topology.get_or_insert_default())
    }
}

impl Message for Request {
    const LAYOUT: Layout<Self> = &[
        text(|m, group| m.group = group),
        text(|m, member| m.member = member),
        int32(|m, epoch| m.epoch = epoch),
        skip(4),     // endpoint information epoch
        skip_text(), // instance id
        skip_text(), // rack
        skip(4),     // rebalance timeout
        optional(
            |m| m.topology = Some(Vec::new()),
            &[
                skip(4), // its epoch
                array(&[
                    text(|m, id| m.topology.get_or_insert_default().push(Subtopology { id, ..Subtopology::default() })),
                    array(&[text(|m, topic| m.subtopology().topics.push(topic))]),
                    array(&[note(|m, _| m.subtopology().has_pattern = true)]),
                    array(&[skip_text(), Self::TOPIC_DETAILS]), // changelogs
                    array(&[skip_text()]),                      // repartition sinks
                    array(&[text(|m, topic| m.subtopology().topics.push(topic)), Self::TOPIC_DETAILS]),
                    array(&[array(&[skip(2)]), array(&[skip(2)]), array(&[skip(2)]), tags()]), // copartition groups
                    tags(),
                ]),
            ],
        ),
        stop(),
    ];
}

#[derive(Debug, Default)]
pub struct Reply {
    pub error: ErrorCode,
    pub epoch: i32,
    pub heartbeat_interval_millis: i32,
    /// Subtopologies with their partitions, or `None` if unchanged.
    pub active_tasks: Option<Vec<(Name, Vec<i32>)>>,
}

impl Message for Reply {
    const LAYOUT: Layout<Self> = &[
        skip(4), // throttle time
        int16(|m, code| m.error = ErrorCode(code)),
        skip_text(), // error message
        skip_text(), // member id
        int32(|m, epoch| m.epoch = epoch),
        int32(|m, millis| m.heartbeat_interval_millis = millis),
        until(0, skip(4)),                      // acceptable recovery lag
        skip(4),                                // task offset interval
        since(1, skip(8)),                      // acceptable recovery lag
        array(&[skip(1), skip_text(), tags()]), // status
        nullable_array(
            |m| m.active_tasks = Some(Vec::new()),
            &[
                text(|m, id| m.active_tasks.get_or_insert_default().push((id, Vec::new()))),
                array(&[int32(|m, partition| current(m.active_tasks.get_or_insert_default()).1.push(partition))]),
                tags(),
            ],
        ),
        stop(),
    ];
}
