//! How long a reader usually takes to commit.

use std::time::Duration;

/// The last three intervals in milliseconds, the latest first. 0 stands for none yet.
#[derive(Clone, Copy, Default)]
pub struct Rhythm(pub(super) [u32; 3]);

impl Rhythm {
    pub fn note(&mut self, interval: Duration) {
        self.0.rotate_right(1);
        self.0[0] = interval.as_millis().clamp(1, u32::MAX.into()) as u32;
    }

    /// The median, so that neither one stall nor one savepoint changes it. Until there is one, the longest.
    pub fn usual(mut self) -> Option<Duration> {
        self.0.sort_unstable();
        let millis = if self.0[0] == 0 { self.0[2] } else { self.0[1] };
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }
}
