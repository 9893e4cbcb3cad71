//! Decides what follows an attempt: the end, another attempt, or a wait that uses none.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::Retries;

use super::caller::{Answer, Attempt};
use super::lease::Hold;
use crate::status::Problem;

pub(crate) const EXHAUSTED: &str = "RetriesExhausted";
pub(crate) const REFUSED: &str = "Http4xx";
pub(crate) const TOO_OLD: &str = "EventAgeExceeded";
pub(crate) const UNDELIVERABLE: &str = "Undeliverable";
/// For waits on anything but the function.
pub(crate) const WAITS: Retries = Retries {
    attempts: u32::MAX,
    base: Duration::from_millis(50),
    cap: Duration::from_secs(2),
    jitter: true,
};
/// How much of a failed response is quoted.
pub(super) const QUOTE: usize = 512;

/// How one source judges its calls.
#[derive(Clone)]
pub(crate) struct Rules {
    pub retries: Retries,
    pub success: RangeInclusive<u16>,
    /// A status from 400 to 499, but for 408 and 429, is not tried again.
    pub accepts_refusal: bool,
    /// A function that does not exist uses no attempt.
    pub awaits_function: bool,
    /// Lost connections that use no attempt.
    pub free_losses: u32,
    /// The age at which a call stops waiting for the platform.
    pub patience: Duration,
    /// The pause before a retry is spent in the queue that the call came from.
    pub defers: bool,
    /// How much of a response's body is needed.
    pub keep: usize,
    /// No attempt begins once it has ended.
    pub hold: Option<Arc<Hold>>,
}

impl Rules {
    pub fn new(retries: Retries) -> Self {
        Self {
            retries,
            success: 200..=299,
            accepts_refusal: false,
            awaits_function: false,
            free_losses: 3,
            patience: Duration::MAX,
            defers: false,
            keep: 0,
            hold: None,
        }
    }
}

/// Why a call was given up.
#[derive(Debug)]
pub(crate) struct Failure {
    pub reason: &'static str,
    pub message: String,
    pub attempts: u32,
    pub answer: Option<Box<Answer>>,
}

impl Failure {
    pub fn new(reason: &'static str, message: impl ToString, attempts: u32) -> Self {
        Self { reason, message: message.to_string(), attempts, answer: None }
    }
}

pub(super) enum Verdict {
    Delivered(Box<Answer>),
    Retry(Duration, Problem),
    Wait(Duration, Problem),
    GiveUp(Failure, Problem),
}

#[derive(Default)]
pub(super) struct Tries {
    pub failed: u32,
    lost: u32,
    waits: u32,
}

impl Tries {
    pub fn after(failed: u32) -> Self {
        Self { failed, ..Self::default() }
    }

    /// `chance` is from 0 to 1.
    pub fn judge(&mut self, attempt: Attempt, rules: &Rules, chance: f64) -> Verdict {
        let (trouble, answer, is_free) = match attempt {
            Attempt::Answered(answer) if rules.success.contains(&answer.status) => {
                return Verdict::Delivered(answer);
            }
            Attempt::Answered(answer) => (quote(&answer), Some(answer), false),
            Attempt::NotSent(why) => (Problem::new("PlatformUnavailable", why), None, true),
            Attempt::NoFunction => {
                let trouble = Problem::new("FunctionNotFound", "the function does not exist");
                (trouble, None, rules.awaits_function)
            }
            Attempt::Lost(why) => {
                self.lost += 1;
                let trouble = Problem::new("CallFailed", format!("the call broke off: {why}"));
                (trouble, None, self.lost <= rules.free_losses)
            }
        };
        if is_free {
            self.waits = self.waits.saturating_add(1);
            return Verdict::Wait(WAITS.pause(self.waits, chance), trouble);
        }
        self.failed = self.failed.saturating_add(1);
        let is_refusal = |it: &Answer| it.status / 100 == 4 && ![408, 429].contains(&it.status);
        let reason = match answer.as_deref().is_some_and(is_refusal) {
            true if rules.accepts_refusal => REFUSED,
            _ if self.failed >= rules.retries.attempts => EXHAUSTED,
            _ => return Verdict::Retry(rules.retries.pause(self.failed, chance), trouble),
        };
        Verdict::GiveUp(
            Failure { answer, ..Failure::new(reason, &trouble.message, self.failed) },
            trouble,
        )
    }
}

/// On one line, so that it can stand in a header.
fn quote(answer: &Answer) -> Problem {
    let start = String::from_utf8_lossy(&answer.body[..answer.body.len().min(QUOTE)]);
    let start = start.replace(char::is_control, " ");
    let message = format!("the function answered {}: {}", answer.status, start.trim());
    Problem::new("CallFailed", message.trim_end_matches([':', ' ']))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 0 is a call that was not sent, 1 a lost one, and 2 one without a function.
    fn story(rules: &Rules, statuses: &[u16]) -> String {
        let mut tries = Tries::default();
        let words = statuses.iter().map(|&status| {
            let attempt = match status {
                0 => Attempt::NotSent(String::new()),
                1 => Attempt::Lost(String::new()),
                2 => Attempt::NoFunction,
                _ => Attempt::Answered(Answer { status, ..Answer::default() }.into()),
            };
            match tries.judge(attempt, rules, 0.0) {
                Verdict::Delivered(_) => "done".into(),
                Verdict::Retry(pause, _) => format!("{pause:?}"),
                Verdict::Wait(..) => "wait".into(),
                Verdict::GiveUp(failure, _) => format!("{}/{}", failure.reason, failure.attempts),
            }
        });
        words.collect::<Vec<String>>().join(" ")
    }

    fn rules() -> Rules {
        Rules::new(fissile_model::Invocation::default().retries())
    }

    #[test]
    fn only_the_functions_failures_use_attempts() {
        assert_eq!(story(&rules(), &[0, 500, 0, 302, 0, 204]), "wait 1s wait 2s wait done");
        assert_eq!(story(&rules(), &[500, 404, 2]), "1s 2s RetriesExhausted/3");
        assert_eq!(story(&Rules { awaits_function: true, ..rules() }, &[2, 404]), "wait 1s");
    }

    #[test]
    fn a_call_that_always_breaks_off_still_ends() {
        assert_eq!(story(&rules(), &[1; 6]), "wait wait wait 1s 2s RetriesExhausted/3");
    }

    #[test]
    fn a_refusal_ends_an_async_call_at_once() {
        let rules = Rules { accepts_refusal: true, ..rules() };
        assert_eq!(story(&rules, &[422]), "Http4xx/1");
        assert_eq!(story(&rules, &[408, 429, 429]), "1s 2s RetriesExhausted/3");
    }
}
