//! Lists the files of each runtime and builder, so that the library can embed them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = |name| env::var_os(name).map(PathBuf::from).ok_or(io::ErrorKind::NotFound);
    for language in ["binary", "dotnet", "go", "nodejs", "php", "python", "rust"] {
        let mut entries = Vec::new();
        for part in ["builder", "runtime"] {
            let root = Path::new(language).join(part);
            if root.exists() {
                println!("cargo::rerun-if-changed={language}/{part}");
                list(&root, &format!("{part}/"), &mut entries)?;
            }
        }
        entries.sort();
        fs::write(
            folder("OUT_DIR")?.join(format!("{language}.rs")),
            format!("&[{}]", entries.concat()),
        )?;
    }
    Ok(())
}

fn list(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if name.starts_with('.') || ["__pycache__", "node_modules", "target"].contains(&&*name) {
            continue;
        }
        let name = format!("{prefix}{name}");
        if path.is_dir() {
            list(&path, &format!("{name}/"), entries)?;
        } else {
            // Relative, because a target folder may outlast the checkout's place.
            let file = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?})");
            entries.push(format!("({name:?}, include_bytes!({file})),"));
        }
    }
    Ok(())
}
