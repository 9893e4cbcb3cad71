//! Which records a reader wants, wherever they are kept.

use fissile_model::report::{Level, LogLine, LogQuery};
use jiff::Timestamp;
use regex_automata::meta::Regex;

const LONGEST_FILTER: usize = 1024;
const MOST_CONTEXT: usize = 100;

#[derive(Clone)]
pub struct Selection {
    /// A sequence number.
    pub after: Option<u64>,
    /// Of the newest that match.
    pub count: Option<usize>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub context: usize,
    pub(crate) request: Option<String>,
    pub(crate) level: Option<Level>,
    pub(crate) instance: Option<String>,
    /// Empty for all.
    pub(crate) versions: Vec<String>,
    /// With the expression that finds it in any case.
    pub(crate) text: Option<(String, Regex)>,
}

impl Selection {
    /// In one answer.
    pub const MOST: usize = 100_000;

    /// An empty parameter is the same as none. The error says which is wrong.
    pub fn of(query: &LogQuery) -> Result<Self, String> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let time = |name, text| {
            let wrong = |_| format!("{name} must be like 2030-01-01T12:00:00Z");
            given(text).map(|text| text.parse().map_err(wrong)).transpose()
        };
        let level =
            |name: String| Level::named(&name).ok_or("level must be debug, info, warn or error");
        let finder = |text: String| {
            let pattern = (text.len() <= LONGEST_FILTER).then(|| regex_syntax::escape(&text));
            let found = pattern.and_then(|it| Regex::new(&format!("(?i){it}")).ok());
            found.map(|it| (text, it)).ok_or("filter must not be longer than 1024 bytes")
        };
        let context = Some(query.context.unwrap_or(0)).filter(|lines| *lines <= MOST_CONTEXT);
        Ok(Self {
            after: query.after,
            count: query.count,
            since: time("since", &query.since)?,
            until: time("until", &query.until)?,
            context: context.ok_or("context must not be more than 100")?,
            request: given(&query.request_id),
            level: given(&query.level).map(level).transpose()?,
            instance: given(&query.instance),
            versions: given(&query.version)
                .iter()
                .flat_map(|all| all.split(','))
                .map(String::from)
                .collect(),
            text: given(&query.filter).map(finder).transpose()?,
        })
    }

    /// Whether it passes over records for what they are, and not only for their time.
    pub fn is_narrow(&self) -> bool {
        self.request.is_some()
            || self.level.is_some()
            || self.instance.is_some()
            || !self.versions.is_empty()
            || self.text.is_some()
    }

    /// The same times, and every record in them.
    pub fn widened(&self) -> Self {
        Self {
            request: None,
            level: None,
            instance: None,
            versions: Vec::new(),
            text: None,
            ..*self
        }
    }

    pub(crate) fn matches(
        &self,
        [instance, version]: [&str; 2],
        request: Option<&str>,
        level: Option<Level>,
        text: &str,
    ) -> bool {
        // The name of a function's place in a shared instance starts with that instance's.
        let is_its = |given: &String| !instance.is_empty() && given.starts_with(instance);
        self.request.as_deref().is_none_or(|wanted| request == Some(wanted))
            && self.level.is_none_or(|least| level.unwrap_or(Level::Info) >= least)
            && self.instance.as_ref().is_none_or(is_its)
            && (self.versions.is_empty() || self.versions.iter().any(|it| it == version))
            && self.text.as_ref().is_none_or(|(_, finder)| finder.is_match(text))
    }

    /// Of records that are in order, the newest `count` that match, with their context.
    pub fn apply(&self, mut lines: Vec<LogLine>, count: usize) -> Vec<LogLine> {
        // A record's time is cut to the millisecond.
        let [since, until] = [self.since, self.until].map(|it| it.map(|time| format!("{time:.3}")));
        lines.retain(|line| {
            since.as_ref().is_none_or(|it| line.time >= *it)
                && until.as_ref().is_none_or(|it| line.time <= *it)
        });
        let is_match = |at: &usize| {
            let LogLine { instance, version, request_id, level, text, .. } = &lines[*at];
            self.matches([instance, version], request_id.as_deref(), *level, text)
        };
        let mut found: Vec<_> = (0..lines.len()).rev().filter(is_match).take(count).collect();
        found.reverse();
        let wanted = |(at, line): (usize, LogLine)| {
            let next = found.get(found.partition_point(|it| it + self.context < at))?;
            (*next <= at + self.context)
                .then(|| LogLine { context: found.binary_search(&at).is_err(), ..line })
        };
        lines.into_iter().enumerate().filter_map(wanted).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_matches_come_in_any_case_with_their_context() {
        let texts = ["grün", "a", "b", "c", "GRÜN", "d", "Grün.", "e", "f"];
        let line = |(at, text)| LogLine::new(at, Timestamp::UNIX_EPOCH, "i", text);
        let query =
            LogQuery { filter: Some("grÜn".into()), context: Some(1), ..LogQuery::default() };
        let found = Selection::of(&query).unwrap().apply((0..).zip(texts).map(line).collect(), 2);
        let found: Vec<_> = found.iter().map(|it| (it.sequence, it.context)).collect();
        assert_eq!(found, [(3, true), (4, false), (5, true), (6, false), (7, true)]);
    }
}
