//! Pins the API's description. After a deliberate change: `UPDATE_GOLDEN=1 cargo test -p fissile-control`.

use serde_json::Value;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json");

#[test]
fn the_document_is_the_golden_one() {
    let generated = serde_json::to_string_pretty(&fissile_control::api::openapi()).unwrap() + "\n";
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(GOLDEN, &generated).unwrap();
    }
    assert!(
        generated == std::fs::read_to_string(GOLDEN).unwrap(),
        "the API differs from docs/openapi.json"
    );
}

#[test]
fn every_reference_has_its_schema() {
    fn check(value: &Value, document: &Value) {
        if let Some(reference) = value["$ref"].as_str() {
            assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
        }
        let members = value.as_object().into_iter().flat_map(|members| members.values());
        members
            .chain(value.as_array().into_iter().flatten())
            .for_each(|member| check(member, document));
    }
    let document = fissile_control::api::openapi();
    check(&document, &document);
}
