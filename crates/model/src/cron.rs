//! Cron expressions in Fission's dialect, and the times that they name.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const LONGEST_EXPRESSION: usize = 1024;
const LONGEST_PERIOD: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
const DESCRIPTORS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];
/// Each field's name, and its values.
const FIELDS: [(&str, &str); 6] = [
    ("second", "0-59"),
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day of month", "1-31"),
    ("month", "1-12 or JAN-DEC"),
    ("day of week", "0-6 or SUN-SAT"),
];

#[derive(Clone, Debug)]
pub struct Schedule {
    pub zone: TimeZone,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Calendar(Box<Cron>),
    /// Seconds.
    Every(i64),
}

impl Schedule {
    /// The error names the part at fault.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST_EXPRESSION {
            return Err(format!("must not be longer than {LONGEST_EXPRESSION} bytes"));
        }
        let mut words: Vec<_> = text.split_whitespace().collect();
        let first = words.first().copied().unwrap_or_default();
        let zone = match first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ=")) {
            Some(name) => {
                words.remove(0);
                let unknown = |_| format!("time zone '{name}': is not a name such as Europe/Oslo");
                TimeZone::get(name).map_err(unknown)?
            }
            None => TimeZone::UTC,
        };
        let rule = match words[..] {
            ["@every", ref period @ ..] => every(&period.join(" "))?,
            [name] if name.starts_with('@') => descriptor(name)?,
            _ => calendar(words)?,
        };
        let schedule = Self { zone, rule };
        let never = "day of month: no month that is named has such a day";
        let start = Timestamp::UNIX_EPOCH;
        schedule.next(start, start).map(|_| schedule).ok_or_else(|| never.into())
    }

    /// The first tick that is later than `after`. `@every` counts from `origin`.
    pub fn next(&self, after: Timestamp, origin: Timestamp) -> Option<Timestamp> {
        let after = after.as_second();
        match &self.rule {
            Rule::Every(period) => {
                let passed = (after - origin.as_second()).max(0) / period;
                Timestamp::from_second(origin.as_second() + (passed + 1) * period).ok()
            }
            Rule::Calendar(cron) => {
                let start =
                    Timestamp::from_second(after).ok()?.to_zoned_datetime(self.zone.clone());
                Some(cron.find_next_occurrence(&start, false).ok()?.timestamp())
            }
        }
    }
}

fn every(text: &str) -> Result<Rule, String> {
    let period = crate::parse_duration(text)
        .filter(|period| (Duration::from_secs(1)..=LONGEST_PERIOD).contains(period));
    let wrong = || format!("@every '{text}': must be a duration from 1s, such as 90s or 1h30m");
    Ok(Rule::Every(period.ok_or_else(wrong)?.as_secs() as i64))
}

fn descriptor(name: &str) -> Result<Rule, String> {
    let Some((_, fields)) = DESCRIPTORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
    else {
        let known = DESCRIPTORS.map(|(known, _)| known).join(", ");
        return Err(format!("descriptor '{name}': must be one of {known}, @every"));
    };
    calendar(fields.split(' ').collect())
}

fn calendar(mut fields: Vec<&str>) -> Result<Rule, String> {
    match fields.len() {
        5 => fields.insert(0, "0"),
        6 => {}
        count => {
            return Err(format!(
                "must have 5 fields (minute, hour, day of month, month, day of week), or 6 with \
                 the second first, not {count}"
            ));
        }
    }
    let parser = CronParser::builder()
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let read = |fields: &[&str]| parser.parse(&fields.join(" ").replace('?', "*"));
    for (at, (field, (name, values))) in fields.iter().zip(FIELDS).enumerate() {
        let mut alone = ["*"; 6];
        alone[at] = field;
        if !field.split([',', '-', '/']).all(is_value) || read(&alone).is_err() {
            return Err(format!(
                "{name} '{}': must be {values}, or *, or a list, range or step of them",
                field.escape_debug()
            ));
        }
    }
    let (days, weekdays) = (day_field(fields[3], ""), day_field(fields[5], "-6"));
    read(&[fields[0], fields[1], fields[2], &days, fields[4], &weekdays])
        .map(|cron| Rule::Calendar(cron.into()))
        .map_err(|error| error.to_string())
}

