//! Finds the level that a line states, in the forms that logging libraries write.

use fissile_model::report::Level;

/// In plain text a level stands near the start, after a time and a logger's name at most.
const START: usize = 80;
const MEMBERS: [&str; 4] = ["\"level\":", "\"severity\":", "\"levelname\":", "\"LogLevel\":"];

pub(crate) fn stated(line: &str) -> Option<Level> {
    if line.starts_with('{') {
        let value = MEMBERS.iter().find_map(|name| Some(line.split_once(name)?.1))?;
        let word = first_word(value.trim_start_matches([' ', '"']));
        // These are pino's and Bunyan's.
        return Level::named(word).or(match word {
            "10" | "20" => Some(Level::Debug),
            "30" => Some(Level::Info),
            "40" => Some(Level::Warn),
            "50" | "60" => Some(Level::Error),
            _ => None,
        });
    }
    let start = &line[..line.floor_char_boundary(START)];
    if let Some((kind, _)) = start.strip_prefix("PHP ").and_then(|rest| rest.split_once(": ")) {
        return Level::named(kind.rsplit(' ').next()?)
            .or((kind == "Deprecated").then_some(Level::Warn));
    }
    if let Some((_, value)) = start.split_once("level=") {
        return Level::named(first_word(value));
    }
    // In small letters, such a word may as well be part of a sentence.
    let is_capitals =
        |word: &&str| word.len() > 3 && word.bytes().all(|it| it.is_ascii_uppercase());
    let mut words = start.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.by_ref().filter(is_capitals).find_map(Level::named)
}

fn first_word(text: &str) -> &str {
    text.split(|it: char| !it.is_ascii_alphanumeric()).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_read_where_libraries_put_it_and_not_from_a_sentence() {
        for (line, expected) in [
            ("WARNING:root:low", Some(Level::Warn)),
            ("[2030-01-01 12:00:00,000] ERROR in app: no INFO", Some(Level::Error)),
            ("time=2030-01-01T12:00:00Z level=DEBUG msg=ERROR", Some(Level::Debug)),
            (r#"{"msg": "ERROR", "level": "info"}"#, Some(Level::Info)),
            (r#"{"level":50,"msg":"é"}"#, Some(Level::Error)),
            (r#"{"msg":"ERROR"}"#, None),
            ("no error was found in ON_ERROR", None),
            ("PHP Fatal error:  Uncaught", Some(Level::Error)),
            ("", None),
        ] {
            assert_eq!(stated(line), expected, "{line}");
        }
    }
}
