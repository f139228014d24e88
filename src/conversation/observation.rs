//! What a conversation reports: facts about offsets, free of API versions and fetch sessions.

use std::ops::Range;
use std::time::Duration;

use crate::model::{Committed, ErrorCode, Name, Row, Time, Topic, bytes_of, name_bytes};
use crate::wire::fetch::Answer;
use crate::wire::share::Acknowledged;
use crate::wire::transaction::Transaction;

#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// The client has named its library.
    Software(Library),
    Metadata {
        cluster_id: Option<Name>,
        topics: Vec<Topic>,
    },
    FetchRequested {
        read_committed: bool,
        wanted: Vec<Row<Wanted>>,
    },
    FetchAnswered {
        requested_at: Time,
        read_committed: bool,
        answers: Vec<Row<Fetched>>,
    },
    OffsetsListed(Vec<Row<Listed>>),
    /// The leader said, without error, where the records of an epoch end.
    EpochsEnded(Vec<Row<EpochEnd>>),
    /// Each log's new start.
    RecordsDeleted(Vec<Row<i64>>),
    OffsetsFetched(StoredOffsets),
    /// A tool removed a group's offsets: these, or all of them.
    OffsetsDeleted {
        group: Name,
        partitions: Option<Vec<Row>>,
    },
    Commit(Commit),
    TransactionEnded {
        transaction: Transaction,
        is_committed: bool,
    },
    Shared(ShareExchange),
    Membership(Membership),
    /// A member left, or the coordinator no longer knows it.
    MemberGone {
        group: Name,
        member: Name,
        departure: Departure,
    },
    /// The broker is not the group's coordinator, or is not ready.
    CoordinatorUnavailable {
        group: Name,
    },
    /// The client has begun to authenticate.
    Authenticating,

    /// The client will ask for nothing more on this connection. Only the first says who ended it.
    Closed {
        by_client: bool,
    },
}

/// Advice names a setting only if the client's library has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Library {
    Java,
    Librdkafka,
    #[default]
    #[serde(other)]
    Other,
}

