//! Appends to one partition as an idempotent producer, so that a retry stores nothing twice.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::records::{self, Sequence};
use super::throttle::Throttle;
use super::{Client, Error, Operation, Record, TopicPartition, text};
use crate::model::HostPort;

const API: &str = "Produce";
const ALL_IN_SYNC_REPLICAS: i16 = -1;

pub struct Writer {
    client: Client,
    partition: TopicPartition,
    leader: Option<HostPort>,
    sequence: Sequence,
    throttle: Throttle,
    stored_bytes: u64,
}

impl Writer {
    pub async fn open(client: &Client, partition: TopicPartition) -> Result<Self, Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let register = || async {
            let reply = client.pool.call_any(&request).await?;
            Error::check("InitProducerId", reply.error_code, || Operation::Write.on_topic(&partition.topic))?;
            Ok(Sequence { producer_id: reply.producer_id.0, producer_epoch: reply.producer_epoch, next: 0 })
        };
        let sequence = client.retrying(register).await?;
        Ok(Self {
            client: client.clone(),
            partition,
            leader: None,
            sequence,
            throttle: Throttle::default(),
            stored_bytes: 0,
        })
    }

    /// Waits for as long as a quota demands. [`Self::append`] does so too, but must not be cancelled.
    pub async fn ready(&self) {
        self.throttle.wait().await;
    }

    /// The size of the batches that it has appended.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// As one batch. After an error that may pass, it is not known whether that was stored.
    ///
    /// The records' times must be recent. A broker forgets a producer by the time in its last batch, and then
    /// takes a repeat for a new one.
    pub async fn append(&mut self, records: &[Record]) -> Result<(), Error> {
        self.ready().await;
        let Self { client, partition, leader, sequence, throttle, stored_bytes } = self;
        let batch = records::encode(records, *sequence)
            .map_err(|error| Error::BadRequest { api: API, cause: error.to_string() })?;
        let batch_bytes = batch.len() as u64;
        let data = PartitionProduceData::default().with_index(partition.partition).with_records(Some(batch));
        let topic = TopicProduceData::default().with_name(text(&partition.topic)).with_partition_data(vec![data]);
        // The broker should give up on its replicas before we give up on the broker.
        let timeout = (client.settings().request_timeout / 2).as_millis().try_into().unwrap_or(i32::MAX);
        let request = ProduceRequest::default()
            .with_acks(ALL_IN_SYNC_REPLICAS)
            .with_timeout_ms(timeout)
            .with_topic_data(vec![topic]);
        let ask = async |broker: &HostPort| {
            let reply = client.pool.call(broker, &request).await?;
            let answer = reply.responses.iter().flat_map(|topic| &topic.partition_responses).next();
            match answer.ok_or_else(|| Error::left_out(API))?.error_code {
                code if code == ResponseError::DuplicateSequenceNumber.code() => Ok(()),
                code => Error::check(API, code, || Operation::Write.on_topic(&partition.topic)),
            }
            .map(|()| reply.throttle_time_ms)
        };
        throttle.note(client, client.at_leader(partition, leader, ask).await?);
        *stored_bytes += batch_bytes;
        // After the highest number comes 0.
        sequence.next = sequence.next.wrapping_add(records.len() as i32) & i32::MAX;
        Ok(())
    }
}
