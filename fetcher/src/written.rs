//! Finds the files that an instance has written where they go with it, and words a warning of that.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::{DirEntry, WalkDir};

/// Nobody expects what is in these to last, nor what is hidden.
const EXPENDABLE_FOLDERS: [&str; 9] =
    ["__pycache__", "cache", "framework", "log", "logs", "node_modules", "temp", "tmp", "vendor"];
const EXPENDABLE_EXTENSIONS: [&str; 5] = ["lock", "log", "pid", "pyc", "tmp"];
/// Bounds the time of one look.
const MOST_ENTRIES: usize = 20_000;

fn is_expendable(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.starts_with('.')
        || match entry.file_type().is_dir() {
            true => EXPENDABLE_FOLDERS.contains(&&*name),
            false => {
                name.rsplit_once('.').is_some_and(|(_, end)| EXPENDABLE_EXTENSIONS.contains(&end))
            }
        }
}

/// The first such file below `folder`, relative to it. Programs are passed over, as runtimes prepare those.
fn first(folder: &Path, since: SystemTime) -> Option<PathBuf> {
    let all =
        WalkDir::new(folder).min_depth(1).same_file_system(true).sort_by_file_name().into_iter();
    let is_data = |entry: &DirEntry| {
        entry.metadata().is_ok_and(|facts| {
            facts.is_file()
                && facts.permissions().mode() & 0o111 == 0
                && facts.modified().is_ok_and(|at| at > since)
        })
    };
    let found = all
        .filter_entry(|entry| !is_expendable(entry))
        .take(MOST_ENTRIES)
        .flatten()
        .find(is_data)?;
    found.path().strip_prefix(folder).ok().map(Path::to_owned)
}

const LOST: &str =
    "Each instance has its own, and it is lost when the instance stops, as at every update.";

/// An instance's package, as it was given.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Package {
    /// Where its changes are.
    pub folder: PathBuf,
    /// What is older there came with it.
    pub placed: SystemTime,
    /// Where the rest is, if it is not in `folder`.
    pub original: Option<PathBuf>,
    /// Its folders that were made links into volumes.
    pub linked: Vec<PathBuf>,
}

impl Package {
    pub fn warning(&self) -> Option<String> {
        let shown = |path: &Path| path.to_string_lossy().escape_debug().to_string();
        if let Some(path) = self.linked.iter().find(|path| !self.folder.join(path).is_symlink()) {
            let path = shown(path);
            return Some(format!(
                "the function has replaced {path}, which was a link into its volume, so that no longer gets what is written. Have it empty the folder, and not remove it"
            ));
        }
        let file = first(&self.folder, self.placed)?;
        let kept = file.parent().filter(|folder| *folder != "" && !self.came_with_files(folder));
        let (kept, file) = (shown(kept.unwrap_or(&file)), shown(&file));
        Some(format!(
            "the function writes {file} in its package. {LOST} To keep it, add --volume NAME:{kept}"
        ))
    }

    /// A volume in the place of such a folder would keep those from being updated.
    fn came_with_files(&self, folder: &Path) -> bool {
        let root = self.original.as_ref().unwrap_or(&self.folder).join(folder);
        let visible = WalkDir::new(root).into_iter().filter_entry(|it| !is_expendable(it));
        let mut files =
            visible.filter_map(|it| it.ok()?.metadata().ok()).filter(|facts| facts.is_file());
        files.any(|facts| {
            self.original.is_some() || facts.modified().is_ok_and(|at| at <= self.placed)
        })
    }
}

/// Of what is in a working folder that began empty.
pub fn in_home(home: &Path) -> Option<String> {
    let file = first(home, SystemTime::UNIX_EPOCH)?.to_string_lossy().escape_debug().to_string();
    Some(format!(
        "the function writes {file} in its instance's folder. {LOST} To keep it, add --volume NAME:/data, and write /data/{file}"
    ))
}
