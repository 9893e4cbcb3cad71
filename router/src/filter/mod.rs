//! The rules that a request must pass before it goes on, and the secrets that they read.

mod certificate;
mod cors;
mod external;
mod guard;
mod jwt;
mod login;
mod passwords;
mod rate;
mod secrets;
mod signature;

pub(crate) use certificate::{certified, is_valid_for, provider};
pub(crate) use cors::Cors;
pub use guard::{Check, Clearance};
pub(crate) use guard::{Guard, Rejection};
pub(crate) use login::Login;
pub use secrets::lets_anyone_in;
pub(crate) use secrets::{SecretSlot, Secrets};
pub(crate) use signature::{UNVERIFIED_BYTES, Verifier};

use crate::message::Reply;

/// Why a request goes no further for now.
pub(crate) enum Stop {
    Reply(Box<Reply>),
    /// Its whole body is needed, which may have this many bytes.
    NeedsBody(u64),
}
