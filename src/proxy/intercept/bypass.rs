//! Whether a client that shows here may also have connections that go around the proxy.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::model::Time;

/// Twice the time between two readings of the kernel's sockets.
const SUSPECTED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Bypass(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the last heartbeat expires, where the rules fail open.
    redirected_until: Option<Time>,
    suspected_until: Time,
}

impl Bypass {
    /// After a freeze, a connection may ask before the heartbeat has had its turn.
    pub fn is_possible(&self, now: Time) -> bool {
        self.with(|state| state.has_lapsed(now) || now < state.suspected_until)
    }

    pub(super) fn suspect(&self, now: Time) {
        self.with(|state| state.suspected_until = now + SUSPECTED_FOR);
    }

    /// Gives whether the heartbeat before it had expired by `now`.
    pub(super) fn note_heartbeat(&self, now: Time, expires_at: Time) -> bool {
        self.with(|state| {
            let has_lapsed = state.has_lapsed(now);
            state.redirected_until = Some(expires_at);
            if has_lapsed {
                state.suspected_until = now + SUSPECTED_FOR;
            }
            has_lapsed
        })
    }

    fn with<T>(&self, use_it: impl FnOnce(&mut State) -> T) -> T {
        use_it(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl State {
    fn has_lapsed(&self, now: Time) -> bool {
        self.redirected_until.is_some_and(|until| until < now)
    }
}
