//! A table that was changed step by step must route as one that was built at once.

use std::collections::BTreeMap;

use fissile_model::{Function, HttpTrigger, Resource};
use fissile_reconcile::Change;
use fissile_store::Record;
use serde_json::{Value, json};

use super::Catalog;
use crate::config::{Config, IngressSettings};
use crate::message::Header;
use crate::table::{Condition, Pattern, Query, Route, Table};

const HOSTS: [&str; 3] = ["", "a.example.com", "*.example.com"];
const PATHS: [&str; 9] =
    ["/", "/a", "/a/b", "/a/{x}", "/{x}/b", "/a/b/c", "/b", "/{x:[ab]}/b", "/{x:[a-c]}/b"];
const FUNCTIONS: [&str; 3] = ["f", "g", "f1"];

fn catalog() -> Catalog {
    let ingress = Some(IngressSettings { classes: vec!["ours".into()], ..Default::default() });
    Catalog::new(
        Default::default(),
        &Config { ingress, guards_namespaces: true, ..Default::default() },
    )
}

/// Those with an odd number in their name are in a second namespace.
fn record(name: &str, step: u64, second: u8, spec: Value) -> Record {
    let namespace = if name.ends_with(['1', '3', '5']) { "other" } else { "default" };
    let metadata = json!({
        "namespace": namespace, "name": name, "generation": step,
        "creationTimestamp": format!("2020-01-01T00:00:0{second}Z"),
        "annotations": { "nginx.ingress.kubernetes.io/canary": name.starts_with("canary").to_string() },
    });
    let json = json!({ "metadata": metadata, "spec": spec }).to_string().into();
    Record { namespace: namespace.into(), name: name.into(), version: step, json }
}

fn any_object(random: &mut fastrand::Rng, step: u64) -> (&'static str, Record) {
    let (is_function, number, second) = (random.u8(..10) == 0, random.u8(..12), random.u8(..10));
    let mut any = |all: &[&'static str]| all[random.usize(..all.len())];
    if is_function {
        return (Function::KIND.plural, record(any(&FUNCTIONS), step, second, json!({})));
    }
    if number < 4 {
        let backend = json!({ "service": { "name": any(&["s", "t"]), "port": { "number": 80 } } });
        let path =
            json!({ "path": any(&["/a", "/a/b"]), "pathType": "Prefix", "backend": backend });
        let rule = json!({ "host": any(&HOSTS), "http": { "paths": [path] } });
        let name = format!("{}{number}", any(&["main", "main", "canary"]));
        let spec = json!({ "ingressClassName": any(&["ours", "ours", "theirs"]), "rules": [rule] });
        return ("ingresses", record(&name, step, second, spec));
    }
    let spec = json!({
        any(&["relativeurl", "prefix"]): any(&PATHS), "host": any(&HOSTS),
        "methods": [any(&["GET", "POST"])],
        "functionref": { "type": "name", "name": any(&FUNCTIONS) },
    });
    (HttpTrigger::KIND.plural, record(&format!("t{number}"), step, second, spec))
}

/// Which trigger gets each of a set of requests, and which functions have an internal route.
fn answers(table: &Table) -> Vec<String> {
    let mut all = Vec::new();
    for host in ["other", "a.example.com", "b.example.com"] {
        for path in ["/", "/a", "/a/", "/a/b", "/a/c", "/a/b/c", "/b", "/b/b", "/c/b", "/d/b"] {
            let found = table.find(Query::get(host, path));
            all.push(format!(
                "{host}{path}: {:?}",
                found.map(|route| (&route.owner, route.backends.len()))
            ));
        }
    }
    for path in ["/fission-function/f", "/fission-function/g", "/fission-function/other/f1"] {
        all.push(format!("{path}: {}", table.find_internal(Query::get("", path)).is_some()));
    }
    all
}

#[test]
fn any_changes_give_the_table_that_a_new_router_would_build_and_leave_the_old_one_alone() {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut objects, mut catalog) = (BTreeMap::new(), self::catalog());
    let (mut table, mut count) = catalog.build().unwrap();
    let mut most = 0;
    for step in 1..1500 {
        let (collection, record) = any_object(&mut random, step);
        let key = (collection, record.name.clone());
        if random.u8(..3) == 0 {
            objects.remove(&key);
            catalog.apply(collection, Change::Delete(record));
        } else {
            objects.insert(key, record.clone());
            catalog.apply(collection, Change::Put(record));
        }
        if random.u8(..3) == 0 {
            continue;
        }
        let (old, before) = (table.clone(), answers(&table));
        (table, count) = catalog.build().unwrap_or((table, count));
        assert_eq!(answers(&old), before, "step {step}");

        let mut anew = self::catalog();
        for ((collection, _), record) in &objects {
            anew.apply(collection, Change::Put(record.clone()));
        }
        let (whole, routes) = anew.build().unwrap();
        assert_eq!((answers(&table), count), (answers(&whole), routes), "step {step}");
        most = most.max(count);
    }
    assert!(most >= 6, "the tables had at most {most} routes");
}

#[test]
fn a_route_with_conditions_takes_only_the_requests_that_meet_them_and_goes_first() {
    let mut catalog = catalog();
    let spec = json!({ "prefix": "/", "methods": ["GET"], "functionref": { "type": "name", "name": "f" } });
    catalog.apply("functions", Change::Put(record("f", 1, 0, json!({}))));
    catalog.apply("httptriggers", Change::Put(record("plain", 2, 0, spec)));
    let mut table = Table::clone(&catalog.build().unwrap().0);
    let mut picky = Route::clone(table.find(Query::get("", "/")).unwrap());
    picky.owner.name = "picky".into();
    picky.matches.seniority = "later".into();
    picky.matches.conditions = Box::new([
        Condition::Header("x-tier".into(), Pattern::Exact("gold".into())),
        Condition::Query(
            "q".into(),
            Pattern::Regex(regex_automata::meta::Regex::new("^a b$").unwrap()),
        ),
    ]);
    table.set(&picky.into(), true);
    for (tier, query, expected) in [
        ("gold", "?r=1&q=a%20b", "picky"),
        ("gold", "?q=a&q=a+b", "plain"),
        ("tin", "?q=a+b", "plain"),
        ("gold", "", "plain"),
    ] {
        let headers = [Header { name: "X-Tier", value: tier.as_bytes() }];
        let found = table.find(Query { headers: &headers, query, ..Query::get("", "/") });
        assert_eq!(found.unwrap().owner.name, expected, "{tier} {query}");
    }
}
