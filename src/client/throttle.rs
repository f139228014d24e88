//! Waits out a quota. A broker answers at once, and then reads nothing on that connection for the time it names.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Client;

#[derive(Default)]
pub struct Throttle {
    until: Option<Instant>,
}

impl Throttle {
    /// Takes a reply's `throttle_time_ms`.
    pub fn note(&mut self, client: &Client, millis: i32) {
        let time = Duration::from_millis(millis.try_into().unwrap_or(0));
        self.until = (!time.is_zero()).then(|| Instant::now() + time);
        // Connections are shared, and another kind of request would time out on this one.
        if time > client.settings().request_timeout / 2 {
            client.hang_up();
        }
    }

    /// Whether the last reply asked for a pause.
    pub fn is_on(&self) -> bool {
        self.until.is_some()
    }

    pub async fn wait(&self) {
        if let Some(until) = self.until {
            sleep_until(until).await;
        }
    }
}
