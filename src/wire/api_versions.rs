//! ApiVersions, versions 0 to 5.
//!
//! Traps: its header never has tags. A request that is too new gets an error in a version 0 body.

use kafka_protocol::messages::ApiKey;

use super::addresses::Carrier;
use super::layout::*;
use super::partitions::current;
use super::{Api, Observed, sasl};

/// Any version is tried, since the reply has kept its layout for as long as clients must read it blind.
pub static API: Api =
    Api { key: ApiKey::ApiVersions as i16, name: "ApiVersions", versions: 0..=i16::MAX, flexible_since: 3 };

/// The newest version that is understood, of an API that is read for any purpose.
pub fn newest_readable(key: i16) -> Option<i16> {
    let api = Observed::find(key).map(|observed| observed.api).or(Carrier::find(key).map(|carrier| carrier.api));
    api.or((key == sasl::HANDSHAKE.key).then_some(&sasl::HANDSHAKE)).map(|api| *api.versions.end())
}

#[derive(Debug, Default)]
pub struct Request {
    /// The client library's name for itself.
    pub software: crate::model::Name,
}

impl Message for Request {
    const LAYOUT: Layout<Self> = &[since(3, text(|m, name| m.software = name)), stop()];
}

#[derive(Debug, Default)]
pub struct Reply {
    pub offers: Vec<Offer>,
}

#[derive(Debug, Default)]
pub struct Offer {
    pub key: i16,
    pub min_version: i16,
    pub max_version: i16,
    /// Where `max_version` stands, counted from after the correlation id.
    pub max_version_at: usize,
}

impl Message for Reply {
    const LAYOUT: Layout<Self> = &[
        skip(2), // error
        array(&[
            int16(|m, key| m.offers.push(Offer { key, ..Offer::default() })),
            int16(|m, version| current(&mut m.offers).min_version = version),
            mark(|m, at| current(&mut m.offers).max_version_at = at),
            int16(|m, version| current(&mut m.offers).max_version = version),
            tags(),
        ]),
        stop(),
    ];
}
