//! Provisioned instances: how many are kept loaded, whether or not there are requests.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{Extra, Schedule, parse_duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Provisioning {
    /// While no window is open.
    pub target: i64,
    /// While some are open, the highest of their targets holds, even if it is lower.
    #[serde(skip_serializing_if = "is_unset")]
    pub windows: Vec<Window>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Window {
    pub name: String,
    /// A cron expression for when it opens.
    pub start: String,
    /// How long it then stays open, such as `8h`.
    pub duration: String,
    pub target: i64,
}

impl Window {
    /// Whether it is open, and when that may change.
    fn at(&self, now: Timestamp) -> Option<(bool, Timestamp)> {
        let (schedule, length) =
            (Schedule::parse(&self.start).ok()?, parse_duration(&self.duration)?);
        let opens = schedule.next(now.checked_sub(length).ok()?, Timestamp::UNIX_EPOCH)?;
        Some(if opens <= now { (true, opens.checked_add(length).ok()?) } else { (false, opens) })
    }
}

impl Provisioning {
    /// The number of instances, and when it may next change.
    pub fn at(&self, now: Timestamp) -> (u32, Option<Timestamp>) {
        let windows =
            self.windows.iter().filter_map(|window| Some((window.target, window.at(now)?)));
        let windows = Vec::from_iter(windows);
        let open = windows.iter().filter(|(_, (is_open, _))| *is_open).map(|(target, _)| *target);
        let target = open.max().unwrap_or(self.target).clamp(0, i32::MAX.into());
        (target as u32, windows.iter().map(|(_, (_, edge))| *edge).min())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_open_window_holds_and_else_the_base() {
        let window = |start: &str, duration: &str, target| Window {
            name: String::new(),
            start: start.into(),
            duration: duration.into(),
            target,
        };
        let windows = vec![
            window("CRON_TZ=Europe/Oslo 0 9 * * *", "8h", 5),
            window("0 12 * * *", "1h", 9),
            window("0 23 * * *", "6h", 0),
        ];
        let provisioning = Provisioning { target: 2, windows, ..Default::default() };
        let time = |clock: &str| format!("2030-01-01T{clock}Z").parse::<Timestamp>().unwrap();
        for (now, target, edge) in [
            ("04:59:59", 0, "05:00:00"),
            ("05:00:00", 2, "08:00:00"),
            ("08:00:00", 5, "12:00:00"),
            ("12:30:00", 9, "13:00:00"),
            ("13:00:00", 5, "16:00:00"),
        ] {
            assert_eq!(provisioning.at(time(now)), (target, Some(time(edge))), "{now}");
        }
    }
}