/// Spells a field so that the parser reads it as Fission does: one item for every day leaves the
/// choice to the other day field, and a step from a weekday ends on Saturday, which is `end`.
fn day_field(field: &str, end: &str) -> String {
    if field.split(',').any(|item| ["*", "?"].contains(&item.trim_end_matches("/1"))) {
        return "*".into();
    }
    let items = field.split(',').map(|item| match item.split_once('/') {
        Some((start, step)) if !start.contains(['*', '?', '-', '7']) => {
            format!("{start}{end}/{step}")
        }
        _ => item.into(),
    });
    items.collect::<Vec<_>>().join(",")
}

/// The parser also knows `L`, `W`, `#` and `+`, which would not work under Fission.
fn is_value(text: &str) -> bool {
    let is_name = text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_number = (1..=4).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    is_name || is_number || ["*", "?"].contains(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(text: &str, from: &str, count: usize) -> String {
        let (schedule, from) = (Schedule::parse(text).unwrap(), from.parse().unwrap());
        let all = std::iter::successors(Some(from), |last| schedule.next(*last, from));
        let local =
            |tick: Timestamp| tick.to_zoned_datetime(schedule.zone.clone()).strftime("%d %T%z");
        all.skip(1).take(count).map(|tick| local(tick).to_string()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn expressions_name_their_times() {
        for (text, expected) in [
            ("*/20 * * * *", "01 00:20:00+0000, 01 00:40:00+0000"),
            ("*/20 * * * * *", "01 00:00:20+0000, 01 00:00:40+0000"),
            ("5/30 * ? * ?", "01 00:05:00+0000, 01 00:35:00+0000"),
            ("0 9 * jan MON-tue", "04 09:00:00+0000, 05 09:00:00+0000"),
            ("0 0 2 * SUN", "02 00:00:00+0000, 03 00:00:00+0000"),
            ("0 0 * * 1/2", "04 00:00:00+0000, 06 00:00:00+0000"),
            ("0 0 */1 * MON", "04 00:00:00+0000, 11 00:00:00+0000"),
            ("@weekly", "03 00:00:00+0000, 10 00:00:00+0000"),
            ("@every 1h30m", "01 01:30:00+0000, 01 03:00:00+0000"),
            ("TZ=Asia/Kolkata @daily", "02 00:00:00+0530, 03 00:00:00+0530"),
        ] {
            assert_eq!(ticks(text, "2027-01-01T00:00:00.5Z", 2), expected, "{text}");
        }
    }

    #[test]
    fn a_fixed_time_fires_once_through_a_clock_change_and_a_wildcard_follows_the_clock() {
        let (spring, autumn) = ("2027-03-28T00:00:00Z", "2027-10-30T23:45:00Z");
        for (text, from, expected) in [
            ("30 2 * * *", spring, "28 03:00:00+0200, 29 02:30:00+0200"),
            ("30 2 * * *", autumn, "31 02:30:00+0200, 01 02:30:00+0100"),
            ("30 * * * *", spring, "28 01:30:00+0100, 28 03:30:00+0200"),
            ("30 * * * *", autumn, "31 02:30:00+0200, 31 02:30:00+0100"),
        ] {
            assert_eq!(ticks(&format!("CRON_TZ=Europe/Oslo {text}"), from, 2), expected, "{text}");
        }
    }

    #[test]
    fn a_refusal_names_the_part_at_fault() {
        for (text, start) in [
            ("61 * * * *", "minute '61'"),
            ("61 * * * * *", "second '61'"),
            ("* 5-2 * * *", "hour '5-2'"),
            ("*/0 * * * *", "minute '*/0'"),
            ("* * L * *", "day of month 'L'"),
            ("* * * FOO *", "month 'FOO'"),
            ("* * * * 1#2", "day of week '1#2'"),
            ("0 0 30 2 *", "day of month:"),
            ("* * * * * * 2030", "must have 5 fields"),
            ("", "must have 5 fields"),
            ("@every 10ms", "@every '10ms'"),
            ("@reboot", "descriptor '@reboot'"),
            ("TZ=Mars/Base * * * * *", "time zone 'Mars/Base'"),
        ] {
            let message = Schedule::parse(text).unwrap_err();
            assert!(message.starts_with(start), "{text}: {message}");
        }
    }
}
