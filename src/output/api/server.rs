//! Serves HTTP within limits, so that no reader can use up the memory or keep the probes out.
//!
//! A probe that fails gets the process killed, and the traffic with it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use futures_util::{TryStreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use super::refusal;
use crate::output::compressed::Compressed;

/// One more closes the oldest: to refuse the newest would be to refuse the probe.
const MAX_ADMIN_CONNECTIONS: usize = 64;
/// Room for the cookies that a browser sends to everything on `localhost`.
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also ends a reply that nobody reads.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A reply up to this size, such as a probe's, is never refused.
const SMALL_REPLY_BYTES: usize = 64 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

/// `room` is for all replies that are on their way out.
pub async fn serve(listener: TcpListener, router: Router, room: usize) -> ! {
    let room = u32::try_from(room).unwrap_or(u32::MAX);
    let router = router.layer(map_response_with_state((Arc::new(Semaphore::new(room as usize)), room), within_budget));
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_ADMIN_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(exchange(stream, router.clone())));
        // A request that has arrived is answered before a burst of connections can push it out.
        tokio::task::yield_now().await;
    }
}

async fn exchange(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    _ = tokio::time::timeout(EXCHANGE_TIMEOUT, connection).await;
}

/// How much memory a reply takes, where that is not its length.
#[derive(Clone, Copy)]
struct Held(usize);

/// It is expanded only as fast as it is read.
pub fn compressed_reply(content_type: &'static str, text: Compressed) -> Response {
    let headers = [(CONTENT_TYPE, HeaderValue::from_static(content_type)), (CONTENT_LENGTH, text.length.into())];
    (headers, Extension(Held(text.held_bytes())), Body::from_stream(stream::iter(text.into_pieces()))).into_response()
}

/// Some of a reply, and the reply's share of the budget, which returns when all of it has gone.
struct Unsent {
    bytes: Bytes,
    _share: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn within_budget(State((budget, room)): State<(Arc<Semaphore>, u32)>, mut reply: Response) -> Response {
    let length = reply.body().size_hint().lower() as usize;
    let held = reply.extensions().get().map_or(length, |&Held(held)| held);
    if held <= SMALL_REPLY_BYTES {
        return reply;
    }
    // One that is larger than all the room goes alone. It is a small part of what the engine holds.
    let Ok(share) = budget.try_acquire_many_owned(held.min(room as usize) as u32).map(Arc::new) else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "too many large replies are still being read; try again");
    };
    reply.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    let with_share = move |bytes| Bytes::from_owner(Unsent { bytes, _share: share.clone() });
    reply.map(|body| Body::from_stream(body.into_data_stream().map_ok(with_share)))
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_sending_or_reading_is_dropped() {
        let cases = [("", HEAD_TIMEOUT), ("GET / HT", HEAD_TIMEOUT), ("GET / HTTP/1.1\r\n\r\n", EXCHANGE_TIMEOUT)];
        for (request, limit) in cases {
            let ((mut client, server), began) = (duplex(64), Instant::now());
            client.write_all(request.as_bytes()).await.unwrap();
            exchange(server, Router::new().route("/", get("x".repeat(1000)))).await;
            assert_eq!(began.elapsed(), limit);
        }
    }

    #[tokio::test]
    async fn large_replies_share_a_budget_and_small_ones_always_go() {
        let budget = (Arc::new(Semaphore::new(2 << 20)), 2 << 20);
        let reply = |size: usize| within_budget(State(budget.clone()), vec![0u8; size].into_response());
        let unread = reply(3 << 20).await;
        assert_eq!(unread.status(), StatusCode::OK);
        assert_eq!(reply(1 << 20).await.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(reply(SMALL_REPLY_BYTES).await.status(), StatusCode::OK);
        drop(unread);
        assert_eq!(reply(1 << 20).await.status(), StatusCode::OK);
    }
}
