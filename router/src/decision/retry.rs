//! The retry rule.
//!
//! A request that provably was not sent may go to another instance. One that may have arrived is sent
//! again only once, and only if it is idempotent, can be replayed, and is not for a `onceOnly` function.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::{Call, Core};
use crate::admission::Attempt;
use crate::message::Refusal;

const MOST_ATTEMPTS: u8 = 10;
const PAUSE: Duration = Duration::from_millis(10);

/// How an attempt failed before the response's head.
pub(crate) enum Failure {
    Connect(io::Error),
    /// The back end has provably done nothing with it, and all of it is still at hand.
    Unsent,
    /// The same, because the call before it in the instance is slow.
    Returned,
    /// `replayable`: nothing of a response came, and all that was sent is still at hand.
    Broken {
        replayable: bool,
    },
    /// `delivered`: it was the back end that took too long.
    Late {
        limit: Refusal,
        delivered: bool,
    },
}

/// What is to be done before the failed attempt's slot is given up.
pub(crate) enum Precaution {
    None,
    Pause(Duration),
    /// Learn whether the server lives.
    Probe,
}

impl Call {
    /// `Ok` means: try again.
    pub(crate) fn judge(
        &mut self,
        core: &Core,
        attempt: &Attempt,
        failure: Failure,
    ) -> (Precaution, Result<(), Refusal>) {
        self.attempts += 1;
        let (precaution, retries, refusal) = match failure {
            Failure::Unsent => (Precaution::None, true, Refusal::Broken),
            Failure::Returned => {
                attempt.returned();
                core.metrics.returned.inc();
                (Precaution::None, true, Refusal::Broken)
            }
            Failure::Connect(error) => {
                use ErrorKind::{
                    ConnectionRefused, ConnectionReset, HostUnreachable, NotFound, TimedOut,
                };
                let kind = error.kind();
                // Whatever fails at an endpoint, such as a TLS handshake, another may not have.
                let is_theirs = !attempt.has_slot()
                    || matches!(
                        kind,
                        ConnectionRefused | ConnectionReset | HostUnreachable | NotFound | TimedOut
                    );
                let precaution = if is_theirs {
                    attempt.unreachable();
                    Precaution::None
                } else {
                    // The fault is here, such as a lack of descriptors, and may pass.
                    Precaution::Pause(PAUSE * u32::from(self.attempts))
                };
                let cause = error.to_string().into();
                (
                    precaution,
                    true,
                    Refusal::Unreachable { refused: kind == ConnectionRefused, cause },
                )
            }
            Failure::Broken { replayable } => {
                let again = replayable && attempt.may_resend(self.method, self.was_resent);
                self.was_resent |= again;
                core.metrics.resends.inc_by(again.into());
                (Precaution::Probe, again, Refusal::Broken)
            }
            Failure::Late { limit, delivered } => {
                if delivered {
                    attempt.timed_out();
                }
                (Precaution::None, false, limit)
            }
        };
        (precaution, if retries && self.attempts < MOST_ATTEMPTS { Ok(()) } else { Err(refusal) })
    }
}
