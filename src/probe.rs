//! Asks a cluster what its clients do not: the log's ends behind a reader that is slow or stuck, topic ids,
//! and stored offsets. The engine says what to ask. The probe has a thread and connections of its own.

mod expiry;
mod round;
mod shares;
mod standing;

use std::sync::Arc;
use std::time::Duration;

pub use expiry::ask_expiries;
pub use round::ask;
pub use standing::Standing;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::client::{self, Client, Error};
use crate::coverage::Coverage;
use crate::engine::{Input, Questions};
use crate::model::{BlindSpot, Clock, Reason, Time};
use crate::queue;

/// More are dropped, and their questions come up again. A dead broker makes each last some seconds.
const MAX_ROUNDS_AT_ONCE: usize = 8;
/// The next round is the real retry.
const RETRY_FOR: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A broker restart spoils fewer rounds than this in a row, and is no blind spot.
const FAILED_ROUNDS_TO_REPORT: u32 = 3;
const FAILING_FOR_TO_REPORT: Duration = Duration::from_secs(60);
/// After so many intervals without a round, the engine has nothing left to ask.
const INTERVALS_UNTIL_IDLE: u32 = 3;

/// Takes the engine's questions without ever waiting.
pub struct Inbox(mpsc::Sender<Box<Questions>>);

pub struct Probe {
    pub settings: Arc<client::Settings>,
    /// The application's credentials are not offsetwatch's to use, so it takes `--command-config`.
    pub has_own_identity: bool,
    pub shows_client_certificate: bool,
    /// Between the engine's rounds of questions.
    pub interval: Duration,
    pub queue: queue::Sender,
    pub coverage: Coverage,
    pub clock: Clock,
}

impl Inbox {
    /// For an engine that has no probe.
    pub fn closed() -> Self {
        Self(mpsc::channel(1).0)
    }

    pub fn ask(&self, questions: Box<Questions>) {
        _ = self.0.try_send(questions);
    }
}

/// Shortens the patience of `settings` to what suits a probe.
pub fn brisk(mut settings: client::Settings) -> Arc<client::Settings> {
    (settings.retry_for, settings.request_timeout) = (RETRY_FOR, settings.request_timeout.min(REQUEST_TIMEOUT));
    Arc::new(settings)
}

impl Probe {
    /// The second value serves the inbox until `stop` is cancelled.
    pub fn open(self, stop: CancellationToken) -> (Inbox, impl FnOnce() + Send) {
        let (sender, inbox) = mpsc::channel(MAX_ROUNDS_AT_ONCE);
        let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(stop.run_until_cancelled(self.serve(inbox)));
                runtime.shutdown_background();
            }
            Err(error) => {
                self.coverage.report(BlindSpot::new(Reason::ProbeFailed, format!("the probe cannot start: {error}")))
            }
        };
        (Inbox(sender), serve)
    }

    async fn serve(self, mut inbox: mpsc::Receiver<Box<Questions>>) {
        let (mut rounds, mut failing, mut standing) = (JoinSet::new(), None, Standing::default());
        let idle_after = self.interval.max(REQUEST_TIMEOUT).saturating_mul(INTERVALS_UNTIL_IDLE);
        loop {
            tokio::select! {
                questions = inbox.recv() => {
                    let Some(questions) = questions else { return };
                    if !self.has_own_identity && (questions.do_clients_authenticate || self.shows_client_certificate) {
                        self.coverage.probe_is_off("clients authenticate, and --command-config is not given");
                    } else if rounds.len() < MAX_ROUNDS_AT_ONCE {
                        // It is dropped with its round: an open connection would hold up a proxy that is draining.
                        let brokers = questions.brokers.iter().filter_map(|broker| broker.parse().ok()).collect();
                        let client = Client::new(brokers, self.settings.clone());
                        tokio::spawn(ask_expiries(client.clone(), self.coverage.clone()));
                        rounds.spawn(ask(client, questions, self.clock));
                    }
                }
                Some(outcome) = rounds.join_next() => match outcome {
                    Ok((answers, errors)) => {
                        self.account_for(&errors, &mut failing, &mut standing);
                        self.queue.send(self.clock.now(), Input::Probed(Box::new(answers)));
                    }
                    Err(_) => self.coverage.report(BlindSpot::new(Reason::Panic, "a round of the probe failed; this is a bug")),
                },
                () = tokio::time::sleep(idle_after), if rounds.is_empty() => {
                    failing = None;
                    standing.note_idle();
                }
            }
        }
    }

    /// `failing` is the number of rounds in a row that have failed, and when the first did.
    fn account_for(&self, errors: &[Error], failing: &mut Option<(u32, Time)>, standing: &mut Standing) {
        let (mut refusal, mut failure) = (None, None);
        for error in errors {
            match error {
                _ if error.is_refusal() => {
                    let spot = BlindSpot::new(Reason::ProbeRefused, format!("the probe was refused: {error}"));
                    self.coverage.report(refusal.insert(spot).clone());
                }
                // Topics are deleted, and what was known of them is kept for a day.
                Error::UnknownTopic(_) | Error::UnknownPartition(_) => {}
                _ => failure = Some(BlindSpot::new(Reason::ProbeFailed, format!("the probe keeps failing: {error}"))),
            }
        }
        standing.note_round(&self.coverage, refusal.iter().chain(&failure));
        let Some(spot) = failure else { return *failing = None };
        let (rounds, since) = failing.get_or_insert((0, self.clock.now()));
        *rounds = rounds.saturating_add(1);
        if *rounds >= FAILED_ROUNDS_TO_REPORT && self.clock.now().since(*since) >= FAILING_FOR_TO_REPORT {
            self.coverage.report(spot);
        }
    }
}
