//! Where broker addresses stand in the replies that carry any.
//!
//! Three replies list brokers near their start. Four more put them at the very end, after all
//! records, and only around a change of leader.

use std::ops::Range;

use kafka_protocol::messages::ApiKey;

use super::layout::*;
use super::partitions::current;
use super::{Api, Decoder, Side, StartDecoder, Walker, fetch, find_coordinator, metadata, produce, share};
use crate::model::{HostPort, Name};

static DESCRIBE_CLUSTER: Api =
    Api { key: ApiKey::DescribeCluster as i16, name: "DescribeCluster", versions: 0..=2, flexible_since: 0 };

/// An API whose reply can name brokers.
pub struct Carrier {
    pub api: &'static Api,
    /// Older versions carry no address.
    pub since: i16,
    pub place: Place,
    decoder: StartDecoder<Found>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The layout stops after the last address, and [`Found`] lists them.
    Front,
    /// The layout stops before the reply's last tags, of which tag 0 holds the addresses.
    LastTags,
    /// The layout stops before the reply's last array, which holds the addresses.
    LastArray,
}

pub static CARRIERS: [Carrier; 7] = [
    carrier::<Metadata>(&metadata::API, 0, Place::Front),
    carrier::<FindCoordinator>(&find_coordinator::API, 0, Place::Front),
    carrier::<DescribeCluster>(&DESCRIBE_CLUSTER, 0, Place::Front),
    carrier::<Fetch>(&fetch::API, 16, Place::LastTags),
    carrier::<Produce>(&produce::API, 10, Place::LastTags),
    carrier::<ShareFetch>(&share::FETCH, 0, Place::LastArray),
    carrier::<ShareAcknowledge>(&share::ACKNOWLEDGE, 0, Place::LastArray),
];

const fn carrier<M: Message + Into<Found>>(api: &'static Api, since: i16, place: Place) -> Carrier {
    Carrier {
        api,
        since,
        place,
        decoder: |api, version, size| Walker::<M>::new(api, Side::Reply, version, size).wrapped(M::into),
    }
}

impl Carrier {
    pub fn find(key: i16) -> Option<&'static Self> {
        CARRIERS.iter().find(|carrier| carrier.api.key == key)
    }

    pub fn decoder(&self, version: i16, size: usize) -> Box<dyn Decoder<Found>> {
        (self.decoder)(self.api, version, size)
    }
}

#[derive(Debug, Default)]
pub struct Found(pub Vec<Address>);

#[derive(Debug, Default)]
pub struct Address {
    /// Negative in an entry that reports an error.
    pub node: i32,
    pub host: Name,
    pub port: i32,
    /// The bytes of host and port, counted from after the correlation id.
    pub span: Range<usize>,
}

impl Address {
    /// Entries that report an error have none.
    pub fn host_port(&self) -> Option<HostPort> {
        let port = u16::try_from(self.port).ok().filter(|_| self.node >= 0 && !self.host.is_empty())?;
        Some(HostPort { host: self.host.clone(), port })
    }
}

/// Declares a message that is read only to find its addresses.
macro_rules! carrier_layout {
    ($name:ident, $layout:expr) => {
        #[derive(Debug, Default)]
        pub struct $name(Found);

        impl Message for $name {
            const LAYOUT: Layout<Self> = $layout;
        }

        impl From<$name> for Found {
            fn from(message: $name) -> Self {
                message.0
            }
        }

        impl AsMut<Vec<Address>> for $name {
            fn as_mut(&mut self) -> &mut Vec<Address> {
                &mut self.0.0
            }
        }
    };
}

/// Node id, host and port, which stand together everywhere.
pub(super) const fn address<M: AsMut<Vec<Address>>>() -> Field<M> {
    fields(
        const {
            &[
                int32(|m: &mut M, node| m.as_mut().push(Address { node, ..Address::default() })),
                mark(|m, at| current(m.as_mut()).span.start = at),
                text(|m, host| current(m.as_mut()).host = host),
                int32(|m, port| current(m.as_mut()).port = port),
                mark(|m, at| current(m.as_mut()).span.end = at),
            ]
        },
    )
}

carrier_layout!(
    Metadata,
    &[
        since(3, skip(4)),                                  // throttle time
        array(&[address(), since(1, skip_text()), tags()]), // rack
        stop(),
    ]
);

carrier_layout!(
    FindCoordinator,
    &[
        since(1, skip(4)),               // throttle time
        until(3, skip(2)),               // error
        since(1, until(3, skip_text())), // error message
        until(3, address()),
        since(4, array(&[skip_text(), address(), skip(2), skip_text(), tags()])), // key; error, message
        stop(),
    ]
);

carrier_layout!(
    DescribeCluster,
    &[
        skip(6),                                                     // throttle time, error
        skip_text(),                                                 // error message
        since(1, skip(1)),                                           // endpoint type
        skip_text(),                                                 // cluster id
        skip(4),                                                     // controller id
        array(&[address(), skip_text(), since(2, skip(1)), tags()]), // rack, is fenced
        stop(),
    ]
);

carrier_layout!(
    Fetch,
    &[
        skip(10), // throttle time, error, session id
        array(&[
            skip(16), // topic id
            array(&[
                skip(30),                   // partition, error, three bounds
                array(&[skip(16), tags()]), // aborted transactions
                skip(4),                    // preferred replica
                skip_bytes(),               // records
                tags(),
            ]),
            tags(),
        ]),
        stop(),
    ]
);

carrier_layout!(
    Produce,
    &[
        array(&[
            until(12, skip_text()), // topic name
            since(13, skip(16)),    // topic id
            array(&[
                skip(30),                               // partition, error, base offset, time, log start
                array(&[skip(4), skip_text(), tags()]), // record errors
                skip_text(),                            // error message
                tags(),
            ]),
            tags(),
        ]),
        skip(4), // throttle time
        stop(),
    ]
);

carrier_layout!(
    ShareFetch,
    &[
        skip(6),     // throttle time, error
        skip_text(), // error message
        skip(4),     // lock timeout
        array(&[
            skip(16), // topic id
            array(&[
                skip(6),                    // partition, error
                skip_text(),                // error message
                skip(2),                    // acknowledge error
                skip_text(),                // its message
                fields(&[skip(8), tags()]), // current leader
                skip_bytes(),               // records
                array(&[skip(18), tags()]), // acquired records
                tags(),
            ]),
            tags(),
        ]),
        stop(),
    ]
);

carrier_layout!(
    ShareAcknowledge,
    &[
        skip(6),           // throttle time, error
        skip_text(),       // error message
        since(2, skip(4)), // lock timeout
        array(&[
            skip(16), // topic id
            array(&[
                skip(6),                    // partition, error
                skip_text(),                // error message
                fields(&[skip(8), tags()]), // current leader
                tags(),
            ]),
            tags(),
        ]),
        stop(),
    ]
);
