//! `--commitlabel`: which commit each object's file is from.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::client::manifest::Object;

/// A file that differs from the last commit gives `untracked`, `unstaged` or `staged`.
pub fn label(objects: &mut [Object], folder: &Path) -> Result<()> {
    let git = |words: &[&str]| {
        let ran = Command::new("git").current_dir(folder).args(words).output();
        let ran = ran.context("--commitlabel needs git")?;
        let complaint = String::from_utf8_lossy(&ran.stderr);
        ensure!(ran.status.success(), "--commitlabel: {}", complaint.trim());
        Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
    };
    let (prefix, head) = (git(&["rev-parse", "--show-prefix"])?, git(&["rev-parse", "HEAD"])?);
    let status = git(&["status", "--porcelain", "-z", "--no-renames", "--ignored", "-uall", "."])?;
    let state = |line| {
        let (marks, path) = str::split_at_checked(line, 3)?;
        let state = match marks.as_bytes()[1] {
            b'?' | b'!' => "untracked",
            b' ' => "staged",
            _ => "unstaged",
        };
        Some((folder.join(path.strip_prefix(prefix.trim_end_matches('\n'))?), state))
    };
    let states: HashMap<_, _> = status.split('\0').filter_map(state).collect();
    for object in objects {
        let state = object.origin.as_ref().and_then(|origin| states.get(&*origin.file).copied());
        object.json["metadata"]["labels"]["commit"] = state.unwrap_or(head.trim()).into();
    }
    Ok(())
}
