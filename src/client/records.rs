//! Reads the records in a batch, one at a time. Only `replay` does this, and the hub for its journal.
//!
//! kafka-protocol's reader does not serve: it unpacks a whole batch without a limit, allocates from its
//! counts, fails on the partial batch that ends most replies, and merges headers that share a key.

mod codec;
mod encode;
#[cfg(test)]
mod tests;

use std::io::{self, BufReader, Read};

use bytes::Bytes;
use codec::Codec;
pub use encode::{Sequence, encode};

use crate::wire::array_at;
use crate::wire::batch::{self, BatchStart};

/// Once unpacked. Kafka's default limit is 1 MiB for a packed batch.
const MAX_RECORD_BYTES: usize = 32 << 20;

const HEADER_LEN: usize = batch::START_LEN + batch::REST_LEN;
const CHECKSUM_AT: usize = 17;
/// The checksum covers everything from here on.
const ATTRIBUTES_AT: usize = 21;
const FIRST_TIMESTAMP_AT: usize = 27;
const COUNT_AT: usize = 57;
const CODEC: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;

pub struct Batch {
    pub header: batch::Batch,
    bytes: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub offset: i64,
    /// In milliseconds; negative if it has none.
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// That of the batch which it came in, or is to go in.
    pub codec: Codec,
    header_count: i64,
    /// As on the wire, where they take far less room than a list would.
    headers: Bytes,
}

impl Batch {
    /// Takes the next batch off `bytes`, unless the broker has cut it short.
    pub(super) fn split_off(bytes: &mut Bytes) -> io::Result<Option<Self>> {
        let Some(start) = bytes.first_chunk() else { return Ok(None) };
        let start = BatchStart::parse(start).map_err(io::Error::other)?;
        if start.is_legacy {
            return Err(io::Error::other("it is in the format of Kafka before 0.11"));
        }
        Ok((start.size <= bytes.len()).then(|| {
            let bytes = bytes.split_to(start.size);
            Self { header: start.complete(&array_at(&bytes, batch::START_LEN)), bytes }
        }))
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn records(&self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        if crc32c::crc32c(&self.bytes[ATTRIBUTES_AT..]) != u32::from_be_bytes(array_at(&self.bytes, CHECKSUM_AT)) {
            return Err(io::Error::other("its checksum is wrong"));
        }
        let codec = Codec::from_id(self.attributes() & CODEC)?;
        let mut input = BufReader::new(codec.reader(&self.bytes[HEADER_LEN..])?);
        Ok((0..i32::from_be_bytes(array_at(&self.bytes, COUNT_AT))).map(move |_| self.read_record(&mut input, codec)))
    }

    /// Whether its time is when the broker took it, rather than what the producer said.
    pub fn is_dated_by_broker(&self) -> bool {
        self.attributes() & LOG_APPEND_TIME != 0
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(array_at(&self.bytes, ATTRIBUTES_AT))
    }

    fn read_record(&self, input: &mut impl Read, codec: Codec) -> io::Result<Record> {
        let length = usize::try_from(varint(input)?).ok().filter(|&length| length <= MAX_RECORD_BYTES);
        let too_large = || io::Error::other(format!("a record is larger than {MAX_RECORD_BYTES} bytes"));
        let mut body = vec![0; length.ok_or_else(too_large)?];
        input.read_exact(&mut body)?;
        let body = Bytes::from(body);

        let rest = &mut body.get(1..).ok_or_else(damaged)?; // after the attributes, which are unused
        let (time_delta, offset_delta) = (varint(rest)?, varint(rest)?);
        let (key, value, header_count) = (sized(rest)?, sized(rest)?, varint(rest)?);
        let record = Record {
            offset: self.header.base_offset.saturating_add(offset_delta),
            timestamp: match self.attributes() & LOG_APPEND_TIME {
                0 => i64::from_be_bytes(array_at(&self.bytes, FIRST_TIMESTAMP_AT)).wrapping_add(time_delta),
                _ => self.header.max_timestamp,
            },
            key: key.map(|key| body.slice_ref(key)),
            value: value.map(|value| body.slice_ref(value)),
            codec,
            header_count,
            headers: body.slice_ref(rest),
        };
        let headers_found = std::iter::from_fn(|| header(rest)).count();
        if usize::try_from(header_count) == Ok(headers_found) && rest.is_empty() { Ok(record) } else { Err(damaged()) }
    }
}

impl Record {
    /// One to be written in a compressed batch.
    pub fn compressed(key: Bytes, value: Bytes, at: jiff::Timestamp) -> Self {
        Self {
            timestamp: at.as_millisecond(),
            key: Some(key),
            value: Some(value),
            codec: Codec::Gzip,
            ..Self::default()
        }
    }

    /// In order. A key may occur several times.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.headers[..];
        std::iter::from_fn(move || header(&mut rest))
    }

    pub fn add_headers(&mut self, added: &[(&str, &str)]) {
        let mut headers = self.headers.to_vec();
        for text in added.iter().flat_map(|&(key, value)| [key, value]) {
            encode::put_sized(&mut headers, Some(text.as_bytes()));
        }
        self.header_count += added.len() as i64;
        self.headers = headers.into();
    }

    /// Roughly the memory that it takes, and more than it takes in a batch.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.headers.len() + self.key.iter().chain(&self.value).map(Bytes::len).sum::<usize>()
    }
}

/// Leaves `rest` as it is unless a whole header is there.
fn header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let mut after = *rest;
    let header = (sized(&mut after).ok()??, sized(&mut after).ok()?);
    *rest = after;
    Some(header)
}

/// Bytes that follow their length, or null.
fn sized<'a>(rest: &mut &'a [u8]) -> io::Result<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(varint(rest)?) else { return Ok(None) };
    rest.split_off(..length).map(Some).ok_or_else(damaged)
}

/// Zigzag, as all numbers in a record are.
fn varint(input: &mut impl Read) -> io::Result<i64> {
    let mut value = 0_u64;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    Err(damaged())
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record in it is damaged")
}
