use kafka_protocol::records::RecordBatchDecoder;
use proptest::prelude::*;

use super::*;

fn records() -> impl Strategy<Value = Vec<Record>> {
    let bytes = || prop::option::of(prop::collection::vec(any::<u8>(), 0..200).prop_map(Bytes::from));
    let record = (-1..1_i64 << 42, bytes(), bytes(), prop::collection::vec(("[ab]", ".{0,9}"), 0..4));
    prop::collection::vec(record, 1..6).prop_map(|records| {
        let build = |(offset, (timestamp, key, value, headers)): (i64, (_, _, _, Vec<(String, String)>))| {
            let mut record = Record { offset, timestamp, key, value, ..Record::default() };
            record.add_headers(&Vec::from_iter(headers.iter().map(|(key, value)| (key.as_str(), value.as_str()))));
            record
        };
        (0..).zip(records).map(build).collect()
    })
}

fn read(bytes: impl Into<Bytes>) -> io::Result<Vec<Record>> {
    Batch::split_off(&mut bytes.into())?.map_or(Ok(Vec::new()), |batch| batch.records()?.collect())
}

/// As if the producer had written it that way.
fn with_true_checksum(mut batch: Vec<u8>) -> Vec<u8> {
    let checksum = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
    batch[CHECKSUM_AT..ATTRIBUTES_AT].copy_from_slice(&checksum.to_be_bytes());
    batch
}

proptest! {
    #[test]
    fn what_is_written_is_read_back(mut records in records(), codec in 0..5_u16) {
        records.iter_mut().for_each(|record| record.codec = Codec::from_id(codec).unwrap());
        prop_assert_eq!(read(encode(&records, Sequence::default()).unwrap()).unwrap(), records);
    }

    #[test]
    fn kafka_protocol_reads_the_same(records in records()) {
        let theirs = RecordBatchDecoder::decode(&mut encode(&records, Sequence::default()).unwrap()).unwrap().records;
        let theirs = Vec::from_iter(theirs.into_iter().map(|record| (record.offset, record.key, record.value)));
        prop_assert_eq!(theirs, Vec::from_iter(records.into_iter().map(|record| (record.offset, record.key, record.value))));
    }

    #[test]
    fn damage_is_an_error_and_a_cut_batch_is_left(records in records(), at: prop::sample::Index, flip in 1..=255_u8) {
        let mut batch = encode(&records, Sequence::default()).unwrap().to_vec();
        prop_assert_eq!(read(batch[..at.index(batch.len())].to_vec()).unwrap(), []);
        let at = ATTRIBUTES_AT + at.index(batch.len() - ATTRIBUTES_AT);
        batch[at] ^= flip;
        prop_assert!(read(batch.clone()).is_err());
        prop_assert!(read(with_true_checksum(batch)).map_or(true, |found| found.len() <= records.len()));
    }
}

#[test]
fn a_false_size_is_refused_before_anything_is_allocated() {
    let record = Record { value: Some(vec![0; 20].into()), ..Record::default() };
    for codec in [0, 2] {
        let mut batch = encode(std::slice::from_ref(&record), Sequence::default()).unwrap().to_vec();
        batch[ATTRIBUTES_AT + 1] = codec;
        batch[HEADER_LEN..][..5].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 0x0f]);
        assert!(read(with_true_checksum(batch)).unwrap_err().to_string().contains("larger than"));
    }
}
