//! Keeps the watcher or hub told of a replay's copies, so that no other run delivers them again.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::Error;
use crate::engine::Recovery;
use crate::history::{self, Claim, Source};
use crate::recovery::tell;

/// Well within the time after which a claim lapses.
const RENEW_EVERY: Duration = Duration::from_secs(2);
const CLAIM_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// The source is reached from a thread of its own, since it blocks.
pub struct Reporter {
    reports: mpsc::Sender<(Recovery, oneshot::Sender<bool>)>,
    thread: std::thread::JoinHandle<Result<(), history::Error>>,
}

/// Waits for as long as another replay for the same groups runs.
pub fn claim(source: &Source, claim: &mut Claim) -> Result<(), history::Error> {
    let mut waiting = Some("Another replay for this group is running, or was killed just now. Waiting for it to end.");
    while !source.tell_copies(claim, &[], false)? {
        waiting.take().into_iter().for_each(tell);
        std::thread::sleep(CLAIM_AGAIN_AFTER);
    }
    Ok(())
}

impl Reporter {
    /// `claim` has been [taken](claim).
    pub fn start(source: Source, mut claim: Claim) -> Self {
        let (reports, inbox) = mpsc::channel::<(Recovery, oneshot::Sender<bool>)>();
        let thread = std::thread::spawn(move || {
            let (mut untold, mut is_ours, mut is_failing) = (Vec::<Recovery>::new(), true, false);
            loop {
                let answer = match inbox.recv_timeout(RENEW_EVERY) {
                    Ok((recovery, answer)) => {
                        untold.retain(|earlier| !carries_on(&recovery, earlier));
                        untold.push(recovery);
                        // Records must not wait for a source that is down, while retention goes on.
                        if is_failing { answer.send(is_ours).ok().and(None) } else { Some(answer) }
                    }
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => {
                        return source.tell_copies(&mut claim, &untold, true).map(drop);
                    }
                };
                match source.tell_copies(&mut claim, &untold, false) {
                    Ok(has_claim) => (untold, is_ours, is_failing) = (Vec::new(), is_ours && has_claim, false),
                    Err(_) if is_failing => {}
                    Err(error) => {
                        is_failing = true;
                        tell(&format!(
                            "Warning: {error}. The replay goes on, and keeps trying to report its progress."
                        ));
                    }
                }
                answer.into_iter().for_each(|answer| _ = answer.send(is_ours));
            }
        });
        Self { reports, thread }
    }

    /// Returns once the source has it, so that a kill repeats no more than the next batch.
    pub(super) async fn report(&self, recovery: Recovery) -> Result<(), Error> {
        let (answer, is_ours) = oneshot::channel();
        _ = self.reports.send((recovery, answer));
        match is_ours.await {
            Ok(false) => Err(Error::TakenOver),
            _ => Ok(()),
        }
    }

    /// Gives up the claim. An error means that the source may not know of all copies.
    pub fn finish(self) -> Result<(), String> {
        drop(self.reports);
        self.thread.join().map_err(|_| "its thread failed".to_owned())?.map_err(|error| error.to_string())
    }
}

fn carries_on(new: &Recovery, earlier: &Recovery) -> bool {
    let covers = |old: &crate::engine::Copied| new.copies.iter().any(|it| it.range.covers(old.range));
    new.place == earlier.place && earlier.copies.iter().all(covers)
}
