//! Tells a webhook of incidents and of lasting blindness, from a thread of its own, so that a dead one holds up nothing.

mod alertmanager;
mod courier;
mod message;
mod notices;
mod outbox;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use alertmanager::Alerts;
use backon::{BackoffBuilder, ExponentialBuilder};
use courier::{Courier, Failure};
use notices::Notices;
use outbox::Outbox;

use crate::config::{WebhookFormat, WebhookSettings};
use crate::coverage::Coverage;
use crate::engine::Incident;
use crate::model::{BlindSpot, Name, Reason};
use crate::report::event::Event;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Between attempts, once the process is about to exit.
const LAST_PAUSES: Duration = Duration::from_millis(500);
const LOOK_FOR_BLINDNESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Webhook(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    coverage: Coverage,
}

struct State {
    outbox: Outbox,
    is_finishing: bool,
    is_finished: bool,
}

impl Webhook {
    /// The second value delivers until [`Self::finish`].
    pub fn open(
        settings: WebhookSettings,
        instance: Name,
        coverage: Coverage,
    ) -> Result<(Self, impl FnOnce() + Send), String> {
        let courier = Courier::new(&settings, coverage.clone())?;
        if let Err(problem) = settings.url.read() {
            coverage.report(BlindSpot::new(Reason::Webhook, format!("{problem}; messages wait until it can be read")));
        }
        let state = State {
            outbox: Outbox::new(settings.min_severity, coverage.budget),
            is_finishing: false,
            is_finished: false,
        };
        let webhook = Self(Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new(), coverage }));
        let shared = webhook.0.clone();
        Ok((webhook, move || shared.deliver(&courier, &settings, instance)))
    }

    /// Never waits for the network.
    pub fn note(&self, incident: &Arc<Incident>, is_news: bool) {
        if let Err(spot) = self.0.state().outbox.note(incident, is_news, Instant::now()) {
            self.0.coverage.report(spot);
        }
        if is_news {
            self.0.changed.notify_all();
        }
    }

    pub fn forget(&self, id: &str) {
        self.0.state().outbox.forget(id);
    }

    /// Sends what is waiting, for up to `patience`.
    pub fn finish(&self, patience: Duration) {
        self.0.state().is_finishing = true;
        self.0.changed.notify_all();
        if !self.0.wait(self.0.state(), patience, |state| state.is_finished).is_finished {
            tracing::warn!("the webhook has not been told of every incident; stdout has them");
        }
    }
}

impl Shared {
    fn deliver(&self, courier: &Courier, settings: &WebhookSettings, instance: Name) {
        let backoff = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times().with_jitter();
        let (mut pauses, mut alerts) = (backoff.build(), Alerts::default());
        let (page, mut notices) = (settings.page_url.as_ref(), Notices::new(instance, settings.blind_after));
        let mut repeat_at = Instant::now() + alertmanager::REPEAT_EVERY;
        while let Some(news) = self.next(repeat_at, &mut notices) {
            let notice = notices.next();
            // Each is tried, so that a message which always fails keeps back no other.
            let post = |body: Option<_>| body.and_then(|body| self.pause_after(courier.post(&body)));
            let (for_news, for_notice) = match settings.format {
                WebhookFormat::Alertmanager => {
                    let open = self.state().outbox.open();
                    let outcome = alerts.send(open, news.as_ref(), notices.open(), page, |body| courier.post(body));
                    let pause = self.pause_after(outcome);
                    (pause, pause)
                }
                WebhookFormat::Json => (
                    post(news.as_ref().map(|event| message::json(event, page))),
                    post(notice.as_ref().map(|notice| message::json_notice(notice, page))),
                ),
                WebhookFormat::Slack => (
                    post(news.as_ref().map(|event| message::slack(event, page))),
                    post(notice.as_ref().map(|notice| message::slack_notice(notice, page))),
                ),
            };
            notice.filter(|_| for_notice.is_none()).into_iter().for_each(|notice| notices.mark_told(notice));
            repeat_at = Instant::now() + alertmanager::REPEAT_EVERY;
            let Some(asked) = for_news.max(for_notice) else {
                pauses = backoff.build();
                continue;
            };
            repeat_at = Instant::now();
            self.retry(news.filter(|_| for_news.is_some()), asked.max(pauses.next().unwrap_or(LONGEST_PAUSE)));
        }
        self.state().is_finished = true;
        self.changed.notify_all();
    }

    /// Reports a failure. Gives the least time to wait, if the message is to be tried again.
    fn pause_after(&self, outcome: Result<(), Failure>) -> Option<Duration> {
        let Failure { why, retry_after } = outcome.err()?;
        let fate = if retry_after.is_some() { "it will be tried again" } else { "the message was dropped" };
        self.coverage.report(BlindSpot::new(Reason::Webhook, format!("the webhook failed: {why}; {fate}")));
        retry_after
    }

    /// Waits for an event that is due, or gives `Some(None)` for a notice and at `repeat_at`. `None` is the end.
    fn next(&self, repeat_at: Instant, notices: &mut Notices) -> Option<Option<Event>> {
        let mut state = self.state();
        loop {
            let (now, due_at) = (Instant::now(), state.outbox.due_at());
            if state.is_finishing {
                return state.outbox.take().map(Some);
            }
            notices.update(self.coverage.blindness());
            if due_at.is_some_and(|due_at| due_at <= now) {
                return Some(state.outbox.take());
            } else if repeat_at <= now || notices.next().is_some() {
                return Some(None);
            }
            let pause = LOOK_FOR_BLINDNESS_EVERY.min(due_at.unwrap_or(repeat_at).min(repeat_at) - now);
            state = self.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn retry(&self, news: Option<Event>, pause: Duration) {
        let mut state = self.state();
        news.into_iter().for_each(|event| state.outbox.put_back(event, Instant::now()));
        match state.is_finishing {
            true => drop(self.wait(state, LAST_PAUSES, |_| false)),
            false => drop(self.wait(state, pause, |state| state.is_finishing)),
        }
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: Duration,
        until: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_timeout_while(state, limit, |state| !until(state)).unwrap_or_else(PoisonError::into_inner).0
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
