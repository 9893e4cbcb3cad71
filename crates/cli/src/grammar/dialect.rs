//! Scripts for Fission follow the habits of Go's flags. This puts their words as the parser wants them.

use std::ffi::OsString;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command};

use super::lacking;

/// - A switch may have `=true` or `=false`.
/// - A value may start with a dash, unless it is one of the command's flags.
/// - An empty pair, as an unset variable gives, is none.
/// - What Fissile lacks is refused by name.
pub fn translate(root: &Command, words: Vec<OsString>) -> Result<Vec<OsString>, clap::Error> {
    let (mut words, mut command, mut path) = (words.into_iter().peekable(), root, Vec::new());
    let mut plain = Vec::from_iter(words.next());
    let lacks = |message| Err(clap::Error::raw(ErrorKind::UnknownArgument, message));
    while let Some(word) = words.next_if(|word| word != "--") {
        let text = word.to_str().unwrap_or_default();
        let (name, attached) =
            text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let Some(flag) = find(root, command, name) else {
            if let Some(inner) = command.find_subcommand(text) {
                command = inner;
                path.push(inner.get_name());
            } else if (name.starts_with("--") || command.has_subcommands())
                && let Some(message) = lacking::word(&path, name)
            {
                return lacks(message);
            }
            plain.push(word);
            continue;
        };
        if matches!(flag.get_action(), ArgAction::SetTrue) {
            match attached
                .map(|value| BoolishValueParser::new().parse_ref(root, None, value.as_ref()))
            {
                Some(Ok(is_on)) => {
                    plain.retain(|earlier| {
                        earlier.to_str().and_then(|it| find(root, command, it)) != Some(flag)
                    });
                    plain.extend(is_on.then(|| name.into()));
                }
                _ => plain.push(word),
            }
            continue;
        }
        let is_value = |next: &OsString| {
            let name = next.to_str().and_then(|next| next.split('=').next()).unwrap_or_default();
            flag.is_allow_hyphen_values_set()
                || (find(root, command, name).is_none() && !["-h", "--help"].contains(&name))
        };
        let next = words
            .next_if(|next| attached.is_none() && !flag.is_require_equals_set() && is_value(next));
        let value = attached.or(next.as_ref().and_then(|next| next.to_str()));
        let is_pair =
            flag.get_value_names().is_some_and(|names| names[0] == "K=V" || names[0] == "K:V");
        match value {
            Some(value) if let Some(message) = lacking::value(&path, flag.get_long(), value) => {
                return lacks(message);
            }
            Some("") if is_pair => {}
            Some(value) if value.starts_with('-') => plain.push(format!("{name}={value}").into()),
            _ => plain.extend([word].into_iter().chain(next)),
        }
    }
    plain.extend(words);
    Ok(plain)
}

fn find<'a>(root: &'a Command, command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_named = |flag: &&Arg| match word.strip_prefix("--") {
        Some(long) => {
            flag.get_long() == Some(long)
                || flag.get_all_aliases().is_some_and(|all| all.contains(&long))
        }
        None => flag.get_short().is_some_and(|short| word == format!("-{short}")),
    };
    command.get_arguments().chain(root.get_arguments()).find(is_named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_habits_become_plain_flags() {
        for (given, expected) in [
            ("env delete --force=true --ignorenotfound=false", "env delete --force"),
            (
                "-n fn env create --keeparchive --poolsize -1",
                "-n fn env create --keeparchive --poolsize=-1",
            ),
            ("env create --labels '' --image ''", "env create --image ''"),
            ("env create --name --image x", "env create --name --image x"),
            ("fn test --body --name=x --name tools", "fn test --body=--name=x --name tools"),
            ("env delete -f --name a --force=false", "env delete --name a"),
            ("check -- --strict=false", "check -- --strict=false"),
        ] {
            let words = |text| {
                shlex::split(&format!("fissile {text}"))
                    .unwrap()
                    .into_iter()
                    .map(OsString::from)
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                translate(&crate::grammar::grammar(), words(given)).unwrap(),
                words(expected)
            );
        }
    }
}
