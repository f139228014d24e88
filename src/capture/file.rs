//! pcap and pcapng, block by block.

use pcap_parser::nom::{self, IResult, Needed};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Linktype, PcapError, PcapHeader, SHB_MAGIC};

use crate::model::Time;

/// The tools write no packet of more than 256 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;
const MAX_INTERFACES: usize = 65_536;
/// gzip, zstd and LZ4, in which Wireshark can save.
const COMPRESSED: [(&[u8], &str); 3] =
    [(b"\x1f\x8b", "zcat"), (b"\x28\xb5\x2f\xfd", "zstdcat"), (b"\x04\x22\x4d\x18", "lz4cat")];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("is empty, and so is no packet capture")]
    Empty,
    #[error("is no packet capture: it is neither pcap nor pcapng, which `tcpdump -w` and Wireshark write")]
    NoCapture,
    #[error("is compressed; read it with `{0} FILE | offsetwatch capture -`")]
    Compressed(&'static str),
    #[error("is damaged, and was read only up to the damage")]
    Damaged,
}

pub enum Block<'a> {
    Packet(Frame<'a>),
    Other,
}

pub struct Frame<'a> {
    pub at: Time,
    pub link: Linktype,
    pub bytes: &'a [u8],
    /// Before it was cut to the snapshot length.
    pub original_len: usize,
}

#[derive(Default)]
pub enum Format {
    #[default]
    Unknown,
    Pcap(PcapHeader),
    Pcapng {
        is_big_endian: bool,
        interfaces: Vec<Interface>,
    },
}

pub struct Interface {
    link: Linktype,
    ticks_a_second: u64,
    offset_seconds: i64,
}

impl Format {
    /// Takes one block off `input`, if a whole one is there.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Block<'a>>, Error> {
        match self.parse(input) {
            Ok((rest, block)) => {
                *input = rest;
                Ok(Some(block))
            }
            Err(nom::Err::Incomplete(Needed::Size(more)))
                if input.len().saturating_add(more.get()) <= MAX_BLOCK_BYTES =>
            {
                Ok(None)
            }
            Err(_) if matches!(self, Self::Unknown) => Err(unknown(input)),
            Err(_) => Err(Error::Damaged),
        }
    }

    /// Gives whether nothing is cut off, if `rest` is all that is left.
    pub fn end(&self, rest: &[u8]) -> Result<bool, Error> {
        if matches!(self, Self::Unknown) { Err(unknown(rest)) } else { Ok(rest.is_empty()) }
    }

    fn parse<'a>(&mut self, input: &'a [u8]) -> IResult<&'a [u8], Block<'a>, PcapError<&'a [u8]>> {
        match self {
            Self::Unknown if input.starts_with(&SHB_MAGIC.to_le_bytes()) => {
                let (rest, section) = pcap_parser::parse_sectionheaderblock(input)?;
                *self = Self::Pcapng { is_big_endian: section.big_endian(), interfaces: Vec::new() };
                Ok((rest, Block::Other))
            }
            Self::Unknown => {
                let (rest, header) = pcap_parser::parse_pcap_header(input)?;
                *self = Self::Pcap(header);
                Ok((rest, Block::Other))
            }
            Self::Pcap(header) => {
                let (rest, packet) = match header {
                    _ if header.is_modified_format() => pcap_parser::parse_pcap_frame_modified(input),
                    _ if header.is_bigendian() => pcap_parser::parse_pcap_frame_be(input),
                    _ => pcap_parser::parse_pcap_frame(input),
                }?;
                let ticks_a_second = if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
                // The upper bits tell of a checksum at the end of each frame.
                let link = Linktype(header.network.0 & 0xffff);
                let interface = Interface { link, ticks_a_second, offset_seconds: packet.ts_sec.into() };
                Ok((rest, interface.packet(packet.ts_usec.into(), packet.data, packet.origlen)))
            }
            Self::Pcapng { is_big_endian, interfaces } => {
                let parse = if *is_big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
                let (rest, block) = parse(input)?;
                let damaged = || nom::Err::Error(PcapError::HeaderNotRecognized);
                match block {
                    pcap_parser::Block::SectionHeader(section) => {
                        (*is_big_endian, *interfaces) = (section.big_endian(), Vec::new())
                    }
                    pcap_parser::Block::InterfaceDescription(it) if interfaces.len() < MAX_INTERFACES => {
                        let ticks_a_second = it.ts_resolution().ok_or_else(damaged)?;
                        interfaces.push(Interface {
                            link: it.linktype,
                            ticks_a_second,
                            offset_seconds: it.ts_offset(),
                        });
                    }
                    pcap_parser::Block::EnhancedPacket(packet) => {
                        let interface = interfaces.get(packet.if_id as usize).ok_or_else(damaged)?;
                        let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                        let bytes = &packet.data[..packet.packet_data().len()];
                        return Ok((rest, interface.packet(ticks, bytes, packet.origlen)));
                    }
                    _ => {}
                }
                Ok((rest, Block::Other))
            }
        }
    }
}

impl Interface {
    fn packet<'a>(&self, ticks: u64, bytes: &'a [u8], original_len: u32) -> Block<'a> {
        let micros = i128::from(ticks) * 1_000_000 / i128::from(self.ticks_a_second);
        let micros = (micros + i128::from(self.offset_seconds) * 1_000_000).clamp(0, i64::MAX.into());
        Block::Packet(Frame {
            at: Time::of_micros(micros as i64),
            link: self.link,
            bytes,
            original_len: original_len as usize,
        })
    }
}

fn unknown(start: &[u8]) -> Error {
    match COMPRESSED.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, tool)) => Error::Compressed(tool),
        None if start.is_empty() => Error::Empty,
        None => Error::NoCapture,
    }
}
