//! Writes records as one batch.

use std::io;

use bytes::{BufMut, Bytes};

use super::{ATTRIBUTES_AT, CHECKSUM_AT, Codec, HEADER_LEN, Record};

const MAGIC: u8 = 2;
const LENGTH_AT: usize = 8;

/// What lets the broker recognise a batch that it has already stored.
#[derive(Clone, Copy, Default)]
pub struct Sequence {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub next: i32,
}

/// Records are packed as they came: their readers know that codec, and in another they might not fit the topic.
pub fn encode(records: &[Record], sequence: Sequence) -> io::Result<Bytes> {
    let codec = records.iter().map(|record| record.codec).find(|codec| *codec != Codec::None).unwrap_or_default();
    let first_timestamp = records.first().map_or(-1, |record| record.timestamp);
    let count = i32::try_from(records.len()).map_err(io::Error::other)?;
    let packed = codec.pack(write_records(records, first_timestamp))?;

    let mut batch = Vec::with_capacity(HEADER_LEN + packed.len());
    batch.put_i64(0); // base offset
    batch.put_i32(0); // length, set below
    batch.put_i32(-1); // leader epoch
    batch.put_u8(MAGIC);
    batch.put_u32(0); // checksum, set below
    batch.put_u16(codec.id());
    batch.put_i32(count - 1); // last offset delta
    batch.put_i64(first_timestamp);
    batch.put_i64(records.iter().map(|record| record.timestamp).max().unwrap_or(-1));
    batch.put_i64(sequence.producer_id);
    batch.put_i16(sequence.producer_epoch);
    batch.put_i32(sequence.next);
    batch.put_i32(count);
    batch.put_slice(&packed);

    let length = i32::try_from(batch.len() - LENGTH_AT - 4).map_err(io::Error::other)?;
    let checksum = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
    (&mut batch[LENGTH_AT..]).put_i32(length);
    (&mut batch[CHECKSUM_AT..]).put_u32(checksum);
    Ok(batch.into())
}

fn write_records(records: &[Record], first_timestamp: i64) -> Vec<u8> {
    let (mut out, mut body) = (Vec::with_capacity(records.iter().map(Record::size).sum()), Vec::new());
    for (offset_delta, record) in (0..).zip(records) {
        body.put_u8(0); // attributes
        put_varint(&mut body, record.timestamp.wrapping_sub(first_timestamp));
        put_varint(&mut body, offset_delta);
        put_sized(&mut body, record.key.as_deref());
        put_sized(&mut body, record.value.as_deref());
        put_varint(&mut body, record.header_count);
        body.put_slice(&record.headers);
        put_sized(&mut out, Some(&body));
        body.clear();
    }
    out
}

pub fn put_sized(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.put_u8(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.put_u8(zigzag as u8);
}
