//! Reads resources from YAML and JSON files as people save them, and keeps where each came from.

mod class;
mod conform;
mod limits;
mod object;
mod report;
mod syntax;
mod tree;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
pub use class::{CLASSES, Class};
pub use conform::nearest;
use fissile_model::validate::Problem;
pub use object::{Object, for_each_archive, named_configuration, placeholder, relocate};
pub use report::Report;
use tree::{Content, Node};

pub const MOST_MEBIBYTES: u64 = 64;

/// One object of a file.
pub struct Document {
    pub file: Rc<Path>,
    root: Node,
}

impl Document {
    /// A member of the top level that is text, whatever the case of its name.
    pub fn text(&self, member: &str) -> &str {
        self.root.member(member).and_then(Node::text).unwrap_or_default()
    }

    pub fn has(&self, member: &str) -> bool {
        self.root.member(member).is_some()
    }

    /// Empty if it has none.
    pub fn name(&self) -> &str {
        let named = self.root.member("metadata").unwrap_or(&self.root);
        named.member("name").and_then(Node::text).unwrap_or_default()
    }

    pub fn has_namespace(&self) -> bool {
        let given = self.root.member("metadata").and_then(|metadata| metadata.member("namespace"));
        given.and_then(Node::text).is_some_and(|namespace| !namespace.is_empty())
    }

    pub fn line(&self) -> u64 {
        self.root.line
    }

    /// As it is written.
    pub fn to_value(&self) -> serde_json::Value {
        self.root.to_value()
    }

    /// `FILE:LINE` of a field, or of the nearest one above it that is there.
    pub fn location(&self, field: &str) -> String {
        format!("{}:{}", self.file.display(), self.root.line_of(field))
    }

    pub fn tell(&self, problem: &Problem) -> String {
        let subject = match (self.text("kind"), self.name()) {
            ("", _) => String::new(),
            (kind, "") => format!("{kind}: "),
            (kind, name) => format!("{kind} '{name}': "),
        };
        format!("{}: {subject}{}", self.location(&problem.field), report::wording(problem))
    }
}

/// The objects of a file, or of standard input for `-`. Lists give their items.
pub fn read(path: &Path, most_mebibytes: u64) -> Result<Vec<Document>> {
    let (mut saved, most, shown) = (Vec::new(), most_mebibytes << 20, path.display());
    let source: io::Result<Box<dyn Read>> = match path == "-" {
        true => Ok(Box::new(io::stdin())),
        false => File::open(path).map(|file| Box::new(file) as _),
    };
    let reading = source.and_then(|source| source.take(most + 1).read_to_end(&mut saved));
    reading.with_context(|| format!("cannot read {shown}"))?;
    ensure!(saved.len() as u64 <= most, "{shown}: it is over the limit of {most_mebibytes} MiB");
    let roots = decode(&saved).and_then(|text| tree::parse(&text));
    let mut objects = Vec::new();
    for root in roots.map_err(|(line, cause)| anyhow!("{shown}:{line}: {cause}"))? {
        flatten(root, &mut objects)
            .map_err(|line| anyhow!("{shown}:{line}: items must be a list"))?;
    }
    let file = Rc::<Path>::from(path);
    Ok(objects.into_iter().map(|root| Document { file: file.clone(), root }).collect())
}

/// Editors on Windows add a byte order mark, and PowerShell writes UTF-16.
pub fn decode(saved: &[u8]) -> Result<String, (u64, String)> {
    let refusal = |before: &[u8]| {
        let line = before.iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
        (line, "it is neither UTF-8 nor UTF-16: save it as UTF-8".to_owned())
    };
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let ((pairs, odd), mut text) = (rest.as_chunks(), String::new());
        for letter in char::decode_utf16(pairs.iter().copied().map(unit)) {
            text.push(letter.map_err(|_| refusal(text.as_bytes()))?);
        }
        if odd.is_empty() { Ok(text) } else { Err(refusal(text.as_bytes())) }
    };
    let text = match saved {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=255, 0, ..] => wide(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=255, ..] => wide(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(saved).map_err(|bad| refusal(&saved[..bad.valid_up_to()]))?.into(),
    };
    // Files that were joined have a mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// The error is the line of a list's `items` that are none.
fn flatten(mut root: Node, objects: &mut Vec<Node>) -> Result<(), u64> {
    let kind = root.member("kind").and_then(Node::text).unwrap_or_default();
    let of_items = kind.strip_suffix("List").map(String::from);
    let version = root.member("apiVersion").and_then(Node::text).unwrap_or_default().to_owned();
    let items = of_items.as_ref().and_then(|_| root.take("items"));
    let (is_list, node) = (items.is_some(), items.unwrap_or(root));
    match node.content {
        Content::Null => {}
        Content::List(items) => {
            for mut item in items {
                // The API server's own lists give the kind only once.
                if let Some(kind) = of_items.as_ref().filter(|kind| !kind.is_empty()) {
                    item.put("kind", kind);
                    item.put("apiVersion", &version);
                }
                flatten(item, objects)?;
            }
        }
        _ if is_list => return Err(node.line),
        _ => objects.push(node),
    }
    Ok(())
}

/// The YAML and JSON files in and below a folder, but not hidden ones, nor those behind a link to
/// a folder. `is_wanted` is asked of files and folders.
pub fn files_in(folder: &Path, is_wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Vec<PathBuf>> {
    let unreadable = || format!("cannot read {}", folder.display());
    let mut entries = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .with_context(unreadable)?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let (path, is_folder) =
            (entry.path(), entry.file_type().with_context(unreadable)?.is_dir());
        if entry.file_name().as_encoded_bytes().starts_with(b".") || !is_wanted(&path, is_folder) {
            continue;
        }
        let extension = path.extension().unwrap_or_default();
        if is_folder {
            files.extend(files_in(&path, is_wanted)?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            && !path.is_dir()
        {
            files.push(path);
        }
    }
    Ok(files)
}

/// The objects of files and folders.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        for file in if path.is_dir() { files_in(path, &|_, _| true)? } else { vec![path.clone()] } {
            documents.extend(read(&file, MOST_MEBIBYTES)?);
        }
    }
    Ok(documents)
}
