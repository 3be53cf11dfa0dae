//! Trying again: when, how long, and what to report on giving up.

use std::time::Duration;

use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tokio::time::{Instant, sleep_until, timeout_at};

/// The pauses between tries: none at first, since a refusal often names the right node, and then
/// doubling to about 100 ms, so that work resumes soon after a failover.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns the pause before the next try.
    pub fn next_pause(&mut self) -> Duration {
        let most_micros = 2_000 * ((1 << self.failures) - 1);
        self.failures = (self.failures + 1).min(6);
        Duration::from_micros(fastrand::u64(most_micros / 2..=most_micros))
    }
}

/// What the failed tries of one call add up to.
#[derive(Default)]
pub(crate) struct Failures {
    last: Option<Error>,
    may_have_effect: bool,
}

impl Failures {
    pub fn note(&mut self, error: Error) {
        self.may_have_effect |= error.is_outcome_unknown();
        // That a predecessor failed says less than why it did.
        if self.last.is_none() || error.reason() != ErrorReason::OutOfOrder {
            self.last = Some(error);
        }
    }

    pub fn note_unanswered(&mut self) {
        self.may_have_effect = true;
    }

    /// The call's error, when `error` ends it.
    pub fn refused(&self, error: Error) -> Error {
        // A log answers a duplicate before it checks the layout, so no earlier try was stored.
        if self.may_have_effect && error.reason() != ErrorReason::StaleLayout {
            error.outcome_unknown()
        } else {
            error
        }
    }

    /// The call's error, when its time is up.
    pub fn timed_out(&self) -> Error {
        let silence = || Error::new(ErrorReason::Unavailable, "no answer came in time");
        let last = self.last.clone();
        let cause = last.filter(|error| error.reason() != ErrorReason::OutOfOrder);
        self.refused(cause.unwrap_or_else(silence))
    }
}

/// Calls `attempt` until it succeeds, fails in a way that is not safe to retry, or `deadline`
/// passes. The error's outcome is unknown if that of any try was, or if one was cut off.
pub async fn retry<T, Try>(
    deadline: impl Into<Instant>,
    mut attempt: impl FnMut() -> Try,
) -> Result<T, Error>
where
    Try: Future<Output = Result<T, Error>>,
{
    let deadline = deadline.into();
    let mut backoff = Backoff::default();
    let mut failures = Failures::default();
    loop {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) if error.is_retry_safe() => failures.note(error),
            Ok(Err(error)) => return Err(failures.refused(error)),
            Err(_) => failures.note_unanswered(),
        }
        let pause = backoff.next_pause();
        let resume = Instant::now() + pause;
        if resume >= deadline {
            return Err(failures.timed_out());
        }
        if !pause.is_zero() {
            sleep_until(resume).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn soon() -> Instant {
        Instant::now() + Duration::from_secs(5)
    }

    #[tokio::test(start_paused = true)]
    async fn an_unknown_outcome_outlives_a_later_refusal() {
        let mut errors = vec![
            Error::new(ErrorReason::DiskFull, "full"),
            Error::new(ErrorReason::NotLeader, "elsewhere"),
            Error::new(ErrorReason::Unavailable, "lost").outcome_unknown(),
        ];
        let result: Result<(), _> = retry(soon(), || ready(Err(errors.pop().unwrap()))).await;
        let expected = Error::new(ErrorReason::DiskFull, "full").outcome_unknown();
        assert_eq!(result, Err(expected));
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_ends_both_refusals_and_silence() {
        let refusal = Error::new(ErrorReason::Unavailable, "no majority");
        let refused: Result<(), _> = retry(soon(), || ready(Err(refusal.clone()))).await;
        assert_eq!(refused, Err(refusal));
        let silent: Result<(), _> = retry(soon(), pending).await;
        assert!(silent.unwrap_err().is_outcome_unknown());
    }
}
