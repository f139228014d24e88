//! Kafka's four codecs. They are read as streams, so that memory does not depend on how well a batch was packed.

use std::io::{self, Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

/// Higher levels need a window that a consumer may refuse.
const BEST_ZSTD_LEVEL: i32 = 19;
/// librdkafka packs a whole batch as one block, which can only be unpacked in one piece.
const MAX_SNAPPY_BLOCK_BYTES: usize = 64 << 20;
/// Java's framing: this, two version numbers, and then blocks that each follow their length.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_LEN: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
    /// Slow, and so only for a record that fits no other way.
    BestGzip,
    BestZstd,
}

impl Codec {
    /// Whoever reads this codec also reads that one: every client library has gzip.
    pub fn tighter(self) -> Option<Self> {
        match self {
            Self::None | Self::Gzip | Self::Snappy | Self::Lz4 => Some(Self::BestGzip),
            Self::Zstd => Some(Self::BestZstd),
            Self::BestGzip | Self::BestZstd => None,
        }
    }

    pub(super) fn from_id(id: u16) -> io::Result<Self> {
        let known = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        let codec = known.into_iter().find(|codec| codec.id() == id);
        codec.ok_or_else(|| io::Error::other(format!("its compression codec ({id}) is unknown")))
    }

    pub(super) fn id(self) -> u16 {
        match self {
            Self::None => 0,
            Self::Gzip | Self::BestGzip => 1,
            Self::Snappy => 2,
            Self::Lz4 => 3,
            Self::Zstd | Self::BestZstd => 4,
        }
    }

    pub(super) fn reader(self, packed: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::None => Box::new(packed),
            Self::Gzip | Self::BestGzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Snappy if packed.starts_with(XERIAL_MAGIC) => {
                Box::new(Xerial { rest: packed.get(XERIAL_HEADER_LEN..).unwrap_or_default(), block: Cursor::default() })
            }
            Self::Snappy => Box::new(snappy_block(packed)?),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd | Self::BestZstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        })
    }

    pub(super) fn pack(self, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        let gzip = |level| {
            let mut packer = GzEncoder::new(Vec::new(), level);
            packer.write_all(&plain)?;
            packer.finish()
        };
        match self {
            Self::None => Ok(plain),
            Self::Gzip => gzip(Compression::fast()),
            Self::BestGzip => gzip(Compression::best()),
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(&plain)?),
            Self::Lz4 => {
                let mut packer =
                    FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new());
                packer.write_all(&plain)?;
                Ok(packer.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            Self::BestZstd => zstd::bulk::compress(&plain, BEST_ZSTD_LEVEL),
        }
    }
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
