//! The steps of a warm request, each on its own: matching, admission and head rewriting.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use fissile_link::{Assignment, Grant, ToRouter};
use fissile_model::{Function, HttpTrigger, Method, ObjectName, Resource};
use fissile_reconcile::Change;
use fissile_router::Config;
use fissile_router::admission::{Ahead, Broker, Target, Targets};
use fissile_router::catalog::Catalog;
use fissile_router::decision::{Core, Decision, Question};
use fissile_router::http1::encode;
use fissile_router::http1::head::{self, Head, HeaderSpace};
use fissile_router::message::{Peer, Port};
use fissile_router::table::{Query, Table};
use fissile_store::Record;
use serde_json::{Value, json};

const REQUEST: &[u8] =
    b"GET /api/r0/42?page=2 HTTP/1.1\r\nHost: example.com\r\nUser-Agent: curl/8.5.0\r\n\
    Accept: */*\r\nAccept-Encoding: gzip, br\r\nCookie: session=0123456789abcdef\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nDate: Fri, 25 Dec 2026 00:00:00 GMT\r\n\
    Content-Type: application/json\r\nContent-Length: 14\r\nConnection: keep-alive\r\n\r\n";

fn put(name: String, spec: Value) -> Change {
    let json = json!({ "metadata": { "namespace": "default", "name": name }, "spec": spec });
    Change::Put(Record {
        namespace: "default".into(),
        name,
        version: 1,
        json: json.to_string().into(),
    })
}

/// `count` routes, each `/api/rN` and then `ending`.
fn table(count: usize, kind: &str, ending: &str) -> Arc<Table> {
    let mut catalog = Catalog::new(Arc::default(), &Config::default());
    catalog.apply(Function::KIND.plural, put("f".into(), json!({})));
    for index in 0..count {
        let spec = json!({ kind: format!("/api/r{index}{ending}"), "method": "GET", "functionref": { "type": "name", "name": "f" } });
        catalog.apply(HttpTrigger::KIND.plural, put(format!("t{index}"), spec));
    }
    catalog.build().expect("it has changed").0
}

fn matching(criterion: &mut Criterion) {
    let kinds = [
        ("exact", "relativeurl", "/42"),
        ("template", "relativeurl", "/{id}"),
        ("regex", "relativeurl", "/{id:[0-9]+}"),
        ("prefix", "prefix", ""),
    ];
    for (label, kind, ending) in kinds {
        for count in [1, 10_000] {
            let table = table(count, kind, ending);
            let query = Query::get("example.com", "/api/r0/42");
            assert!(table.find(query).is_ok());
            criterion.bench_function(&format!("match/{label}/{count}"), |bencher| {
                bencher.iter(|| table.find(black_box(query)).is_ok())
            });
        }
    }
}

fn admission(criterion: &mut Criterion) {
    let (targets, function) = (Arc::<Targets>::default(), ObjectName::new("default", "f"));
    let (target, mut broker) =
        (targets.get(&function), Broker::new("r".into(), targets.clone(), Instant::now()));
    let grants = vec![Grant {
        adopted: false,
        instance: "i".into(),
        endpoint: SocketAddr::from((Ipv4Addr::LOCALHOST, 1)).into(),
        slots: 8,
        once: false,
    }];
    broker.receive(
        ToRouter::Assign(Assignment { function, sequence: 1, grants, backlog_limit: None }),
        Instant::now(),
    );
    let call = |target: &Target| {
        target
            .try_acquire(Ahead::Never)
            .expect("a slot is free")
            .finish(Duration::from_micros(100), false)
    };
    criterion.bench_function("admit/alone", |bencher| bencher.iter(|| call(&target)));
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                call(&target);
            }
        });
        criterion.bench_function("admit/contended", |bencher| bencher.iter(|| call(&target)));
        done.store(true, Relaxed);
    });
}

fn rewriting(criterion: &mut Criterion) {
    let (config, now, mut out) = (Config::default(), Instant::now(), Vec::with_capacity(4096));
    let (peer, limits) =
        (Peer::new(Ipv4Addr::LOCALHOST.into(), Port::Plain, &config), config.limits);
    let core = Core::new(config, &Default::default()).expect("the defaults are valid");
    let table = &*table(1, "relativeurl", "/{id}");
    let rewrite_request = |out: &mut Vec<u8>| {
        let mut space = HeaderSpace::take();
        let Ok(Head::Whole(request, _)) =
            head::read(black_box(REQUEST), &mut space, &peer, &limits)
        else {
            panic!("it is a request")
        };
        out.clear();
        let question = Question { table, request: &request, body: None, now };
        let Decision::Forward(call, forward) = core.decide(question, &mut Default::default())
        else {
            panic!("it has a route")
        };
        encode::request(&forward.head(&request), out);
        space.release();
        call
    };
    criterion.bench_function("head/request", |bencher| bencher.iter(|| rewrite_request(&mut out)));
    let call = rewrite_request(&mut out);
    criterion.bench_function("head/response", |bencher| {
        bencher.iter(|| {
            let mut space = [const { MaybeUninit::uninit() }; _];
            let head = head::read_response(black_box(RESPONSE), &mut space, Method::Get);
            let response = head.ok().flatten().expect("it is a response").response;
            out.clear();
            encode::response(&response, &call.edit_response(&response), ["", ""], &mut out);
        });
    });
}

criterion_group!(benches, matching, admission, rewriting);
criterion_main!(benches);
