use serde_json::json;

use super::*;
use crate::annotation::SHARE_WITH;
use crate::ingress::{Conflicts, Ingress, Plan};
use crate::{HttpTrigger, Resource};

/// `NAMESPACE KIND HOST/PATH`, and maybe whom it shares with.
fn claims(age: usize, text: &str) -> Vec<Claim> {
    let words: Vec<_> = text.split(' ').collect();
    let (host, path) = words[2].split_at(words[2].find('/').unwrap());
    let annotations = json!({
        SHARE_WITH: words.get(3).unwrap_or(&""),
        "nginx.ingress.kubernetes.io/use-regex": (words[1] == "Regex").to_string(),
    });
    let created = format!("{}-01-01T00:00:00Z", 2000 + age);
    let metadata = json!({ "namespace": words[0], "name": format!("n{age}"), "creationTimestamp": created, "annotations": annotations });
    let backend = json!({ "service": { "name": "web", "port": { "number": 80 } } });
    let spec = match words[1] {
        field @ ("relativeurl" | "prefix") => {
            let spec = json!({ field: path, "host": host, "methods": ["GET"] });
            let trigger =
                HttpTrigger::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
            return vec![Claim::of_trigger("trigger", &trigger).unwrap()];
        }
        "Default" => json!({ "defaultBackend": backend, "rules": [{ "host": host }] }),
        kind => {
            let paths = json!([{ "path": path, "pathType": kind, "backend": backend }]);
            json!({ "rules": [{ "host": host, "http": { "paths": paths } }] })
        }
    };
    let ingress = Ingress::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
    Claim::of_ingress(&ingress, &Plan::of(&ingress), None)
}

fn last_trespasses(routes: &str) -> bool {
    let all: Vec<_> =
        routes.split(", ").enumerate().flat_map(|(age, it)| claims(age, it)).collect();
    matches!(
        Conflicts::of(all.iter(), true, &Default::default()).get(all.last().unwrap()),
        Some(Conflict::Trespass(_))
    )
}

#[test]
fn a_newer_route_that_would_win_another_namespaces_request_trespasses() {
    for routes in [
        "a Prefix x.io/, b Prefix x.io/api",
        "a Prefix x.io/api, b Exact x.io/api",
        "a Prefix x.io/api, b relativeurl x.io/{any}/pay",
        "a Prefix x.io/api, b Regex x.io/AP[a-z]+/pay",
        "a Prefix x.io/api, b Regex x.io/own|/api/pay",
        "a Regex x.io/v[12], b Exact x.io/v1/pay",
        "a relativeurl /users/{id}, b relativeurl /users/me",
        "a relativeurl /users/{id}, b relativeurl /users/{id:[0-9]+}",
        "a relativeurl /pay, b prefix x.io/",
        "a Default x.io/, b Prefix x.io/",
        "a Prefix *.x.io/api, b Prefix shop.x.io/other",
        "a Prefix x.io/ c, b Prefix x.io/api",
        "a Prefix x.io/ b, b Prefix x.io/api, a Prefix x.io/api/pay",
    ] {
        assert!(last_trespasses(routes), "{routes}");
    }
}

#[test]
fn one_that_takes_nothing_or_is_allowed_to_does_not() {
    for routes in [
        "a Prefix x.io/, a Prefix x.io/api",
        "a Prefix x.io/api, b Prefix x.io/apis",
        "a Prefix x.io/api, b Prefix x.io/",
        "a Exact x.io/api, b Prefix x.io/api/pay",
        "a Prefix x.io/api, b Regex x.io/shop(/|$)(.*)",
        "a Prefix x.io/, b Prefix y.io/api",
        "a Prefix shop.x.io/, b Prefix *.x.io/api",
        "a Prefix /, b Prefix x.io/api",
        "a relativeurl /users/me, b relativeurl /users/{id}",
        "a relativeurl /pay, b Prefix x.io/own, b relativeurl x.io/pay",
        "a Prefix x.io/api, b Default x.io/",
        "a Prefix x.io/ c,b, b Prefix x.io/api",
        "a Prefix *.x.io/ *, b Prefix shop.x.io/",
        "a Prefix x.io/api, b Prefix x.io/, a Prefix x.io/api/v2",
    ] {
        assert!(!last_trespasses(routes), "{routes}");
    }
}

/// Records what stands, as the control service does.
fn record(arbiter: &mut Arbiter<usize>, next: &mut u64) {
    arbiter.settle();
    for key in arbiter.unrecorded(usize::MAX) {
        *next += 1;
        arbiter.set_tenure(key, Some(*next));
    }
    arbiter.settle();
}

#[test]
fn an_old_object_that_is_edited_takes_nothing() {
    for (served, edited) in [
        ("a Prefix x.io/", "b Prefix x.io/pay"),
        ("a Prefix x.io/pay", "b Prefix x.io/pay"),
        ("a relativeurl /{id:[a-z]+}", "b relativeurl /{id:[a-y]+}"),
        ("a Default x.io/", "b Default x.io/"),
    ] {
        let (mut arbiter, mut next) = (Arbiter::new(true), 0);
        arbiter.set(0, claims(0, "b Prefix own.io/"));
        arbiter.set(1, claims(1, served));
        record(&mut arbiter, &mut next);
        arbiter.set(0, claims(0, edited));
        record(&mut arbiter, &mut next);
        assert!(matches!(arbiter.conflict(&0, 0), Some(Conflict::Trespass(_))), "{edited}");
        assert!(arbiter.conflict(&1, 0).is_none(), "{served}");
    }
}

fn verdicts(arbiter: &Arbiter<usize>) -> Vec<Option<String>> {
    (0..12).map(|owner| arbiter.conflict(&owner, 0).map(|why| why.to_string())).collect()
}

#[test]
fn changes_one_by_one_give_the_verdicts_of_a_fresh_start_and_name_each_that_moved() {
    let mut random = fastrand::Rng::with_seed(17);
    let (mut arbiter, mut objects, mut tenures) =
        (Arbiter::new(true), HashMap::new(), HashMap::new());
    let mut refused = 0;
    for step in 0..1500 {
        let (before, owner) = (verdicts(&arbiter), random.usize(..12));
        let mut any = |all: &[&'static str]| all[random.usize(..all.len())];
        let text = format!(
            "{} {} {}{} {}",
            any(&["a", "b", "c"]),
            any(&["Prefix", "Exact", "prefix", "relativeurl", "Default"]),
            any(&["", "x.io", "*.x.io", "s.x.io"]),
            any(&["/", "/p", "/p/q", "/r"]),
            any(&["", "", "", "b"]),
        );
        let own = if random.u8(..4) == 0 { Vec::new() } else { claims(owner, &text) };
        arbiter.set(owner, own.clone());
        objects.insert(owner, own);
        for key in arbiter.unrecorded(random.usize(..2)) {
            arbiter.set_tenure(key, Some(step));
            tenures.insert(key, step);
        }
        let (moved, after) = (arbiter.settle().owners, verdicts(&arbiter));
        let mut fresh = Arbiter::new(true);
        tenures.iter().for_each(|(key, at)| fresh.set_tenure(*key, Some(*at)));
        objects.iter().for_each(|(owner, own)| fresh.set(*owner, own.clone()));
        fresh.settle();
        assert_eq!(after, verdicts(&fresh), "step {step}");
        for other in (0..12).filter(|other| before[*other] != after[*other]) {
            assert!(other == owner || moved.contains(&other), "step {step}");
        }
        refused += after.iter().flatten().count();
    }
    assert!(refused > 1000, "only {refused} were refused");
}
