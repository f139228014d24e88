//! Fetches from one partition as a `read_committed` consumer does, with no group.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::log_offsets::Isolation;
use super::throttle::Throttle;
use super::{Batch, Client, Error, Operation, TopicPartition, text};
use crate::model::{HostPort, TopicId};
use crate::wire::fetch::Aborted;

const API: &str = "Fetch";
const MAX_FETCH_BYTES: i32 = 1 << 20;
const WAIT_MILLIS: i32 = 200;
/// A cluster that has kept an old `inter.broker.protocol.version` offers later ones, though its topics have no ids.
const LAST_VERSION_WITH_NAMES: i16 = 12;

pub struct Reader {
    client: Client,
    partition: TopicPartition,
    /// With it, the broker refuses to serve a new topic of the same name.
    topic_id: Option<TopicId>,
    leader: Option<HostPort>,
    /// Under a quota, a broker withholds a whole reply that is too large, however long we have waited.
    fetch_bytes: i32,
    throttle: Throttle,
}

#[derive(Default)]
pub struct Fetched {
    /// Those that an application gets: no markers, and none that were aborted. The first may begin before
    /// the offset asked for.
    pub batches: Vec<Batch>,
    /// Where to fetch next, if anything came.
    pub next_offset: Option<i64>,
}

impl Reader {
    pub fn new(client: &Client, partition: TopicPartition, topic_id: Option<TopicId>) -> Self {
        let (client, throttle) = (client.clone(), Throttle::default());
        Self { client, partition, topic_id, leader: None, fetch_bytes: MAX_FETCH_BYTES, throttle }
    }

    pub async fn fetch(&mut self, offset: i64) -> Result<Fetched, Error> {
        let fetched = self.fetch_up_to(offset, self.fetch_bytes).await?;
        let bytes = self.fetch_bytes;
        let adjusted = if self.is_throttled() { bytes / 2 } else { bytes + bytes / 8 + 1 };
        self.fetch_bytes = adjusted.clamp(1, MAX_FETCH_BYTES);
        Ok(fetched)
    }

    /// The first batch always comes whole.
    pub async fn fetch_one_batch(&mut self, offset: i64) -> Result<Fetched, Error> {
        self.fetch_up_to(offset, 1).await
    }

    /// Whether a quota held the last fetch back. The next one waits for as long as the broker said.
    pub fn is_throttled(&self) -> bool {
        self.throttle.is_on()
    }

    async fn fetch_up_to(&mut self, offset: i64, bytes: i32) -> Result<Fetched, Error> {
        let Self { client, partition, topic_id, leader, throttle, .. } = self;
        throttle.wait().await;
        let wanted = FetchPartition::default()
            .with_partition(partition.partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(bytes);
        let topic = FetchTopic::default()
            .with_topic(text(&partition.topic))
            .with_topic_id(uuid::Uuid::from_bytes(topic_id.unwrap_or_default().0))
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_isolation_level(Isolation::ReadCommitted as i8)
            .with_max_wait_ms(WAIT_MILLIS)
            .with_min_bytes(1)
            .with_max_bytes(bytes)
            .with_topics(vec![topic]);
        let newest = if topic_id.is_some() { i16::MAX } else { LAST_VERSION_WITH_NAMES };
        let check = |code| Error::check(API, code, || Operation::Read.on_topic(&partition.topic));
        let ask = async |broker: &HostPort| {
            let reply = client.pool.call_up_to(broker, &request, newest).await?;
            check(reply.error_code)?;
            // A throttled reply has no partitions.
            let answer = reply.responses.into_iter().flat_map(|topic| topic.partitions).next();
            let fetched = answer.map_or(Ok(Fetched::default()), |answer| {
                check(answer.error_code).and_then(|()| unpack(answer, offset))
            });
            Ok((fetched?, reply.throttle_time_ms))
        };
        let (fetched, throttle_millis) = client.at_leader(partition, leader, ask).await?;
        throttle.note(client, throttle_millis);
        Ok(fetched)
    }
}

fn unpack(answer: PartitionData, offset: i64) -> Result<Fetched, Error> {
    let transactions = answer.aborted_transactions.unwrap_or_default();
    let mut aborted = Aborted::new(transactions.iter().map(|each| (each.producer_id.0, each.first_offset)));
    let (mut bytes, mut fetched) = (answer.records.unwrap_or_default(), Fetched::default());
    let unreadable = |error| Error::BadReply { api: API, cause: format!("a batch from offset {offset} on: {error}") };
    while let Some(batch) = Batch::split_off(&mut bytes).map_err(unreadable)? {
        fetched.next_offset = Some(batch.header.next_offset);
        if !aborted.covers(&batch.header) && !batch.header.is_control {
            fetched.batches.push(batch);
        }
    }
    Ok(fetched)
}
