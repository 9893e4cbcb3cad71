//! The router's modules form layers, in the order in which `lib.rs` declares them.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

fn text_of(module: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    sources(&path).iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn no_module_uses_one_that_is_declared_after_it() {
    let root = text_of("lib");
    let declared = |line: &'_ str| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_owned());
    let modules: Vec<_> = root.lines().filter_map(declared).collect();
    assert!(modules.len() > 10, "{modules:?}");
    for (at, module) in modules.iter().enumerate() {
        let text = text_of(module);
        for later in &modules[at + 1..] {
            assert!(!text.contains(&format!("crate::{later}::")), "{module} uses {later}");
        }
    }
}

#[test]
fn decisions_know_no_transport() {
    let text = text_of("decision");
    for transport in
        ["tokio::net", "tokio::io", "std::net::Tcp", "std::fs", "h2::", "httparse", "pingora"]
    {
        assert!(!text.contains(transport), "a decision uses {transport}");
    }
}