impl Library {
    pub fn named(software: &str) -> Option<Self> {
        let is_librdkafka = software.contains("rdkafka") || software.starts_with("confluent-kafka");
        (software == "apache-kafka-java").then_some(Self::Java).or(is_librdkafka.then_some(Self::Librdkafka))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EpochEnd {
    /// The epoch that was asked about.
    pub epoch: i32,
    pub end: i64,
}

/// What the coordinator said, without error, that it has stored for a group.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredOffsets {
    pub group: Name,
    pub requested_at: Time,
    pub names_partitions: bool,
    pub offsets: Vec<Row<Option<Committed>>>,
    /// Those that it withheld, since an open transaction has offsets for them.
    pub unstable: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Departure {
    /// With the reason that it gave.
    Left(Option<Name>),
    /// The coordinator answered it with this error.
    Evicted(ErrorCode),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wanted {
    pub offset: i64,
    /// It takes up where this connection's last successful fetch of the partition ended.
    pub continues: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fetched {
    /// Unknown in a session whose start was not seen.
    pub offset: Option<i64>,
    /// The request continued from an earlier answer.
    pub continues: bool,
    /// The client named its rack, so it may have been sent to a follower.
    pub has_rack: bool,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listed {
    pub what: ListedAs,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListedAs {
    LogStart,
    HighWatermark,
    LastStable,
    /// By time, or in tiered storage.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub group: Name,
    /// `None` for `assign()` readers and admin tools.
    pub member: Option<Name>,
    pub generation: Option<i32>,
    /// The offsets count only when this commits.
    pub transaction: Option<Transaction>,
    pub requested_at: Time,
    /// After how long it asks to expire.
    pub retention: Option<Duration>,
    pub attempts: Vec<Row<Attempt>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub committed: Committed,
    /// `None` when no reply came: the outcome is unknown.
    pub answer: Option<ErrorCode>,
}

impl Attempt {
    pub fn is_accepted(&self) -> bool {
        self.answer.is_some_and(ErrorCode::is_ok)
    }
}

/// One request of a share group's member, with its reply.
#[derive(Clone, Debug, PartialEq)]
pub struct ShareExchange {
    pub group: Name,
    /// The member closes its session.
    pub is_last: bool,
    /// How long it may hold what it has acquired or renewed.
    pub lock: Duration,
    pub partitions: Vec<Row<Shared>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared {
    pub acknowledged: Vec<(Range<i64>, Acknowledged)>,
    /// To those acknowledgements. `None` when no reply came.
    pub answer: Option<ErrorCode>,
    /// Each with the number of its delivery.
    pub acquired: Vec<(Range<i64>, i16)>,
}

/// A member is alive. Each `None` means "as before".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    pub group: Name,
    pub member: Name,
    /// How long it may now stay silent.
    pub timeout: Option<Duration>,
    /// How long its application may take between two polls.
    pub poll_interval: Option<Duration>,
    pub assigned: Option<Vec<Row>>,
    /// What it says it still reads, which lags behind `assigned` during a revocation.
    pub owned: Option<Vec<Row>>,
    /// Its assignment has changed, to one that cannot be read as partitions.
    pub is_assignment_unknown: bool,
    /// Its generation or epoch.
    pub generation: Option<i32>,
    pub rebalance: Option<Rebalance>,
}

/// The steps of a classic rebalance, before the assignment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rebalance {
    /// The member has asked to join, and the coordinator has not answered yet.
    Joining,
    /// An eager member gives up its partitions before it joins, and others after their next assignment.
    /// Only the leader is told how many `members` there are, and the others have 0.
    Joined { is_eager: bool, members: u16 },
}

impl Observation {
    /// The group that the client speaks for.
    pub fn group(&self) -> Option<&Name> {
        match self {
            Self::OffsetsFetched(StoredOffsets { group, .. })
            | Self::Commit(Commit { group, .. })
            | Self::Membership(Membership { group, .. }) => Some(group),
            _ => None,
        }
    }

    /// Steady progress, which the next observation of its kind makes up for. It is shed first.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::FetchRequested { wanted, .. } => wanted.iter().all(|row| row.data.continues),
            Self::FetchAnswered { answers, .. } => {
                answers.iter().all(|Row { data: Fetched { continues, answer, .. }, .. }| {
                    *continues && answer.error.is_ok() && !answer.redirected && answer.diverges_at.is_none()
                })
            }
            _ => false,
        }
    }

    /// Whether it only says that things go on as before.
    pub fn can_wait(&self) -> bool {
        match self {
            Self::Membership(news) => news.assigned.is_none() && news.owned.is_none() && news.rebalance.is_none(),
            Self::Software(_) | Self::Shared(_) => true,
            _ => self.is_routine(),
        }
    }

    /// About what it takes of the heap.
    pub fn bytes(&self) -> usize {
        let metadata = |committed: &Committed| name_bytes(&committed.metadata);
        match self {
            Self::Metadata { topics, .. } => bytes_of(topics) + name_bytes(topics.iter().map(|topic| &topic.name)),
            Self::FetchRequested { wanted, .. } => row_bytes(wanted, |_| 0),
            Self::FetchAnswered { answers, .. } => {
                row_bytes(answers, |fetched| fetched.answer.records.as_ref().map_or(0, |it| it.timeline.bytes()))
            }
            Self::OffsetsListed(listed) => row_bytes(listed, |_| 0),
            Self::EpochsEnded(ends) => row_bytes(ends, |_| 0),
            Self::RecordsDeleted(starts) => row_bytes(starts, |_| 0),
            Self::OffsetsFetched(StoredOffsets { group, offsets, unstable, .. }) => {
                group.len() + row_bytes(unstable, |()| 0) + row_bytes(offsets, |it| it.as_ref().map_or(0, metadata))
            }
            Self::OffsetsDeleted { group, partitions } => {
                group.len() + partitions.as_ref().map_or(0, |rows| row_bytes(rows, |()| 0))
            }
            Self::Commit(Commit { group, member, transaction, attempts, .. }) => {
                name_bytes(member.iter().chain([group]).chain(transaction.as_ref().map(|it| &it.id)))
                    + row_bytes(attempts, |attempt| metadata(&attempt.committed))
            }
            Self::Shared(ShareExchange { group, partitions, .. }) => {
                group.len() + row_bytes(partitions, |it| bytes_of(&it.acknowledged) + bytes_of(&it.acquired))
            }
            Self::Membership(Membership { group, member, assigned, owned, .. }) => {
                let rows = assigned.iter().chain(owned).map(|rows| row_bytes(rows, |()| 0));
                name_bytes([group, member]) + rows.sum::<usize>()
            }
            Self::TransactionEnded { transaction, .. } => transaction.id.len(),
            Self::MemberGone { group, member, departure } => {
                name_bytes([group, member])
                    + if let Departure::Left(reason) = departure { name_bytes(reason) } else { 0 }
            }
            Self::CoordinatorUnavailable { group } => group.len(),
            Self::Software(_) | Self::Authenticating | Self::Closed { .. } => 0,
        }
    }
}

/// The rows of one topic share its name.
fn row_bytes<T>(rows: &Vec<Row<T>>, beyond: impl Fn(&T) -> usize) -> usize {
    let topics = rows.chunk_by(|a, b| a.topic == b.topic).filter_map(|same| same[0].topic.name());
    bytes_of(rows) + name_bytes(topics) + rows.iter().map(|row| beyond(&row.data)).sum::<usize>()
}
