//! Turns one instance's lines into records. It takes off the marks by which runtimes tell a line's
//! request and level (`docs/environments.md` has them), and joins the lines of a traceback.

use std::borrow::Cow;

use fissile_model::report::{Level, LogLine};
use jiff::Timestamp;

use crate::level;
use crate::traceback::Traceback;

/// What follows begins another record.
const LONGEST: usize = 64 * 1024;
/// Routers give no request a longer id.
const LONGEST_ID: usize = 192;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Of its last line.
    pub time: Timestamp,
    pub text: String,
    pub request: Option<String>,
    pub level: Option<Level>,
}

impl Record {
    pub(crate) const OVERHEAD: usize = 96;

    /// A line of the platform's own, which tells of a failure unless it calls itself a warning.
    pub fn of_platform(text: &str) -> Self {
        Self::note(
            text,
            if text.starts_with("[fissile] warning") { Level::Warn } else { Level::Error },
        )
    }

    pub fn note(text: &str, level: Level) -> Self {
        let text = text[..text.floor_char_boundary(LONGEST)].into();
        Self { time: Timestamp::now(), text, request: None, level: Some(level) }
    }

    /// About what it takes in memory, and on disk with its index.
    pub fn size(&self) -> usize {
        self.text.len() + 2 * self.request.as_ref().map_or(0, String::len) + Self::OVERHEAD
    }

    pub fn nanos(&self) -> i64 {
        self.time.as_nanosecond() as i64
    }

    /// In a cluster, its time is its sequence number.
    pub fn into_line(self, instance: &str) -> LogLine {
        let line = LogLine::new(self.nanos() as u64, self.time, instance, "");
        LogLine { text: self.text, request_id: self.request, level: self.level, ..line }
    }
}

#[derive(Default)]
struct Mark<'a> {
    request: Option<&'a str>,
    level: Option<Level>,
    continues: bool,
}

fn unmark(line: &str) -> Option<(Mark<'_>, Cow<'_, str>)> {
    let in_json = line.strip_prefix("{\"fissile\":\"");
    let (request, rest) = in_json.or_else(|| line.strip_prefix("[fissile "))?.split_once(' ')?;
    let (level, text) = match in_json {
        Some(_) => {
            rest.split_once("\",").map(|(level, rest)| (level, format!("{{{rest}").into()))?
        }
        None => rest
            .split_once(']')
            .map(|(it, rest)| (it, rest.strip_prefix(' ').unwrap_or(rest).into()))?,
    };
    let (request, continues) = (Some(request).filter(|id| *id != "-"), level == "+");
    let level = if continues || level == "-" { None } else { Some(Level::named(level)?) };
    (request.map_or(0, str::len) <= LONGEST_ID)
        .then_some((Mark { request, level, continues }, text))
}

#[derive(Default)]
pub struct Assembler {
    open: Option<Record>,
    traceback: Option<Traceback>,
}

impl Assembler {
    /// For lines that are all at hand.
    pub fn all<'a>(lines: impl IntoIterator<Item = (Timestamp, &'a str)>) -> Vec<Record> {
        let mut assembler = Self::default();
        let mut records: Vec<_> =
            lines.into_iter().filter_map(|(time, line)| assembler.push(time, line)).collect();
        records.extend(assembler.finish());
        records
    }

    /// Returns the record that this line has ended.
    pub fn push(&mut self, time: Timestamp, line: &str) -> Option<Record> {
        let (mark, text) = unmark(line).unwrap_or((Mark::default(), line.into()));
        if let Some(open) = self.open.as_mut().filter(|open| open.text.len() < LONGEST)
            && mark.request.is_none_or(|id| open.request.as_deref() == Some(id))
        {
            // A logger writes its message first, and then the traceback.
            let begun = Traceback::begun_by(&text).filter(|_| open.level == Some(Level::Error));
            let traceback = match self.traceback {
                _ if mark.level.is_some() => None,
                Some(traceback) => traceback.after(&text, open.text.ends_with('\n')),
                None => Traceback::revealed_by(&text).or(begun),
            };
            if mark.continues || traceback.is_some() {
                open.text.extend(["\n", &text]);
                (open.time, open.level) = (time, open.level.or(traceback.map(|_| Level::Error)));
                self.traceback = traceback.filter(|_| !mark.continues);
                return None;
            }
        }
        self.traceback = Traceback::begun_by(&text);
        let level =
            mark.level.or(self.traceback.map(|_| Level::Error)).or_else(|| level::stated(&text));
        self.traceback.take_if(|_| mark.level.is_some());
        let (text, request) = (text.into_owned(), mark.request.map(String::from));
        self.open.replace(Record { time, text, request, level })
    }

    /// Whether more of the record at hand is likely to come.
    pub fn is_amid_a_traceback(&self) -> bool {
        self.traceback.is_some()
    }

    pub fn finish(&mut self) -> Option<Record> {
        self.traceback = None;
        self.open.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(text: &str) -> Vec<Record> {
        Assembler::all(text.split('\n').map(|line| (Timestamp::UNIX_EPOCH, line)))
    }

    #[test]
    fn a_mark_gives_the_request_and_the_level_and_leaves_the_text_as_it_was() {
        let text = "[fissile a]b warn] one\n[fissile a]b +]  two\n[fissile c +] three\n\
                    {\"fissile\":\"d -\",\"level\":\"error\"}\n[fissile e -] \n[fissile is great] no\n[fissile] own";
        let found = records(text);
        let found: Vec<_> =
            found.iter().map(|it| (&*it.text, it.request.as_deref(), it.level)).collect();
        let expected = [
            ("one\n two", Some("a]b"), Some(Level::Warn)),
            ("three", Some("c"), None),
            ("{\"level\":\"error\"}", Some("d"), Some(Level::Error)),
            ("", Some("e"), None),
            ("[fissile is great] no", None, None),
            ("[fissile] own", None, None),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_traceback_is_one_record_of_level_error() {
        let python =
            "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 1";
        for traceback in [
            python,
            &format!("{python}\n\nDuring handling of the above exception, another:\n\n{python}"),
            &format!("ERROR in app: Exception on /\n{python}"),
            "TypeError: no\n    at f (/a.js:1:2)\n    at node:internal/x:3:4 {\n  code: 1\n}",
            "java.lang.Error: no\n\tat a.B.c(B.java:1)\nCaused by: other\n\t... 2 more",
            "PHP Fatal error:  Uncaught Error in /a.php:1\nStack trace:\n#0 {main}\n  thrown in /a.php",
            "panic: no\n\ngoroutine 1 [running]:\nmain.(*T).f({0x1, 0x2})\n\t/a.go:1 +0x1d",
        ] {
            let found = records(&format!("before\n{traceback}\nafter (all)\n  at noon"));
            let texts: Vec<_> = found.iter().map(|it| &*it.text).collect();
            assert_eq!(texts, ["before", traceback, "after (all)", "  at noon"]);
            assert_eq!(found[1].level, Some(Level::Error));
        }
        assert_eq!(records(&format!("{python}\n{python}")).len(), 2);
    }
}
