//! Measures a text before a tree is made of it. A few lines of aliases can stand for gigabytes, so
//! they are counted and not expanded.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser};

pub const MOST_LEVELS: usize = 64;
pub const MOST_NODES: usize = 3_000_000;
const MOST_BYTES: usize = (super::MOST_MEBIBYTES as usize) << 20;

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    levels: usize,
}

/// The error has a line and a cause. A mistake in the syntax is left for the parser to tell.
pub fn check(text: &str) -> Result<(), (u64, String)> {
    let too_deep = || format!("it is nested deeper than the limit of {MOST_LEVELS} levels");
    let (mut total, mut anchors) = (Size::default(), HashMap::new());
    // Each open collection's anchor, and the totals before it, with the levels found inside it.
    let mut open: Vec<(usize, Size)> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, line) = match event {
            Ok((event, span)) => (event, span.start.line() as u64),
            Err(error) if error.to_string().contains("recursion limit") => {
                return Err((error.marker().line() as u64, too_deep()));
            }
            Err(_) => break,
        };
        let added = match event {
            Event::Scalar { value, anchor_id, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), levels: 0 };
                anchors.insert(anchor_id, size);
                size
            }
            Event::Alias { anchor_id, .. } => anchors.get(&anchor_id).copied().unwrap_or_default(),
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((anchor_id, Size { levels: 0, ..total }));
                Size { nodes: 1, ..Size::default() }
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let (anchor, before) = open.pop().unwrap_or_default();
                let (nodes, bytes) = (total.nodes - before.nodes, total.bytes - before.bytes);
                anchors.insert(anchor, Size { nodes, bytes, levels: before.levels + 1 });
                Size { levels: before.levels + 1, ..Size::default() }
            }
            _ => continue,
        };
        (total.nodes, total.bytes) = (total.nodes + added.nodes, total.bytes + added.bytes);
        if let Some((_, parent)) = open.last_mut() {
            parent.levels = parent.levels.max(added.levels);
        }
        let limit = match total {
            _ if open.len() + added.levels > MOST_LEVELS => return Err((line, too_deep())),
            Size { nodes, .. } if nodes > MOST_NODES => "3,000,000 nodes",
            Size { bytes, .. } if bytes > MOST_BYTES => "64 MiB",
            _ => continue,
        };
        return Err((line, format!("it is over the limit of {limit}, with any aliases expanded")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each anchor stands for `form` of the one before it.
    fn chain(start: &str, form: &str, length: usize) -> String {
        let link = |n| format!("a{n}: &a{n} {}\n", form.replace('_', &format!("*a{}", n - 1)));
        format!("a0: &a0 {start}\n{}", (1..=length).map(link).collect::<String>())
    }

    #[test]
    fn each_limit_is_named() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert_eq!(check(&nested(64)), Ok(()));
        for (text, limit) in [
            (chain("x", "[_, _, _, _]", 20), "nodes"),
            (chain(&"x".repeat(1000), "[_, _]", 17), "64 MiB"),
            (chain("x", "[_]", 70), "64 levels"),
            ((0..100).map(|level| format!("{}a:\n", " ".repeat(level))).collect(), "64 levels"),
            (nested(65), "64 levels"),
            (nested(100_000), "64 levels"),
        ] {
            let (_, cause) = check(&text).unwrap_err();
            assert!(cause.contains(limit), "{cause}");
        }
    }
}
