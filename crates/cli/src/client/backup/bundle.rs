//! The file of an export: a tar of `manifest.json`, `archives/<SHA-256>` for each archive,
//! `volumes/<SHA-256>`, itself a tar, for each volume, and `queue/<SHA-256>`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fissile_client::Client;
use fissile_fetcher::digest_of_file;
use fissile_model::{Archive, Blueprint, ObjectName, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::history::History;
use crate::client::manifest::{Class, Object};
use crate::client::reconcile::StagedArchives;
use crate::client::version::VERSION;

/// Every later release reads this one.
const FORMAT: u64 = 5;
const MANIFEST: &str = "manifest.json";
const ARCHIVES: &str = "archives/";
const VOLUMES: &str = "volumes/";
const QUEUE: &str = "queue/";
/// The manifest's SHA-256. It comes last, so it also shows that the file is whole.
const CHECKSUM: &str = "manifest.sha256";
const MOST_MANIFEST: u64 = 2 << 30;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    format: u64,
    /// The release that wrote it.
    version: String,
    objects: Vec<Value>,
    /// From format 2 on.
    last_good: Vec<LastGood>,
    /// From format 3 on.
    volumes: Vec<SavedVolume>,
    /// From format 4 on.
    queue: Option<SavedQueue>,
    /// From format 5 on.
    histories: Vec<History>,
}

#[derive(Serialize, Deserialize)]
struct SavedQueue {
    sha256: String,
    functions: Vec<String>,
}

/// Queued calls and dead letters.
pub struct Queue {
    pub file: File,
    /// The uids of the exported functions, by which an import knows the install that they came from.
    pub functions: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SavedVolume {
    #[serde(flatten)]
    name: ObjectName,
    sha256: String,
}

pub struct Contents {
    pub objects: Vec<Object>,
    pub last_good: Vec<LastGood>,
    pub histories: Vec<History>,
    /// Each with its tar.
    pub volumes: Vec<(ObjectName, File)>,
    pub queue: Option<Queue>,
}

/// The revision that a function serves, or would fall back to, in place of its spec.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastGood {
    #[serde(flatten)]
    pub function: ObjectName,
    /// It is made for pods.
    pub kubernetes: bool,
    pub revision: Blueprint,
}

/// The file appears whole or not at all.
pub async fn write(
    path: &Path,
    objects: &[Object],
    (last_good, histories): (Vec<LastGood>, Vec<History>),
    (ids, volumes): (&BTreeSet<String>, &[ObjectName]),
    queue: Option<Queue>,
    client: &Client,
) -> Result<()> {
    let unwritable = || format!("cannot write {}", path.display());
    ensure!(path != "-", "--output must be a file, and cannot be standard output");
    // A rename would put a file in the place of a device.
    ensure!(path.is_file() || !path.exists(), "{}: it is not a file", unwritable());
    let folder =
        std::path::absolute(path)?.parent().map(Path::to_path_buf).with_context(unwritable)?;
    let file = NamedTempFile::new_in(&folder).with_context(unwritable)?;
    let mut tar = tar::Builder::new(file.as_file());
    let mut add = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        tar.append_data(&mut header, name, content).with_context(unwritable)
    };
    let typed = |object: &Object| {
        let mut json = object.json.clone();
        json["apiVersion"] = object.class.kind.api_version.into();
        json["kind"] = object.class.kind.name.into();
        json
    };
    let (mut saved, mut tars) = (Vec::new(), BTreeMap::new());
    for name in volumes {
        let mut tar = tempfile::tempfile_in(&folder).with_context(unwritable)?;
        client.download_volume(name, &mut tar).await?;
        tar.rewind()?;
        let sha256 = digest_of_file(&mut tar)?;
        tars.insert(format!("{VOLUMES}{sha256}"), tar);
        saved.push(SavedVolume { name: name.clone(), sha256 });
    }
    let mut save = |Queue { mut file, functions }| {
        file.rewind()?;
        let sha256 = digest_of_file(&mut file)?;
        tars.insert(format!("{QUEUE}{sha256}"), file);
        anyhow::Ok(SavedQueue { sha256, functions })
    };
    let manifest = Manifest {
        queue: queue.map(&mut save).transpose()?,
        volumes: saved,
        format: FORMAT,
        version: VERSION.into(),
        objects: objects.iter().map(typed).collect(),
        last_good,
        histories,
    };
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    add(MANIFEST, manifest.len() as u64, &mut &manifest[..])?;
    let scratch = NamedTempFile::new()?;
    for id in ids {
        fissile_fetcher::save(&Archive::stored(id), client, scratch.path()).await?;
        let mut content = File::open(&scratch)?;
        add(&format!("{ARCHIVES}{id}"), content.metadata()?.len(), &mut content)?;
    }
    for (name, mut tar) in tars {
        tar.rewind()?;
        add(&name, tar.metadata()?.len(), &mut tar)?;
    }
    add(CHECKSUM, 64, &mut sha256_hex(&manifest).as_bytes())?;
    tar.into_inner().and_then(File::sync_all).with_context(unwritable)?;
    file.persist(path).with_context(unwritable)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
    Ok(())
}

