//! A path of the machine that a function is given to see.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Function, annotation};

/// Written as `HOST:PATH`, or `HOST:PATH:ro`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mount {
    pub host: PathBuf,
    /// Where the function sees it.
    pub path: PathBuf,
    pub read_only: bool,
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, path, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
            [host, path] | [host, path, "rw"] => (host, path, false),
            [host, path, "ro"] => (host, path, true),
            _ => return Err(format!("'{text}' must be HOST:PATH, or HOST:PATH:ro")),
        };
        let is_plain = |path: &Path| {
            path.is_absolute() && !path.components().any(|part| part == Component::ParentDir)
        };
        match [host, path].map(|given| Path::new(given).components().collect::<PathBuf>()) {
            [host, path] if is_plain(&host) && is_plain(&path) && path.parent().is_some() => {
                Ok(Self { host, path, read_only })
            }
            _ => {
                Err(format!("'{text}' must have absolute paths without '..', and PATH cannot be /"))
            }
        }
    }
}

impl TryFrom<String> for Mount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.read_only { ":ro" } else { "" };
        write!(f, "{}:{}{mode}", self.host.display(), self.path.display())
    }
}

impl From<Mount> for String {
    fn from(mount: Mount) -> Self {
        mount.to_string()
    }
}

impl Function {
    pub fn mounts(&self) -> Result<Vec<Mount>, serde_json::Error> {
        self.metadata.annotation(annotation::MOUNTS).map_or(Ok(Vec::new()), serde_json::from_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_has_two_absolute_paths_and_perhaps_a_mode() {
        let read = |text: &str| text.parse::<Mount>().ok().map(String::from);
        assert_eq!(read("/srv//a/:/data:ro").as_deref(), Some("/srv/a:/data:ro"));
        assert_eq!(read("/srv:/data:rw").as_deref(), Some("/srv:/data"));
        for wrong in ["/srv", "srv:/data", "/srv:data", "/srv:/", "/srv:/a/../b", "/a:/b:RO"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
