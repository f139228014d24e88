//! Starts and stops the threads that write history: to stdout, the journal and the state folder.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Failure;
use super::service::{runtime, spawn};
use super::state_dir::StateDir;
use crate::config::Config;
use crate::coverage::Coverage;
use crate::engine::Settings;
use crate::history::Recorder;
use crate::journal::{Journal, Publisher};
use crate::output::stdout;

pub struct Recording {
    pub recorder: Recorder,
    /// Until it is opened.
    pub state_dir: Option<StateDir>,
    /// Cancelled once nothing should wait any longer for what the state folder remembers.
    pub recalled: CancellationToken,
    /// Nothing is sent: it disconnects at the end, and the folder is then tried no more.
    is_running: mpsc::Sender<()>,
    /// Nothing is sent: it disconnects when the last writer has ended.
    writers: Receiver<()>,
}

impl Recording {
    pub fn start(
        config: &Config,
        &Settings { ref instance, is_hub, .. }: &Settings,
        journal: Option<Journal>,
        coverage: &Coverage,
    ) -> Result<Self, Failure> {
        survive_file_size_limit()?;
        let (is_writing, writers) = mpsc::channel();
        let mut to_journal = None;
        if let Some(journal) = journal {
            let (outlet, publisher) =
                Publisher::new(journal, instance.clone(), config.checkpoint.interval, is_hub, coverage.clone());
            let (runtime, is_writing) = (runtime()?, is_writing.clone());
            to_journal = Some(outlet);
            spawn("journal", move || {
                publisher.run(&runtime);
                drop(is_writing);
            })?;
        }
        let (to_stdout, write_stdout) = stdout::printer(config.stdout.format, coverage.clone());
        let is_printing = is_writing.clone();
        spawn("stdout", move || {
            write_stdout();
            drop(is_printing);
        })?;
        let recorder = Recorder::new(instance.clone(), config.checkpoint.interval, coverage.clone(), to_stdout);
        let publish = if is_hub { Recorder::publish_recoveries_to } else { Recorder::publish_to };
        to_journal.into_iter().for_each(|outlet| publish(&recorder, outlet));
        let (recalled, (is_running, stop)) = (CancellationToken::new(), mpsc::channel());
        let state_dir = config.history.state_dir.clone().map(|path| StateDir {
            path,
            limits: config.history.limits(),
            recorder: recorder.clone(),
            coverage: coverage.clone(),
            recalled: recalled.clone(),
            is_writing,
            stop,
        });
        if state_dir.is_none() {
            recalled.cancel();
        }
        Ok(Self { recorder, state_dir, recalled, is_running, writers })
    }

    /// Writes the last checkpoint, and waits up to `patience` for it to get out.
    pub fn finish(self, patience: Duration) {
        self.recorder.finish();
        drop(self.is_running);
        _ = self.writers.recv_timeout(patience);
    }
}

/// A write beyond `ulimit -f` ends the process, unless SIGXFSZ has a handler. Tokio's stays for good.
fn survive_file_size_limit() -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async { signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop) })
}
