//! Where Fissile keeps things unless it is told otherwise.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// In the data folder: the API's token, and where the running server listens.
pub const TOKEN_FILE: &str = "token";
pub const ADDRESSES_FILE: &str = "addresses.json";

pub fn data() -> Result<PathBuf> {
    folder("FISSILE_DATA_DIR", "XDG_DATA_HOME", ".local/share")
}

/// For what can be made again: the installed runtimes.
pub fn cache() -> Result<PathBuf> {
    folder("FISSILE_CACHE_DIR", "XDG_CACHE_HOME", ".cache")
}

fn folder(own: &str, standard: &str, in_home: &str) -> Result<PathBuf> {
    let base =
        || variable(standard).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)));
    let folder = variable(own).map(PathBuf::from).or_else(|| Some(base()?.join("fissile")));
    Ok(std::path::absolute(folder.with_context(|| format!("there is no home folder: set {own}"))?)?)
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
