//! What each line in the log of a pod with several instances starts with.

use std::fmt;

use super::Holding;

/// As in `[hello:hello-v2 3f2a9c01de UID] `.
#[derive(Debug, PartialEq)]
pub struct Tag<'a> {
    pub callee: &'a str,
    /// What follows the pod's name in the instance's.
    pub suffix: &'a str,
    pub function_uid: &'a str,
}

impl<'a> Tag<'a> {
    pub fn of(holding: &'a Holding) -> Self {
        let suffix = holding.instance.rsplit('.').next().unwrap_or_default();
        Self { callee: &holding.function.name, suffix, function_uid: &holding.function_uid }
    }

    /// With the rest of the line.
    pub fn split(line: &'a str) -> Option<(Self, &'a str)> {
        let (tag, text) = line.strip_prefix('[')?.split_once(']')?;
        let mut words = tag.split(' ');
        let tag =
            Self { callee: words.next()?, suffix: words.next()?, function_uid: words.next()? };
        let is_whole = words.next().is_none() && fissile_model::callee::is_valid(tag.callee);
        is_whole.then(|| (tag, text.strip_prefix(' ').unwrap_or(text)))
    }

    pub fn instance(&self, pod: &str) -> String {
        format!("{pod}.{}", self.suffix)
    }
}

impl fmt::Display for Tag<'_> {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "[{} {} {}] ", self.callee, self.suffix, self.function_uid)
    }
}
