//! Lengths of time as Go writes them: `500ms`, `90s`, `1h30m`.

use std::time::Duration;

/// `None` if it is not one, or is negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    match text {
        "0" => Some(Duration::ZERO),
        text => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
    }
}
