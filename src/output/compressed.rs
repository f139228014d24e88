//! Text that is kept compressed until it is sent. For 100,000 partitions, a scrape is 66 MB of it.

use std::io::{self, BufRead, Cursor, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

pub struct Compressed {
    encoder: FrameEncoder<Vec<u8>>,
    /// As it was written.
    pub length: usize,
}

impl Default for Compressed {
    fn default() -> Self {
        let blocks = FrameInfo::new().block_size(BlockSize::Max64KB);
        Self { encoder: FrameEncoder::with_frame_info(blocks, Vec::new()), length: 0 }
    }
}

impl Compressed {
    pub fn held_bytes(&self) -> usize {
        self.encoder.get_ref().len()
    }

    pub fn into_pieces(self) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send {
        let mut text = FrameDecoder::new(Cursor::new(self.encoder.finish().unwrap_or_default()));
        std::iter::from_fn(move || {
            let piece = text.fill_buf().map(<[u8]>::to_vec).inspect(|piece| text.consume(piece.len()));
            Some(piece).filter(|piece| !piece.as_ref().is_ok_and(Vec::is_empty))
        })
    }
}

#[cfg(test)]
impl Compressed {
    pub fn into_text(self) -> String {
        String::from_utf8(self.into_pieces().flat_map(Result::unwrap).collect()).unwrap()
    }
}

impl Write for Compressed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.encoder.write(bytes).inspect(|count| self.length += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
