//! A client that sends exactly the requests that a test asks for.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use uuid::Uuid;

use super::PATIENCE;

pub const START_OF_TLS: [u8; 11] = [0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3];

pub struct Raw {
    pub stream: TcpStream,
    client_id: String,
    correlation_id: i32,
}

impl Raw {
    pub fn connect(address: &str, client_id: &str) -> Self {
        Self::try_connect(address, client_id).unwrap()
    }

    /// A reset may overtake the end of `connect`.
    pub fn try_connect(address: &str, client_id: &str) -> io::Result<Self> {
        TcpStream::connect(address).map(|stream| Self::over(stream, client_id))
    }

    pub fn over(stream: TcpStream, client_id: &str) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, client_id: client_id.to_owned(), correlation_id: 0 }
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        let mut reply = self.receive();
        assert_eq!(
            ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap().correlation_id,
            self.correlation_id
        );
        let response = R::Response::decode(&mut reply, version).unwrap();
        assert_eq!(reply.remaining(), 0, "bytes after the reply");
        response
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.try_send(version, request).unwrap();
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.send_body(R::KEY, version, R::header_version(version), &body)
    }

    /// For versions that kafka-protocol cannot encode.
    pub fn send_body(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) -> io::Result<()> {
        self.correlation_id += 1;
        let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let header = header.with_correlation_id(self.correlation_id).with_client_id(Some(text(&self.client_id)));
        let mut payload = Vec::new();
        header.encode(&mut payload, header_version).unwrap();
        payload.put_slice(body);
        self.stream.write_all(&frame(&payload))
    }

    pub fn receive(&mut self) -> Bytes {
        read_frame(&mut self.stream).unwrap().into()
    }

    pub fn metadata(&mut self) -> MetadataResponse {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    pub fn topic_id(&mut self, topic: &str) -> Uuid {
        self.metadata().topics.iter().find(|known| known.name == Some(topic_name(topic))).unwrap().topic_id
    }
}

pub fn frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes(), payload].concat()
}

pub fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut payload = vec![0; u32::from_be_bytes(size) as usize];
    stream.read_exact(&mut payload).map(|()| payload)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(topic: &str) -> TopicName {
    text(topic).into()
}

/// Of partition 0. The version decides whether the name or the id is sent.
pub fn fetch(topic: &str, id: Uuid, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_topic_id(id).with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

/// Of partition 0, from outside the group.
pub fn commit(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(vec![topic])
}

/// Of partition 0, up to version 7.
pub fn offset_fetch(group: &str, topic: &str) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(topic_name(topic)).with_partition_indexes(vec![0]);
    OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(Some(vec![topic]))
}
