//! Kafka's four codecs as streams, so that memory does not depend on how well a batch was packed.

use std::io::{self, Cursor, Read};

/// librdkafka packs a whole batch as one block, which can only be unpacked in one piece.
const MAX_SNAPPY_BLOCK_BYTES: usize = 64 << 20;
/// Java's framing: this, two version numbers, and then blocks that each follow their length.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_LEN: usize = 16;

pub fn reader(codec: u16, packed: &[u8]) -> io::Result<Box<dyn Read + '_>> {
    Ok(match codec {
        0 => Box::new(packed),
        1 => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        2 if packed.starts_with(XERIAL_MAGIC) => {
            Box::new(Xerial { rest: packed.get(XERIAL_HEADER_LEN..).unwrap_or_default(), block: Cursor::default() })
        }
        2 => Box::new(snappy_block(packed)?),
        3 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        4 => Box::new(zstd::Decoder::with_buffer(packed)?),
        _ => return Err(io::Error::other(format!("its compression codec ({codec}) is unknown"))),
    })
}

struct Xerial<'a> {
    rest: &'a [u8],
    block: Cursor<Vec<u8>>,
}

impl Read for Xerial<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.block.read(out)?;
            if count > 0 || out.is_empty() || self.rest.is_empty() {
                return Ok(count);
            }
            let mut length = [0; 4];
            self.rest.read_exact(&mut length)?;
            let packed = self.rest.split_off(..u32::from_be_bytes(length) as usize);
            self.block = snappy_block(packed.ok_or(io::ErrorKind::UnexpectedEof)?)?;
        }
    }
}

fn snappy_block(packed: &[u8]) -> io::Result<Cursor<Vec<u8>>> {
    if snap::raw::decompress_len(packed)? > MAX_SNAPPY_BLOCK_BYTES {
        return Err(io::Error::other(format!("a snappy block is larger than {MAX_SNAPPY_BLOCK_BYTES} bytes")));
    }
    Ok(Cursor::new(snap::raw::Decoder::new().decompress_vec(packed)?))
}
