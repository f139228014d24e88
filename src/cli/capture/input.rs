//! The bytes of a capture: from a file, or from a pipe that may fall silent.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::pin::pin;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use futures_util::future::select;
use tokio::signal::unix::{SignalKind, signal};

use crate::capture;
use crate::cli::Failure;
use crate::cli::service::{runtime, spawn};
use crate::config::ConfigError;
use crate::watcher::TICK_EVERY;

/// Small enough to stay in the processor's cache.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_WAITING_CHUNKS: usize = 64;
/// Ctrl-C reaches tcpdump too, which then writes its last packets.
const AWAIT_LAST_PACKETS_FOR: Duration = Duration::from_millis(500);

pub struct Input {
    name: String,
    source: Source,
    /// What has come and has not been taken.
    pub bytes: Vec<u8>,
}

enum Source {
    File(File),
    /// An empty chunk is the end.
    Pipe(Receiver<io::Result<Vec<u8>>>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
        let file = if is_stdin { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
        let file = file.map_err(|error| Failure::at_run_time(format!("cannot read {name}: {error}")))?;
        if file.is_terminal() {
            let problem = format!("{name} is a terminal; pipe `tcpdump -i any -U -w - tcp port 9092` into it");
            return Err(ConfigError::new(problem).into());
        }
        let is_on_disk = file.metadata().is_ok_and(|it| it.is_file() || it.is_dir());
        Ok(Self { name, source: if is_on_disk { Source::File(file) } else { follow(file)? }, bytes: Vec::new() })
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self.source, Source::Pipe(_))
    }

    /// Adds to `bytes` what comes within a tick. Gives whether there may be more.
    pub fn fill(&mut self) -> Result<bool, Failure> {
        let count = match &self.source {
            Source::File(file) => file.take(CHUNK_BYTES as u64).read_to_end(&mut self.bytes),
            Source::Pipe(chunks) => match chunks.recv_timeout(TICK_EVERY) {
                Ok(chunk) => chunk.inspect(|chunk| self.bytes.extend_from_slice(chunk)).map(|chunk| chunk.len()),
                Err(error) => return Ok(error == RecvTimeoutError::Timeout),
            },
        };
        count.map(|count| count > 0).map_err(|error| Failure::at_run_time(format!("cannot read {self}: {error}")))
    }

    /// Drops from `bytes` what `read` takes off them.
    pub fn take<T>(&mut self, read: impl FnOnce(&mut &[u8]) -> Result<T, capture::Error>) -> Result<T, Failure> {
        let mut rest = &self.bytes[..];
        let outcome = read(&mut rest);
        self.bytes.drain(..self.bytes.len() - rest.len());
        outcome.map_err(|error| Failure::at_run_time(format!("{self} {error}")))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

/// A signal ends it, as its own end does.
fn follow(mut pipe: File) -> Result<Source, Failure> {
    let ((sender, chunks), runtime) = (mpsc::sync_channel(MAX_WAITING_CHUNKS), runtime()?);
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    let end: SyncSender<io::Result<Vec<u8>>> = sender.clone();
    spawn("signals", move || {
        runtime.block_on(select(pin!(terminate.recv()), pin!(interrupt.recv())));
        std::thread::sleep(AWAIT_LAST_PACKETS_FOR);
        std::thread::spawn(move || end.send(Ok(Vec::new())));
        // A second signal gets past an output that nobody reads.
        runtime.block_on(select(pin!(terminate.recv()), pin!(interrupt.recv())));
        std::process::exit(1);
    })?;
    spawn("pipe", move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = pipe.read(&mut buffer).map(|count| buffer[..count].to_vec());
            let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if sender.send(chunk).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(Source::Pipe(chunks))
}
