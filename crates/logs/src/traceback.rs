//! Tells which lines belong to a traceback, as the languages print them.

/// How far the record at hand has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Traceback {
    PythonFrames,
    /// The exception has been named. Another may be chained to it.
    PythonEnd,
    /// Lines that start with `at`, as of Node.js, .NET and Java.
    Stack,
    Php,
    Go,
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

fn starts(line: &str, with: &[&str]) -> bool {
    with.iter().any(|start| line.starts_with(start))
}

const PYTHON: [&str; 2] = ["Traceback (most recent call last):", "  + Exception Group Traceback"];

impl Traceback {
    /// One that this line is the first of.
    pub fn begun_by(line: &str) -> Option<Self> {
        match line {
            _ if starts(line, &PYTHON) => Some(Self::PythonFrames),
            _ if starts(line, &["panic: ", "fatal error: "]) => Some(Self::Go),
            _ => None,
        }
    }

    /// One whose message was the line before this.
    pub fn revealed_by(line: &str) -> Option<Self> {
        let frame = line.trim_start().strip_prefix("at ").filter(|_| is_indented(line));
        match line {
            _ if frame
                .is_some_and(|it| it.contains(['(', '/', '<']) || it.starts_with("node:")) =>
            {
                Some(Self::Stack)
            }
            "Stack trace:" | "PHP Stack trace:" => Some(Self::Php),
            _ if line.starts_with("goroutine ") && line.ends_with("]:") => Some(Self::Go),
            _ => None,
        }
    }

    /// `None` if the line is no part of it.
    pub fn after(self, line: &str, follows_a_gap: bool) -> Option<Self> {
        const CHAINED: [&str; 2] = ["During handling of the above", "The above exception was"];
        let goes_on = match self {
            Self::PythonFrames if !is_indented(line) => return Some(Self::PythonEnd),
            Self::PythonFrames => true,
            Self::PythonEnd if follows_a_gap && starts(line, &PYTHON) => {
                return Some(Self::PythonFrames);
            }
            Self::PythonEnd => line.is_empty() || starts(line, &CHAINED),
            Self::Stack => {
                is_indented(line) || line == "}" || starts(line, &["Caused by: ", "--- End of "])
            }
            Self::Php => line.starts_with('#') || line.starts_with("  thrown in "),
            Self::Go => {
                let is_call = line.ends_with(')')
                    && line.split('(').next().is_some_and(|it| !it.contains(' '));
                let starts = starts(line, &["\t", "goroutine ", "created by ", "[signal "]);
                line.is_empty() || is_call || starts
            }
        };
        goes_on.then_some(self)
    }
}
