//! Makes a file or folder of an instance's package a link into a volume.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use fissile_model::Volume;

use crate::{Error, LinkedFile, cache};

const CODE: [&str; 6] = ["cjs", "js", "mjs", "php", "py", "ts"];

/// The volume is at `stored`, and the instance sees it at `seen`. What the package has at the path
/// is the volume's first content. Where it has nothing, a name with an extension is taken for a file.
/// A file is returned, because its link has to be kept.
pub fn link_volume(
    code: &Path,
    volume: &Volume,
    stored: &Path,
    seen: &Path,
) -> Result<Option<LinkedFile>, Error> {
    let refusal = |why: &str| {
        Error::Refused(format!(
            "Cannot keep {} in volume '{}': {why}",
            volume.path.display(),
            volume.name
        ))
    };
    if !code.is_dir() {
        return Err(refusal("the package is a single file. Give an absolute path, such as /data."));
    }
    // The function has had both folders, or their content, and this process sees more than it does.
    let has_link = |root: &Path| {
        volume.path.ancestors().any(|part| part != "" && root.join(part).is_symlink())
    };
    if has_link(code) || has_link(stored) {
        return Err(refusal("its path goes through a symbolic link."));
    }
    let (own, kept) = (code.join(&volume.path), stored.join(&volume.path));
    let is_code = |entry: &walkdir::DirEntry| {
        entry.path().extension().is_some_and(|end| CODE.iter().any(|it| end == *it))
    };
    if let Some(source) = walkdir::WalkDir::new(&own).into_iter().flatten().find(is_code) {
        let source = source.path().strip_prefix(code).unwrap_or(source.path()).display();
        return Err(refusal(&format!(
            "later deploys would not update the code there, such as {source}. Name the file or folder that has only data."
        )));
    }
    let link = || {
        [&own, &kept]
            .into_iter()
            .filter_map(|path| path.parent())
            .try_for_each(fs::create_dir_all)?;
        if own.exists() {
            if !kept.exists() {
                seed(&own, stored, &kept)?;
            }
            if own.is_dir() { fs::remove_dir_all(&own) } else { fs::remove_file(&own) }?;
        } else if volume.path.extension().is_none() && !kept.exists() {
            fs::create_dir_all(&kept)?;
        }
        symlink(seen.join(&volume.path), &own)?;
        let (code, stored, seen) = (code.canonicalize()?, stored.canonicalize()?, seen.into());
        io::Result::Ok((!kept.is_dir()).then(|| LinkedFile {
            code,
            stored,
            seen,
            path: volume.path.clone(),
        }))
    };
    link().map_err(|error| refusal(&error.to_string()))
}

/// Whole or not at all, and never over what another instance has put there meanwhile.
fn seed(from: &Path, volume: &Path, to: &Path) -> io::Result<()> {
    let draft = tempfile::tempdir_in(volume)?;
    let copy = draft.path().join("copy");
    cache::copy(from, &copy)?;
    let placed = if copy.is_dir() { fs::rename(&copy, to) } else { fs::hard_link(&copy, to) };
    placed.or_else(|error| if to.exists() { Ok(()) } else { Err(error) })
}
