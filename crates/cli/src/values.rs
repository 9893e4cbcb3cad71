//! Parsers for the values of flags.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// `500ms`, `90s`, `1h30m`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let with_unit = || fissile_model::parse_duration(text);
    let parsed = text.parse().ok().map(Duration::from_secs).or_else(with_unit);
    parsed
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| "it must be like 500ms, 90s or 1h30m, and at most a year".into())
}

/// `KEY=VALUE`. The value may be empty, and may hold `=`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("it must be KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A key, and its new value unless it is to be removed.
pub type Edit = (String, Option<String>);

/// `KEY=VALUE`, or `KEY-` as in kubectl.
pub fn edit(text: &str) -> Result<Edit, String> {
    match (pair(text), text.strip_suffix('-')) {
        (Ok((key, value)), _) => Ok((key, Some(value))),
        (_, Some(key)) if !key.is_empty() => Ok((key.into(), None)),
        _ => Err("it must be KEY=VALUE, or KEY- to remove one".into()),
    }
}
