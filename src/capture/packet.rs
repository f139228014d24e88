//! From a captured frame to its TCP segment. Checksums are not looked at: with offloading, they are filled in later.

use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, LenSource, TransportSlice};
use pcap_parser::Linktype;

use super::file::Frame;
use crate::wire::array_at;

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub is_syn: bool,
    pub is_fin: bool,
    pub is_reset: bool,
    pub has_options: bool,
    pub payload: &'a [u8],
    /// How much more payload it had before it was cut.
    pub missing: usize,
}

/// `None` for what is not TCP. That includes fragments, which then count as lost. An error is an unknown link type.
pub fn segment<'a>(frame: &Frame<'a>) -> Result<Option<Segment<'a>>, i32> {
    let bytes = frame.bytes;
    let cooked = |type_at: usize, header_len: usize| {
        let ether_type = EtherType(u16::from_be_bytes(array_at(bytes, type_at)));
        Some(LaxSlicedPacket::from_ether_type(ether_type, bytes.get(header_len..)?))
    };
    let ip = |header_len: usize| LaxSlicedPacket::from_ip(bytes.get(header_len..)?).ok();
    let packet = match frame.link {
        Linktype::ETHERNET => LaxSlicedPacket::from_ethernet(bytes).ok(),
        Linktype::LINUX_SLL => cooked(14, 16),
        Linktype::LINUX_SLL2 => cooked(0, 20),
        Linktype::NULL | Linktype::LOOP => ip(4),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => ip(0),
        Linktype(other) => return Err(other),
    };
    Ok(packet.and_then(|packet| tcp(packet, frame.original_len.saturating_sub(bytes.len()))))
}

fn tcp(packet: LaxSlicedPacket<'_>, cut_off: usize) -> Option<Segment<'_>> {
    let Some(TransportSlice::Tcp(tcp)) = packet.transport else { return None };
    let (from, to, len_source): (IpAddr, IpAddr, LenSource) = match packet.net? {
        LaxNetSlice::Ipv4(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.payload().len_source)
        }
        LaxNetSlice::Ipv6(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.payload().len_source)
        }
        LaxNetSlice::Arp(_) => return None,
    };
    Some(Segment {
        from: SocketAddr::new(from, tcp.source_port()),
        to: SocketAddr::new(to, tcp.destination_port()),
        sequence: tcp.sequence_number(),
        acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
        is_syn: tcp.syn(),
        is_fin: tcp.fin(),
        is_reset: tcp.rst(),
        has_options: !tcp.options().is_empty(),
        payload: tcp.payload(),
        // The IP header's length reaches beyond the frame, or is 0 as in an offloaded segment.
        missing: if len_source == LenSource::Slice { cut_off } else { 0 },
    })
}
