//! Unpacking, the cache, and the calls to a runtime.
#![allow(clippy::unwrap_used)]

mod pod;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;
use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use fissile_fetcher::{Archives, Cache, Chunks, Error, Load, RuntimeClient, unzip};
use fissile_model::{Archive, ObjectMeta, sha256_hex};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use zip::write::SimpleFileOptions;

/// A content that starts with `->` makes a link.
fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Stored)
        .unix_permissions(0o755);
    for (name, content) in entries {
        match content.strip_prefix("->") {
            Some(target) => zip.add_symlink(*name, target, options).unwrap(),
            None => zip
                .start_file(*name, options)
                .map(|()| zip.write_all(content.as_bytes()).unwrap())
                .unwrap(),
        }
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn folders_modes_and_links_inside_the_package_are_kept() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("out");
    let packed = zip(&[("lib\\é.py", "code"), ("bin/run", "->../lib/é.py")]);
    assert_eq!(unzip::unpack(Cursor::new(packed), &root).unwrap(), 4 + "../lib/é.py".len() as u64);
    assert_eq!(fs::read_to_string(root.join("bin/run")).unwrap(), "code");
    assert_eq!(fs::metadata(root.join("lib/é.py")).unwrap().permissions().mode() & 0o700, 0o700);
}

#[test]
fn nothing_reaches_outside_the_folder() {
    let cases: [&[(&str, &str)]; 9] = [
        &[("../evil", "x")],
        &[("a/../../evil", "x")],
        &[("..\\evil", "x")],
        &[("/evil", "x")],
        &[("link", "->..")],
        &[("./link", "->..")],
        &[("link", "->/etc")],
        &[("a/up", "->.."), ("link", "->a/up/..")],
        &[("a/up", "->.."), ("a/up/link", "->../evil")],
    ];
    for entries in cases {
        let scratch = tempfile::tempdir().unwrap();
        assert!(
            unzip::unpack(Cursor::new(zip(entries)), &scratch.path().join("out")).is_err(),
            "{entries:?}"
        );
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1, "{entries:?}");
        assert!(unzip::verify(Cursor::new(zip(entries))).is_err(), "{entries:?}");
    }
}

#[test]
fn a_truncated_or_altered_zip_is_called_corrupt() {
    let whole = zip(&[("main.py", "hello world")]);
    let mut altered = whole.clone();
    altered[whole.windows(5).position(|window| window == b"hello").unwrap()] = b'j';
    let truncated = unzip::verify(Cursor::new(&whole[..whole.len() - 10]));
    assert!(matches!(truncated, Err(unzip::Error::Truncated(_))));
    assert!(matches!(unzip::verify(Cursor::new(altered)), Err(unzip::Error::Corrupt(_))));
}

/// Gives one content for every id, and counts how often.
struct Counting(Bytes, AtomicU32);

#[async_trait]
impl Archives for Counting {
    async fn read(&self, _: &str) -> io::Result<Chunks> {
        self.1.fetch_add(1, Ordering::Relaxed);
        Ok(stream::iter([Ok(self.0.clone())]).boxed())
    }
}

#[tokio::test]
async fn an_archive_is_fetched_once_and_each_instance_gets_its_own_copy() {
    let (scratch, packed) = (tempfile::tempdir().unwrap(), zip(&[("main.py", "code")]));
    let (archive, storage) = (
        Archive::stored(&sha256_hex(&packed)),
        Arc::new(Counting(packed.clone().into(), 0.into())),
    );
    let cache = Cache::new(scratch.path().into(), storage.clone());
    let targets = ["a", "b", "c", "d"].map(|name| scratch.path().join(name));
    assert!(
        join_all(targets[..2].iter().map(|target| cache.place(&archive, false, target)))
            .await
            .iter()
            .all(Result::is_ok)
    );
    fs::write(targets[0].join("main.py"), "changed").unwrap();
    cache.place(&archive, false, &targets[2]).await.unwrap();
    assert_eq!(fs::read_to_string(targets[2].join("main.py")).unwrap(), "code");
    assert_eq!(storage.1.load(Ordering::Relaxed), 1);
    cache.place(&archive, true, &targets[3]).await.unwrap();
    assert_eq!(fs::read(&targets[3]).unwrap(), packed);
}

#[tokio::test]
async fn content_that_does_not_match_its_digest_is_never_placed() {
    let scratch = tempfile::tempdir().unwrap();
    let cache = Cache::new(scratch.path().into(), Arc::new(Counting("altered".into(), 0.into())));
    let outcome = cache
        .place(&Archive::stored(&sha256_hex(b"original")), false, &scratch.path().join("a"))
        .await;
    assert!(
        matches!(outcome, Err(Error::Checksum { found, .. }) if found == sha256_hex(b"altered"))
    );
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

/// Keeps every archive in one file.
struct OnDisk(std::path::PathBuf);

#[async_trait]
impl Archives for OnDisk {
    async fn read(&self, _: &str) -> io::Result<Chunks> {
        tokio::fs::File::open(&self.0).await.map(fissile_fetcher::chunks_of)
    }

    fn file(&self, _: &str) -> Option<std::path::PathBuf> {
        Some(self.0.clone())
    }
}

#[tokio::test]
async fn a_zip_on_this_machine_is_placed_only_if_it_matches_its_digest() {
    let (scratch, packed) = (tempfile::tempdir().unwrap(), zip(&[("main.py", "code")]));
    let [stored, good, bad] = ["stored", "good", "bad"].map(|name| scratch.path().join(name));
    fs::write(&stored, &packed).unwrap();
    let cache = Cache::new(scratch.path().into(), Arc::new(OnDisk(stored)));
    cache.place(&Archive::stored(&sha256_hex(&packed)), false, &good).await.unwrap();
    assert_eq!(fs::read_to_string(good.join("main.py")).unwrap(), "code");
    let outcome = cache.place(&Archive::stored(&sha256_hex(b"another")), false, &bad).await;
    assert!(matches!(outcome, Err(Error::Checksum { .. })) && !bad.exists());
}

#[tokio::test]
async fn each_version_has_its_path_and_a_refusal_keeps_the_runtimes_words() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let echo =
        async |uri: Uri, body: String| (StatusCode::INTERNAL_SERVER_ERROR, format!("{uri} {body}"));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());
    let (metadata, env) =
        (ObjectMeta { name: "hello".into(), ..ObjectMeta::default() }, BTreeMap::new());
    for (env_version, path) in [(1, "/specialize"), (2, "/v2/specialize"), (3, "/v2/specialize")] {
        let load = Load {
            slots_default: false,
            log_marks: false,
            server: None,
            filepath: Path::new("/f"),
            function_name: "",
            function_metadata: &metadata,
            env_version,
            env: &env,
            file_name: "",
            key: "k",
            slots: fissile_model::Slots::Unlimited,
            shared: false,
        };
        let words = RuntimeClient::new()
            .unwrap()
            .specialize(&address.into(), "key", &load)
            .await
            .unwrap_err()
            .to_string();
        let body = format!(
            r#"{{"filepath":"/f","functionName":"","FunctionMetadata":{{"name":"hello"}},"envVersion":{env_version},"env":{{}},"key":"k","slots":0,"logMarks":false}}"#
        );
        assert_eq!(words, format!("{path} {body}"));
    }
}
