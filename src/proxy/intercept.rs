//! The nftables rules that redirect outgoing Kafka connections to a transparent proxy.
//!
//! They live in a table of their own, which is replaced or removed in one transaction: by `offsetwatch intercept`,
//! or by the proxy as it starts.
//!
//! A running proxy has no right to change rules. What it has to tell them, such as that it still forwards or that a
//! broker is down, it says with a packet that they take note of and drop. A note expires unless it is repeated.

mod bypass;
mod direct;
mod heartbeat;
mod installer;
mod netlink;
pub mod own;
#[cfg(target_os = "linux")]
mod privileges;
mod rules;

use std::ops::RangeInclusive;

pub(super) use bypass::Bypass;
pub use direct::Direct;
pub(super) use heartbeat::Heartbeat;
pub use installer::Installer;
use netlink::Netlink;

#[derive(Clone)]
pub struct Redirect {
    pub ports: Vec<RangeInclusive<u16>>,
    pub to_port: u16,
    /// The user that the proxy runs as, whose own connections must reach the brokers.
    pub uid: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// From `offsetwatch intercept`. It exempts all of the user's connections, and stays until it is removed.
    ByHand,
    /// It exempts only the proxy's own connections, and redirects only while the proxy forwards.
    FailOpen,
    /// The same exemption, but it stays: clients that leave TLS to the proxy must never go direct.
    FailClosed,
}

impl Redirect {
    pub fn covers(&self, port: u16) -> bool {
        self.ports.iter().any(|ports| ports.contains(&port))
    }

    /// For a table that outlasts the process.
    pub fn install(&self) -> Result<(), String> {
        Netlink::open()?.replace(Some(&self.table()))
    }
}

pub fn remove() -> Result<(), String> {
    Netlink::open()?.replace(None)
}

#[cfg(not(target_os = "linux"))]
mod privileges {
    pub fn raise_net_admin() -> Result<(), String> {
        Err("firewall rules need Linux".to_owned())
    }

    pub fn give_up(_: u32) -> Result<(), String> {
        raise_net_admin()
    }
}
