//! A folder that outlasts a function's instances.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::validate::is_label;
use crate::{Function, annotation};

/// So that the name fits into that of a label.
const LONGEST_NAME: usize = 56;
/// An instance has these for itself.
const TAKEN: [&str; 6] = ["/userfunc", "/secrets", "/configs", "/proc", "/dev", "/sys"];

/// Written as `NAME:PATH`. The functions of a namespace that give one name share the folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Volume {
    pub name: String,
    /// Where the function sees it; or, if relative, the file or folder of its package that is kept in it.
    pub path: PathBuf,
}

/// A volume that exists on one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StoredVolume {
    pub namespace: String,
    pub name: String,
    pub bytes: u64,
}

impl Volume {
    /// Where an instance sees the volume itself.
    pub fn mount_path(&self) -> PathBuf {
        if self.path.is_absolute() {
            self.path.clone()
        } else {
            Path::new("/volumes").join(&self.name)
        }
    }
}

impl FromStr for Volume {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, path) = text.split_once(':').ok_or("it must be NAME:PATH, as in data:/data")?;
        if name.starts_with(['/', '.', '~']) {
            return Err(format!(
                "'{name}' is a path: give a name, or use --mount for a folder of the server's"
            ));
        }
        if !is_label(name) || name.len() > LONGEST_NAME {
            return Err(format!(
                "'{name}' must be at most {LONGEST_NAME} lowercase letters, digits and '-'"
            ));
        }
        let is_plain = !path.contains(|letter: char| letter == ':' || letter.is_control());
        let path: PathBuf =
            Path::new(path).components().filter(|it| *it != Component::CurDir).collect();
        if !is_plain
            || path.file_name().is_none()
            || path.components().any(|it| it == Component::ParentDir)
        {
            return Err(format!(
                "'{text}' needs a PATH such as /data or db.sqlite3, without '..' or ':'"
            ));
        }
        match TAKEN.into_iter().find(|taken| path.starts_with(taken)) {
            Some(taken) => {
                Err(format!("{taken} is the instance's own: choose another path, such as /data"))
            }
            None => Ok(Self { name: name.into(), path }),
        }
    }
}

impl TryFrom<String> for Volume {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.path.display())
    }
}

impl From<Volume> for String {
    fn from(volume: Volume) -> Self {
        volume.to_string()
    }
}

impl Function {
    pub fn volumes(&self) -> Result<Vec<Volume>, serde_json::Error> {
        self.metadata.annotation(annotation::VOLUMES).map_or(Ok(Vec::new()), serde_json::from_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_has_a_name_and_a_path_that_leads_nowhere_else() {
        let read = |text: &str| text.parse::<Volume>().ok().map(String::from);
        assert_eq!(read("db:/srv//a/").as_deref(), Some("db:/srv/a"));
        assert_eq!(read("db:./instance/").as_deref(), Some("db:instance"));
        for wrong in
            ["db", "db:", "db:/", "db:.", "db:../a", "./db:/a", "Db:/a", "db:/a:ro", "db:/proc/1"]
        {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
