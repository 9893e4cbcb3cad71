//! Turns the errors of a start into failures.

use std::error::Error;
use std::io;

use fissile_link::{Cause, Failure};

pub(super) fn failure(error: impl Error + 'static) -> Failure {
    Failure::of(cause(&error), error)
}

pub(super) fn unstartable(program: impl std::fmt::Display, error: impl Error + 'static) -> Failure {
    Failure { cause: cause(&error), ..Failure::new(format!("cannot start {program}: {error}")) }
}

fn cause(error: &(dyn Error + 'static)) -> Cause {
    if is_shortage(error) { Cause::Shortage } else { Cause::Load }
}

fn is_shortage(error: &(dyn Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut codes = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    codes.any(|code| [libc::ENOSPC, libc::EDQUOT, libc::EMFILE, libc::ENFILE].contains(&code))
}

#[cfg(test)]
mod tests {
    use fissile_fetcher::{Error, unzip};

    use super::*;

    #[test]
    fn a_shortage_is_known_by_its_cause_and_not_by_a_functions_words() {
        let full = || io::Error::from_raw_os_error(libc::ENOSPC);
        assert_eq!(failure(Error::Write(full())).cause, Cause::Shortage);
        let unpacking = unzip::Error::Write { name: "main.py".into(), source: full() };
        assert_eq!(failure(Error::Unzip(unpacking)).cause, Cause::Shortage);
        assert_eq!(failure(Error::Refused(full().to_string())).cause, Cause::Load);
    }
}