/// The archives go to `parcels`. No name in the file is used as a path.
pub fn read(path: &Path, parcels: &StagedArchives) -> Result<Contents> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    unpack(BufReader::new(file), parcels)
        .with_context(|| format!("cannot import {}", path.display()))
}

fn unpack(mut file: impl BufRead, parcels: &StagedArchives) -> Result<Contents> {
    const DAMAGED: &str = "it is damaged, or `fissile export` did not write it";
    ensure!(!file.fill_buf()?.starts_with(&[0x1f, 0x8b]), "it is compressed: gunzip it first");
    let (mut tar, mut saved, mut checksum) = (tar::Archive::new(file), Vec::new(), String::new());
    let (mut manifest, tars) = (None, StagedArchives::new()?);
    for entry in tar.entries().context(DAMAGED)? {
        // The cause would quote the file's bytes.
        let entry = entry.ok().context(DAMAGED)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        if name == MANIFEST {
            entry.take(MOST_MANIFEST).read_to_end(&mut saved).context(DAMAGED)?;
            let Manifest { format, version, objects, last_good, volumes, queue, histories } =
                serde_json::from_slice(&saved).context(DAMAGED)?;
            ensure!(
                format <= FORMAT,
                "it has the newer format {format}: import it with Fissile {version} or later"
            );
            manifest = Some((objects, last_good, volumes, queue, histories)).filter(|_| format > 0);
        } else if name == CHECKSUM {
            entry.take(64).read_to_string(&mut checksum).context(DAMAGED)?;
        } else if name
            .strip_prefix(VOLUMES)
            .or(name.strip_prefix(QUEUE))
            .is_some_and(|id| !id.is_empty())
        {
            tars.add(entry)?;
        } else if let Some(id) = name.strip_prefix(ARCHIVES).filter(|id| !id.is_empty()) {
            let found = parcels.add(entry.take(fissile_fetcher::MAX_SIZE))?;
            ensure!(
                found == id,
                "it is damaged: archive {} has the SHA-256 {found}",
                id.escape_debug()
            );
        }
    }
    let (objects, last_good, volumes, queue, histories) = manifest.context(DAMAGED)?;
    ensure!(
        checksum == sha256_hex(&saved),
        "it is damaged or cut short: {CHECKSUM} is missing, or is not that of {MANIFEST}"
    );
    let object = |json: Value| match json["kind"].as_str().and_then(Class::named) {
        Some(class) if json["metadata"].is_object() => Ok(Object::new(class, json)),
        _ => bail!("it has an object of the unknown kind {}, or without metadata", json["kind"]),
    };
    let volume = |SavedVolume { name, sha256 }| {
        let tar = tars
            .open(&sha256)
            .with_context(|| format!("it is damaged: it lacks the content of volume {name}"))?;
        Ok((name, tar))
    };
    let opened = |SavedQueue { sha256, functions }| {
        tars.open(&sha256)
            .map(|file| Queue { file, functions })
            .context("it is damaged: it lacks its queue")
    };
    Ok(Contents {
        queue: queue.map(opened).transpose()?,
        objects: objects.into_iter().map(object).collect::<Result<_>>()?,
        volumes: volumes.into_iter().map(volume).collect::<Result<_>>()?,
        last_good,
        histories,
    })
}
