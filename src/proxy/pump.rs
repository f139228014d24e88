//! Moves bytes both ways between two streams. Every mode uses this one loop.
//!
//! Each direction reads again only once it has written what it read, which is the back-pressure. The
//! end of one direction is passed on as a half-close while the other carries on. Replies of which
//! the tap ignores long runs are spliced, and the rest is copied.

use std::borrow::Cow;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::pool::Buffer;
use super::splice::{self, MIN_SKIPPED_BYTES};

/// A reply's last bytes, or a few short replies, say nothing of the batches to come.
const SPLICES_ON_TRIAL: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Client,
    Broker,
}

/// Sees the bytes before they are passed on.
pub trait Tap {
    /// Returns what to pass on instead. A borrowed slice must be the start of `bytes`.
    fn sent<'a>(&mut self, sender: Sender, bytes: &'a [u8]) -> Cow<'a, [u8]>;

    /// How many of the next bytes it would pass on at once, and make the same of, whatever they are.
    fn ignores(&self, sender: Sender) -> usize;

    /// Returns whatever it still holds of that direction.
    fn closed(&mut self, sender: Sender) -> Vec<u8>;
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {
    /// The socket, unless there is TLS in between.
    fn plain(&self) -> Option<&TcpStream>;
}

/// Returns once both directions have ended. After an error, the caller should reset both sides.
///
/// If the broker ends first, the client learns of that only after `on_broker_end`, which is not run otherwise.
pub async fn pump(
    client: &mut impl Stream,
    broker: &mut impl Stream,
    tap: &mut impl Tap,
    on_broker_end: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut on_broker_end = pin!(maybe_done(on_broker_end));
    let (mut requests, mut replies) = (Flow::from(Sender::Client), Flow::from(Sender::Broker));
    poll_fn(|cx| {
        let requests_ended = requests.poll(cx, client, broker, tap, |_| Poll::Ready(()))?.is_ready();
        let may_end =
            |cx: &mut Context| if requests.has_read_all { Poll::Ready(()) } else { on_broker_end.poll_unpin(cx) };
        let replies_ended = replies.poll(cx, broker, client, tap, may_end)?.is_ready();
        // A broker that cannot finish its reply reads no more, so a request that waits for it would wait for good.
        if let Some(error) = replies.write_error.take_if(|_| requests.unsent.is_some()) {
            tap.closed(Sender::Client);
            return Poll::Ready(Err(error));
        }
        if !(requests_ended && replies_ended) {
            return Poll::Pending;
        }
        Poll::Ready(requests.write_error.take().or(replies.write_error.take()).map_or(Ok(()), Err))
    })
    .await
}

/// One direction.
struct Flow {
    sender: Sender,
    unsent: Option<Unsent>,
    /// How many more times it will splice without a long run to make up for it.
    splices_left: u8,
    needs_flush: bool,
    has_read_all: bool,
    read_error: Option<io::Error>,
    is_shut_down: bool,
    /// It ends only this direction: the peer that has gone may have left a last reply to deliver.
    write_error: Option<io::Error>,
}

struct Unsent {
    bytes: Bytes,
    written: usize,
}

enum Bytes {
    AsRead(Buffer, usize),
    Rewritten(Vec<u8>),
}

