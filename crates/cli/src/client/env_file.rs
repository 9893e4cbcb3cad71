//! Reads a file of variables, such as `.env`. No error shows a value, which may be a secret.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::manifest;

/// The parser reads a value as a shell would, and so would drop the quotes of JSON, or what follows
/// the `$` in a password. It is given these noncharacters in place of such characters.
const STAND_INS: [(char, char); 6] = [
    ('$', '\u{fdd0}'),
    ('"', '\u{fdd1}'),
    ('\'', '\u{fdd2}'),
    ('\\', '\u{fdd3}'),
    (' ', '\u{fdd4}'),
    ('#', '\u{fdd5}'),
];

pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let unreadable = || format!("cannot read {}", path.display());
    let text = manifest::decode(&std::fs::read(path).with_context(unreadable)?);
    let text = text.map_err(|(line, cause)| anyhow!("line {line}: {cause}"));
    text.and_then(|text| parse(&text)).with_context(unreadable)
}

/// Hides these characters, but not the `$` of `${NAME}` or of `\$`.
fn hide(text: &str, which: &str) -> String {
    let hidden = STAND_INS.iter().filter(|(real, _)| which.contains(*real));
    let text = hidden
        .fold(text.to_owned(), |text, (real, stand_in)| text.replace(*real, &stand_in.to_string()));
    text.replace("\u{fdd0}{", "${").replace("\\\u{fdd0}", "\\$")
}

fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let (text, mut prepared, mut names) = (text.replace("\r\n", "\n"), Vec::new(), Vec::new());
    let mut open = None;
    let has_quote =
        |text: &str, quote: char| text.replace("\\\\", "").replace("\\\"", "").contains(quote);
    for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim_end)) {
        let is_entry = open.is_none() && !line.trim_start().starts_with('#');
        open.take_if(|quote| has_quote(line, *quote));
        let Some((name, value)) = line.split_once('=').filter(|_| is_entry) else {
            prepared.push(hide(line, "$"));
            continue;
        };
        let given = value.trim_start();
        for named in given.split("${").skip(1).filter(|_| !given.starts_with('\'')) {
            ensure!(
                named.split_once('}').is_some_and(|(named, _)| names.contains(&named)),
                "line {number} has ${{...}} without the name of an earlier variable: to keep that text, put single quotes around the value"
            );
        }
        names.extend(name.split_whitespace().last());
        let quote = given.chars().next().filter(|first| "\"'".contains(*first));
        open = quote.filter(|quote| !has_quote(&given[1..], *quote));
        let plain = value.split(" #").next().unwrap_or(value).trim();
        prepared.push(match quote {
            Some(_) => hide(line, "$"),
            None => format!("{name}={}", hide(plain, "$\"'\\ #")),
        });
    }
    let real =
        |letter| STAND_INS.iter().find(|(_, it)| *it == letter).map_or(letter, |(real, _)| *real);
    let mut variables = Vec::<(String, String)>::new();
    for pair in dotenvy::from_read_iter(prepared.join("\n").as_bytes()) {
        let (name, value) = pair.map_err(|_| {
            let place = variables.last().map_or("the first entry".into(), |(name, _)| format!("the entry after {name}"));
            anyhow!("{place} is not NAME=value, or has a stray quote or backslash: put single quotes around such a value")
        })?;
        variables.push((name, value.chars().map(real).collect()));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_arrives_as_it_was_meant() {
        for (line, expected) in [
            ("A=b", "b"),
            ("export A = two words  # why", "two words"),
            ("A=pa$$w0rd$x#1", "pa$$w0rd$x#1"),
            ("A=\"$2b$10$hash\" ", "$2b$10$hash"),
            (r#"A={"it's": "C:\grün"}"#, r#"{"it's": "C:\grün"}"#),
            (r#"A="one\ntwo \$""#, "one\ntwo $"),
            ("A=\"-----\r\nYQ==\"", "-----\nYQ=="),
            ("A=\"${FIRST_ONE}/b\"", "a/b"),
            ("A='${B}'", "${B}"),
            ("A= # unset", ""),
            ("A=#fff", "#fff"),
            ("A=it'", "it'"),
            ("A='one\nk = v # c\n'", "one\nk = v # c\n"),
        ] {
            let found = parse(&format!("# it's\r\nFIRST_ONE=a\n\n{line}\nZ=z")).unwrap();
            assert_eq!(
                found[1..],
                [("A".into(), expected.into()), ("Z".into(), "z".into())],
                "{line}"
            );
        }
    }

    #[test]
    fn what_is_unclear_is_refused_without_showing_it() {
        for line in ["hunter2", "B=\"hunter2", "B=${hunter2}", "B: hunter2", "B=\"hunter2\\d\""] {
            let message = parse(&format!("A=a\n{line}\n")).unwrap_err().to_string();
            assert!(
                !message.contains("hunter2")
                    && (message.contains("after A") || message.contains("line 2")),
                "{message}"
            );
        }
    }
}
