//! Plain values that every layer shares. Nothing here imports another part of the crate.

mod address;
mod blind_spot;
mod budget;
mod commit;
mod error_code;
mod growth;
mod text;
mod time;
mod timeline;
mod topic;

pub use address::HostPort;
pub use blind_spot::{BlindSpot, Reason};
pub use budget::{Budget, Holder, Lease, Part, Quota, beyond_usual, bytes_of, name_bytes};
pub use commit::Committed;
pub use error_code::ErrorCode;
pub use growth::make_room;
pub use text::{Name, Printable, acts_on_terminal, bash_quoted, decode_saved_text};
pub use time::{Clock, Time, TimeSource};
pub use timeline::{Mark, Timeline};
pub use topic::{Row, Topic, TopicId, TopicRef};

/// The client id of the connections that offsetwatch makes for itself.
pub const OWN_CLIENT_ID: &str = "offsetwatch";
