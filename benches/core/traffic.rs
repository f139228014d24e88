//! A consumer's requests and a broker's replies, as bytes and as what the conversation makes of them.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::{Message, Request};

use crate::conversation::{Conversation, Listener, Observation};
use crate::engine::{Input, Source};
use crate::model::{BlindSpot, HostPort, Name, Time};
use crate::wire::batch::{REST_LEN, START_LEN};
use crate::wire::tests::encode::{self, text};

pub const PARTITIONS_A_READER: usize = 20;
const TOPIC: &str = "orders";

/// A request and its reply.
pub struct Exchange(Vec<u8>, Vec<u8>);

pub struct Reader {
    conversation: Conversation,
    source: Arc<Source>,
    group: String,
    partitions: Range<i32>,
}

struct Heard<'a>(&'a Arc<Source>, Vec<Input>);

impl Reader {
    pub fn new(connection: u64, group: &str, partitions: Range<i32>) -> Self {
        let source = Source::new(connection, [10, 0, 0, 1].into(), "p".into(), "b:1".into());
        Self { conversation: Conversation::default(), source: Arc::new(source), group: group.into(), partitions }
    }

    /// It reads the record at `offset`, and commits.
    pub fn turn(&mut self, now: Time, offset: i64) -> Vec<Input> {
        [self.fetch(offset, 1, 100), self.commit(offset + 1)].iter().flat_map(|each| self.hear(now, each)).collect()
    }

    pub fn hear(&mut self, now: Time, Exchange(request, reply): &Exchange) -> Vec<Input> {
        let mut heard = Heard(&self.source, Vec::new());
        self.conversation.client_sent(now, request, &mut heard);
        self.conversation.broker_sent(now, reply, &mut heard);
        heard.1
    }

    /// Each batch has one record.
    pub fn fetch(&self, offset: i64, batches: usize, batch_bytes: usize) -> Exchange {
        let end = offset + batches as i64;
        let batch = |offset| encode::batch(offset, offset + 1, 0, -1, batch_bytes - START_LEN - REST_LEN);
        let records = bytes::Bytes::from_iter((offset..end).flat_map(batch));
        let wanted = self.each(|index| FetchPartition::default().with_partition(index).with_fetch_offset(offset));
        let answer = PartitionData::default().with_high_watermark(end).with_log_start_offset(0);
        let answers = self.each(|index| answer.clone().with_partition_index(index).with_records(Some(records.clone())));
        let asked = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(wanted);
        let answered = FetchableTopicResponse::default().with_topic(text(TOPIC)).with_partitions(answers);
        let request = FetchRequest::default().with_topics(vec![asked]);
        self.encode(12, &request, &FetchResponse::default().with_responses(vec![answered]))
    }

    pub fn commit(&self, offset: i64) -> Exchange {
        let stored = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let stored = self.each(|index| stored.clone().with_partition_index(index));
        let answers = self.each(|index| OffsetCommitResponsePartition::default().with_partition_index(index));
        let asked = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(stored);
        let answered = OffsetCommitResponseTopic::default().with_name(text(TOPIC)).with_partitions(answers);
        let request = OffsetCommitRequest::default().with_group_id(text(&self.group)).with_topics(vec![asked]);
        self.encode(8, &request, &OffsetCommitResponse::default().with_topics(vec![answered]))
    }

    fn each<T>(&self, row: impl FnMut(i32) -> T) -> Vec<T> {
        self.partitions.clone().map(row).collect()
    }

    fn encode<R: Request + Message>(&self, version: i16, request: &R, reply: &R::Response) -> Exchange {
        let client_id = format!("reader-{}", self.source.connection);
        Exchange(encode::request(R::KEY, version, 1, &client_id, request), encode::reply(version, 1, reply))
    }
}

impl Listener for Heard<'_> {
    fn observed(&mut self, client_id: &Option<Name>, observation: Observation) {
        self.1.push(Input::Observed { source: self.0.clone(), client_id: client_id.clone(), observation });
    }

    fn brokers_named(&mut self, _: Vec<HostPort>, _: bool) {}

    fn blind(&mut self, spot: BlindSpot) {
        panic!("{spot:?}");
    }
}
