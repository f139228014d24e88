//! Passes bytes from one socket to another inside the kernel, which spares two copies.
//!
//! They go through a pipe. The tap reads from a second pipe that refers to the same pages, and whatever it ignores is
//! dropped from that unread. Whatever the receiver does not take at once is read back, so a thread needs only one pair,
//! however many of its clients are slow.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::pool::LARGE_BYTES;
use super::pump::{Sender, Tap};

/// Shorter runs of ignored bytes are cheaper to read than to drop.
pub const MIN_SKIPPED_BYTES: usize = 6 << 10;
/// Enough for a batch's header. Each further read without a long run takes four times as much.
const FIRST_READ_BYTES: usize = 128;
/// What the tap is shown in place of bytes that it ignores.
static BLANK: [u8; LARGE_BYTES] = [0; LARGE_BYTES];

thread_local! {
    /// They are always empty.
    static SPARE: Cell<Option<Pipes>> = const { Cell::new(None) };
}

struct Pipes {
    passing: (PipeReader, PipeWriter),
    shown: (PipeReader, PipeWriter),
    null: File,
}

/// Bytes that have left one socket and not yet reached the other.
pub struct Piped {
    /// Only [`Self::pass`] hands them on. Otherwise they close with what they hold, which no other client must get.
    pipes: Pipes,
    pub length: usize,
    /// How many of them were never copied.
    pub skipped: usize,
}

/// Takes up to `most` bytes. `None` leaves it to a plain read: at the end of the stream, or where there is no splice.
pub fn poll_take(cx: &mut Context<'_>, from: &TcpStream, most: usize) -> Poll<io::Result<Option<Piped>>> {
    loop {
        ready!(from.poll_read_ready(cx))?;
        let Some(pipes) = SPARE.take().or_else(Pipes::open) else { return Poll::Ready(Ok(None)) };
        let outcome = from.try_io(Interest::READABLE, || match system::splice(from, &pipes.passing.1, most) {
            // A sandbox may forbid it. Any other error is the socket's, which reports it only once.
            Err(Errno::INVAL | Errno::NOSYS | Errno::PERM | Errno::OPNOTSUPP | Errno::NOMEM | Errno::INTR) => Ok(0),
            outcome => Ok(outcome?),
        });
        if let Ok(length @ 1..) = outcome {
            return Poll::Ready(Ok(Some(Piped { pipes, length, skipped: 0 })));
        }
        SPARE.set(Some(pipes));
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return Poll::Ready(outcome.map(|_| None));
        }
    }
}

impl Pipes {
    /// If the user's allowance of pipe memory runs out in between, the one that must take all of the other is larger.
    fn open() -> Option<Self> {
        let null = File::options().write(true).open("/dev/null").ok()?;
        Some(Self { null, shown: system::pipe()?, passing: system::pipe()? })
    }
}

impl Piped {
    /// Gives what to send instead, if they cannot be [passed](Self::pass) as they are.
    pub fn show(&mut self, tap: &mut impl Tap, sender: Sender, buffer: &mut [u8]) -> io::Result<Option<Vec<u8>>> {
        if self.length <= tap.ignores(sender) {
            tap.sent(sender, &BLANK[..self.length]);
            self.skipped = self.length;
            return Ok(None);
        }
        let Pipes { passing, shown, null } = &mut self.pipes;
        let copied = system::tee(&passing.0, &shown.1, self.length).unwrap_or(0);
        let (mut seen, mut step, mut change) = (0, FIRST_READ_BYTES, None);
        while seen < copied && change.is_none() {
            let ignored = tap.ignores(sender).min(copied - seen);
            if let Some(Ok(dropped @ 1..)) =
                (ignored >= MIN_SKIPPED_BYTES).then(|| system::splice(&shown.0, &*null, ignored))
            {
                tap.sent(sender, &BLANK[..dropped]);
                (seen, self.skipped, step) = (seen + dropped, self.skipped + dropped, FIRST_READ_BYTES);
                continue;
            }
            let piece = &mut buffer[..(ignored + step).min(copied - seen)];
            shown.0.read_exact(piece)?;
            change = Some(tap.sent(sender, piece))
                .filter(|passed| **passed != *piece)
                .map(|passed| (seen, passed.into_owned()));
            (seen, step) = (seen + piece.len(), (step * 4).min(LARGE_BYTES));
        }
        if seen == self.length && change.is_none() {
            return Ok(None);
        }
        let all = &mut buffer[..self.length];
        passing.0.read_exact(all)?;
        let (unchanged, replacement) = change.unwrap_or((seen, Vec::new()));
        let rest = if seen < all.len() { tap.sent(sender, &all[seen..]) } else { Default::default() };
        Ok(Some([&all[..unchanged], &replacement, &rest].concat()))
    }