impl Flow {
    fn from(sender: Sender) -> Self {
        Self {
            sender,
            unsent: None,
            splices_left: 0,
            needs_flush: false,
            has_read_all: false,
            read_error: None,
            is_shut_down: false,
            write_error: None,
        }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Stream,
        to: &mut impl Stream,
        tap: &mut impl Tap,
        mut may_end: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<io::Result<()>> {
        while !self.is_shut_down && self.write_error.is_none() {
            if self.has_read_all || self.read_error.is_some() {
                ready!(may_end(cx));
            }
            if let Some(error) = self.read_error.take() {
                return Poll::Ready(Err(error));
            } else if let Err(error) = ready!(self.poll_write(cx, to)) {
                (self.write_error, self.unsent) = (Some(error), None);
            } else if !self.has_read_all
                && let Err(error) = ready!(self.poll_take(cx, from, to, tap))
            {
                tap.closed(self.sender);
                self.read_error = Some(error);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, to: &mut impl Stream) -> Poll<io::Result<()>> {
        while let Some(Unsent { bytes, written }) = &mut self.unsent {
            let rest = match bytes {
                Bytes::AsRead(buffer, length) => &buffer.0[*written..*length],
                Bytes::Rewritten(bytes) => &bytes[*written..],
            };
            if rest.is_empty() {
                (self.unsent, self.needs_flush) = (None, true);
                break;
            }
            match ready!(Pin::new(&mut *to).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => *written += count,
            }
        }
        if self.needs_flush {
            ready!(Pin::new(&mut *to).poll_flush(cx))?;
            self.needs_flush = false;
        }
        if self.has_read_all {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.is_shut_down = true;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_take(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Stream,
        to: &impl Stream,
        tap: &mut impl Tap,
    ) -> Poll<io::Result<()>> {
        let mut buffer = Buffer::borrow();
        if (self.splices_left > 0 || tap.ignores(self.sender) >= MIN_SKIPPED_BYTES)
            && let Some((from, to)) = from.plain().zip(to.plain())
            && let Some(mut piped) = ready!(splice::poll_take(cx, from, buffer.0.len()))?
        {
            let rewritten = piped.show(tap, self.sender, &mut buffer.0)?;
            let has_paid = rewritten.is_none() && piped.skipped > piped.length / 2;
            self.splices_left = if has_paid { SPLICES_ON_TRIAL } else { self.splices_left.saturating_sub(1) };
            let bytes = match rewritten {
                Some(rewritten) => Bytes::Rewritten(rewritten),
                None => {
                    let left = piped.pass(to, &mut buffer.0)?;
                    Bytes::AsRead(buffer, left)
                }
            };
            self.unsent = Some(Unsent { bytes, written: 0 });
            return Poll::Ready(Ok(()));
        }
        self.poll_read(cx, from, buffer, tap)
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Stream,
        mut buffer: Buffer,
        tap: &mut impl Tap,
    ) -> Poll<io::Result<()>> {
        let mut read = ReadBuf::new(&mut buffer.0);
        match ready!(Pin::new(from).poll_read(cx, &mut read)) {
            // Many TLS peers close without saying so first. Kafka's framing shows any truncation.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Poll::Ready(Err(error)),
            _ => self.has_read_all = read.filled().is_empty(),
        }
        let passed =
            if self.has_read_all { Cow::Owned(tap.closed(self.sender)) } else { tap.sent(self.sender, read.filled()) };
        let bytes = match passed {
            Cow::Owned(rewritten) => Bytes::Rewritten(rewritten),
            Cow::Borrowed(kept) => {
                let length = kept.len();
                Bytes::AsRead(buffer, length)
            }
        };
        self.unsent = Some(Unsent { bytes, written: 0 });
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    impl Stream for tokio::io::DuplexStream {
        fn plain(&self) -> Option<&TcpStream> {
            None
        }
    }

    #[derive(Default)]
    struct Counting {
        bytes: usize,
        closed: Vec<Sender>,
    }

    impl Tap for Counting {
        fn sent<'a>(&mut self, _: Sender, bytes: &'a [u8]) -> Cow<'a, [u8]> {
            self.bytes += bytes.len();
            bytes.into()
        }

        fn ignores(&self, _: Sender) -> usize {
            0
        }

        fn closed(&mut self, sender: Sender) -> Vec<u8> {
            self.closed.push(sender);
            Vec::new()
        }
    }

    #[tokio::test]
    async fn a_reply_follows_a_half_close_through_pipes_of_any_size() {
        let request: Vec<u8> = (0..20_000u32).map(|n| (n % 251) as u8).collect();
        for (near, far) in [(1, 4096), (4096, 1), (7, 13), (1 << 20, 3)] {
            let ((mut client, mut client_side), (mut broker_side, mut broker)) = (duplex(near), duplex(far));
            let mut tap = Counting::default();
            let ask = async {
                client.write_all(&request).await.unwrap();
                client.shutdown().await.unwrap();
                let mut reply = Vec::new();
                client.read_to_end(&mut reply).await.unwrap();
                reply
            };
            let echo_after_the_end = async move {
                let mut all = Vec::new();
                broker.read_to_end(&mut all).await.unwrap();
                broker.write_all(&all).await.unwrap();
            };
            let (reply, (), pumped) = tokio::join!(
                ask,
                echo_after_the_end,
                pump(&mut client_side, &mut broker_side, &mut tap, std::future::pending())
            );
            pumped.unwrap();
            assert_eq!(reply, request);
            assert_eq!(tap.closed, [Sender::Client, Sender::Broker]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_that_does_not_read_stops_the_other_from_being_read() {
        let ((mut client, mut client_side), (mut broker_side, _deaf_broker)) = (duplex(1000), duplex(1000));
        let mut tap = Counting::default();
        let flood = vec![0; 1 << 20];
        let both = async {
            tokio::join!(client.write_all(&flood), pump(&mut client_side, &mut broker_side, &mut tap, async {}))
        };
        // The paused clock moves only when every task is stuck.
        assert!(tokio::time::timeout(std::time::Duration::from_secs(1), both).await.is_err());
        assert_eq!(tap.bytes, 2000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_dies_while_the_broker_only_writes_ends_the_connection() {
        let ((mut client, mut client_side), (mut broker_side, mut broker)) = (duplex(1000), duplex(64));
        client.write_all(&[0; 1000]).await.unwrap();
        drop(client);
        broker.write_all(b"a reply").await.unwrap();

        let mut tap = Counting::default();
        let pumping = pump(&mut client_side, &mut broker_side, &mut tap, async {});
        assert!(tokio::time::timeout(std::time::Duration::from_secs(1), pumping).await.unwrap().is_err());
        assert_eq!(tap.closed, [Sender::Client]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_brokers_end_waits_for_the_caller_and_its_last_reply_does_not() {
        let ((mut client, mut client_side), (mut broker_side, mut broker)) = (duplex(64), duplex(64));
        broker.write_all(b"!").await.unwrap();
        drop(broker);
        let (began, pause, mut tap) =
            (tokio::time::Instant::now(), std::time::Duration::from_secs(1), Counting::default());
        let listen = async move {
            assert_eq!((client.read(&mut [0]).await.unwrap(), began.elapsed().is_zero()), (1, true));
            assert_eq!((client.read(&mut [0]).await.unwrap(), began.elapsed()), (0, pause));
        };
        tokio::join!(listen, pump(&mut client_side, &mut broker_side, &mut tap, tokio::time::sleep(pause))).1.unwrap();
    }

    #[tokio::test]
    async fn a_last_reply_is_delivered_although_the_request_after_it_cannot_be() {
        let ((mut client, mut client_side), (mut broker_side, mut broker)) = (duplex(64), duplex(64));
        broker.write_all(b"refused").await.unwrap();
        drop(broker);
        client.write_all(b"next request").await.unwrap();

        assert!(pump(&mut client_side, &mut broker_side, &mut Counting::default(), async {}).await.is_err());
        let mut reply = Vec::new();
        client.read_to_end(&mut reply).await.unwrap();
        assert_eq!(reply, b"refused");
    }
}
