//! Opens the state folder: before a hub or a capture starts, but while a proxy already forwards.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::service::{runtime, spawn};
use crate::coverage::Coverage;
use crate::engine::Input;
use crate::history::folder::{Folder, Limits, Writer, progress};
use crate::history::{Latest, Recorder};
use crate::model::{BlindSpot, Clock, Reason, Time};

/// The engine waits this long for a folder that is being read, and observations queue up meanwhile.
const AWAIT_FOR: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// An attempt may read a whole file before it fails.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Between two files of one capture.
const MAX_OVERLAP: Duration = Duration::from_millis(100);

pub struct StateDir {
    pub(super) path: PathBuf,
    pub(super) limits: Limits,
    pub(super) recorder: Recorder,
    pub(super) coverage: Coverage,
    pub(super) recalled: CancellationToken,
    /// Held for as long as the folder may still be written.
    pub(super) is_writing: mpsc::Sender<()>,
    pub(super) stop: Receiver<()>,
}

impl StateDir {
    /// Gives what the folder remembers, unless its disk is too full to open it.
    pub fn open(self) -> Result<Option<Input>, Failure> {
        let remembered = match Folder::open(&self.path, &self.coverage) {
            Ok(opened) => {
                self.refuse_later_history(&opened.1)?;
                Some(self.resume(opened)?)
            }
            Err(error) if error.is_disk_full() => {
                self.report(format!("{error}; history is in memory only until a restart"));
                None
            }
            Err(error) => return Err(error.into()),
        };
        self.recalled.cancel();
        Ok(remembered)
    }

    /// Tries on a thread of its own until it succeeds. The result waits for the first attempt, and then gives
    /// the channel on which what the folder remembers has come, or may come later.
    pub fn open_meanwhile(self, clock: Clock) -> Result<impl FnOnce() -> Receiver<(Time, Input)> + Send, Failure> {
        let (sender, remembered) = mpsc::channel();
        let (runtime, recalled, coverage) = (runtime()?, self.recalled.clone(), self.coverage.clone());
        let started = clock.now();
        spawn("state-dir", move || {
            if let Some(input) = self.keep_trying() {
                // Ahead of the queue, it must be no later than what waits there.
                _ = sender.send((if self.recalled.is_cancelled() { clock.now() } else { started }, input));
            }
            self.recalled.cancel();
        })?;
        Ok(move || {
            if runtime.block_on(async { tokio::time::timeout(AWAIT_FOR, recalled.cancelled()).await }).is_err() {
                let detail =
                    "--state-dir takes long to read; until it has been, earlier commits and incidents are missing";
                coverage.report(BlindSpot::new(Reason::StateDir, detail));
                recalled.cancel();
            }
            remembered
        })
    }

    /// Old packets would seem to take back the commits that came after them.
    fn refuse_later_history(&self, earlier: &Latest) -> Result<(), Failure> {
        let (path, since) = (self.path.display(), self.coverage.since);
        match earlier.watches().map(|watch| watch.at).max() {
            Some(until) if self.coverage.time.is_past() && until > since + MAX_OVERLAP => {
                Err(Failure::at_run_time(format!(
                    "{path} has history until {until:.3}, and the capture begins before that, at {since:.3}; give it a --state-dir of its own"
                )))
            }
            _ => Ok(()),
        }
    }

    fn keep_trying(&self) -> Option<Input> {
        for pause in ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .without_max_times()
            .build()
        {
            let opened = Folder::open(&self.path, &self.coverage).map_err(Failure::from);
            match opened.and_then(|opened| self.resume(opened)) {
                Ok(remembered) => {
                    tracing::info!("history is kept in {}", self.path.display());
                    return Some(remembered);
                }
                Err(error) => self.report(format!("{error}; until the folder opens, history is in memory only")),
            }
            self.recalled.cancel();
            if self.stop.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                break;
            }
        }
        None
    }

    fn resume(&self, (folder, earlier): (Folder, Latest)) -> Result<Input, Failure> {
        let (outlet, writer, upkeep) = Writer::new(folder, self.limits, self.coverage.clone());
        let is_writing = self.is_writing.clone();
        spawn("history", move || {
            writer.run();
            drop(is_writing);
        })?;
        spawn("upkeep", move || upkeep.run())?;
        let remembered = self.recorder.resume(earlier, outlet);
        let (path, recorder) = (self.path.clone(), self.recorder.clone());
        spawn("replays", move || progress::take_in(&path, &recorder))?;
        Ok(remembered)
    }

    fn report(&self, detail: String) {
        self.coverage.report(BlindSpot::new(Reason::StateDir, detail));
    }
}