    /// Returns how many bytes `to` did not take. They are then at the start of `buffer`.
    pub fn pass(mut self, to: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        // An error that matters comes again when the rest is written.
        let left = self.length - system::splice(&self.pipes.passing.0, to, self.length).unwrap_or(0);
        self.pipes.passing.0.read_exact(&mut buffer[..left])?;
        SPARE.set(Some(self.pipes));
        Ok(left)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::{PipeReader, PipeWriter};
    use std::os::fd::AsFd;

    use rustix::pipe::{SpliceFlags, fcntl_setpipe_size};

    /// A pipe counts pages, and a packet takes one however small it is. This is the most that any user may ask for.
    const PIPE_BYTES: usize = 1 << 20;

    pub fn pipe() -> Option<(PipeReader, PipeWriter)> {
        std::io::pipe().ok().inspect(|(_, inlet)| _ = fcntl_setpipe_size(inlet, PIPE_BYTES))
    }

    pub fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> rustix::io::Result<usize> {
        rustix::pipe::splice(from, None, to, None, most, SpliceFlags::NONBLOCK)
    }

    pub fn tee(from: impl AsFd, to: impl AsFd, most: usize) -> rustix::io::Result<usize> {
        rustix::pipe::tee(from, to, most, SpliceFlags::NONBLOCK)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub use splice as tee;

    pub fn pipe() -> Option<(std::io::PipeReader, std::io::PipeWriter)> {
        None
    }

    pub fn splice<F, T>(_: F, _: T, _: usize) -> rustix::io::Result<usize> {
        Err(rustix::io::Errno::NOSYS)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::borrow::Cow;
    use std::io::Write;

    use super::*;

    /// It ignores all but every 10,000th byte, and doubles the one at `changes_at`.
    struct Doubling {
        at: usize,
        changes_at: usize,
        seen: Vec<u8>,
    }

    impl Tap for Doubling {
        fn sent<'a>(&mut self, _: Sender, bytes: &'a [u8]) -> Cow<'a, [u8]> {
            let places = self.at..self.at + bytes.len();
            self.at = places.end;
            self.seen.extend(places.clone().zip(bytes).filter(|(at, _)| at % 10_000 == 0).map(|(_, byte)| byte));
            match self.changes_at.checked_sub(places.start).filter(|index| *index < bytes.len()) {
                Some(index) => [&bytes[..=index], &bytes[index..]].concat().into(),
                None => bytes.into(),
            }
        }

        fn ignores(&self, _: Sender) -> usize {
            self.at.next_multiple_of(10_000) - self.at
        }

        fn closed(&mut self, _: Sender) -> Vec<u8> {
            Vec::new()
        }
    }

    #[test]
    fn a_change_between_runs_that_were_dropped_unread_leaves_the_rest_as_it_was() {
        let bytes = Vec::from_iter((0..50_001_u32).map(|at| (1 + at % 251) as u8));
        for changes_at in [0, 20_000, 50_000, 60_000] {
            let mut piped = Piped { pipes: Pipes::open().unwrap(), length: bytes.len(), skipped: 0 };
            piped.pipes.passing.1.write_all(&bytes).unwrap();
            let mut tap = Doubling { at: 0, changes_at, seen: Vec::new() };
            let rewritten = piped.show(&mut tap, Sender::Broker, &mut vec![0; LARGE_BYTES]).unwrap();
            let expected = (changes_at < bytes.len()).then(|| [&bytes[..=changes_at], &bytes[changes_at..]].concat());
            assert!(rewritten == expected, "with a change at {changes_at}");
            assert_eq!(tap.seen, Vec::from_iter(bytes.iter().copied().step_by(10_000)));
            assert_eq!(piped.skipped, changes_at.min(50_000) / 10_000 * (10_000 - FIRST_READ_BYTES));
        }
    }
}
