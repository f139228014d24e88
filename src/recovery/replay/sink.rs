//! Where replayed records go: to a topic, or to stdout.

use std::io::{self, Write};

use jiff::Timestamp;
use kafka_protocol::ResponseError;

use super::{Error, json_lines};
use crate::client::{self, Client, Record, TopicPartition, Writer};

pub struct Sink {
    source: TopicPartition,
    /// Stdout otherwise.
    topic: Option<TopicSink>,
}

struct TopicSink {
    target: TopicPartition,
    writer: Writer,
    /// Halved whenever the topic refuses a batch as too large.
    most_records: usize,
}

impl Sink {
    pub async fn open(
        client: &Client,
        source: &TopicPartition,
        target: Option<&TopicPartition>,
    ) -> Result<Self, Error> {
        let topic = match target {
            Some(target) => Some(TopicSink {
                writer: Writer::open(client, target.clone()).await?,
                target: target.clone(),
                most_records: usize::MAX,
            }),
            None => None,
        };
        Ok(Self { source: source.clone(), topic })
    }

    /// Adds where the record came from, and its time. A line on stdout has fields for that.
    pub fn label(&self, record: &mut Record) {
        if self.topic.is_some() {
            record.add_headers(&[
                ("offsetwatch.source.topic", &self.source.topic),
                ("offsetwatch.source.partition", &self.source.partition.to_string()),
                ("offsetwatch.source.offset", &record.offset.to_string()),
                ("offsetwatch.source.timestamp", &record.timestamp.to_string()),
            ]);
        }
    }

    /// Waits for as long as a quota on writing demands.
    pub async fn ready(&self) {
        if let Some(topic) = &self.topic {
            topic.writer.ready().await;
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.topic.as_ref().map_or(0, |topic| topic.writer.stored_bytes())
    }

    /// Delivers some records from the front, and says how many.
    pub async fn deliver(&mut self, records: &mut [Record]) -> Result<usize, Error> {
        match &mut self.topic {
            Some(topic) => topic.append(records).await,
            None => {
                let printed = print(&self.source, records).await;
                printed
                    .map(|()| records.len())
                    .map_err(|error| Error::Other(format!("cannot write to stdout: {error}")))
            }
        }
    }
}

impl TopicSink {
    async fn append(&mut self, records: &mut [Record]) -> Result<usize, Error> {
        use ResponseError::*;
        let (count, now) = (records.len().min(self.most_records), Timestamp::now().as_millisecond());
        let records = &mut records[..count];
        // By its old time, retention could delete a copy at once, and the broker could forget that it has stored it.
        records.iter_mut().for_each(|record| record.timestamp = now);
        let Err(error) = self.writer.append(records).await else { return Ok(records.len()) };
        let hint = match &error {
            client::Error::Refused { code, .. } => match code.error() {
                Some(MessageTooLarge | RecordListTooLarge) if records.len() > 1 => {
                    self.most_records = records.len() / 2;
                    return Ok(0);
                }
                Some(MessageTooLarge | RecordListTooLarge) => match records[0].codec.tighter() {
                    Some(tighter) => {
                        records[0].codec = tighter;
                        return Ok(0);
                    }
                    None => " (raise the topic's max.message.bytes)",
                },
                Some(InvalidRecord) => " (a compacted topic takes no record without a key)",
                Some(InvalidTimestamp) => " (is this machine's clock right?)",
                _ => "",
            },
            _ => "",
        };
        Err(Error::Other(format!("cannot write to {}: {error}{hint}", self.target)))
    }
}

/// On another thread, so that signals are still heard while stdout blocks.
async fn print(source: &TopicPartition, records: &[Record]) -> io::Result<()> {
    let (source, records) = (source.clone(), records.to_vec());
    let write = move || {
        let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
        records.iter().try_for_each(|record| json_lines::write(&mut out, &source, record))?;
        out.flush()
    };
    tokio::task::spawn_blocking(write).await?
}
