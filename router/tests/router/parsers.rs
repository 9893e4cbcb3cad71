//! Seeded property tests that hold the router's parsers to Pingora's parser.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[path = "../../../tests/fuzz/src/properties.rs"]
mod properties;

/// `checked` says whether the input got far enough to be compared.
fn run(inputs: impl Strategy<Value = Vec<u8>>, checked: impl Fn(&[u8]) -> bool) {
    const CASES: u32 = 4000;
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(9112),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let compared = std::cell::Cell::new(0);
    let property = |input: Vec<u8>| {
        compared.set(compared.get() + u32::from(checked(&input)));
        Ok(())
    };
    TestRunner::new(config).run(&inputs, property).unwrap();
    assert!(
        (CASES / 10..CASES).contains(&compared.get()),
        "{} of {CASES} inputs were accepted",
        compared.get()
    );
}

/// The pieces in a row, now and then with a byte changed, added or dropped.
fn damaged(pieces: impl Strategy<Value = Vec<&'static str>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![select(b"\r\n \t:;,0\0%#\"\x7f\x80".to_vec()), any::<u8>()];
    (pieces, proptest::collection::vec((any::<prop::sample::Index>(), byte, 0..4_u8), 0..3))
        .prop_map(|(pieces, edits)| {
            let mut bytes = pieces.concat().into_bytes();
            for (place, byte, how) in edits {
                let at = place.index(bytes.len().max(1)).min(bytes.len());
                match how {
                    0 => bytes.insert(at, byte),
                    1 if at < bytes.len() => bytes[at] = byte,
                    2 if at < bytes.len() => drop(bytes.remove(at)),
                    _ => {}
                }
            }
            bytes
        })
}

fn some_of(
    choices: &'static [&'static str],
    most: usize,
) -> impl Strategy<Value = Vec<&'static str>> {
    proptest::collection::vec(select(choices), 0..=most)
}

const BODIES: &[&str] = &[
    "",
    "hello",
    "5\r\nhello\r\n0\r\n\r\n",
    "2;a=b\r\nhi\r\n0A\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n",
];
const FRAMINGS: &[&str] = &[
    "",
    "",
    "Content-Length: 5\r\n",
    "content-length:\t005 \r\n",
    "Transfer-Encoding: chunked\r\n",
    "TRANSFER-ENCODING: Chunked\r\n",
];
const HEADERS: &[&str] = &[
    "Accept: */*\r\n",
    "Empty:\r\n",
    "Cookie: a=é\r\n",
    "Connection: close\r\n",
    "Connection: keep-alive, Accept, Content-Length\r\n",
    "Expect: 100-continue\r\n",
    "X-Fission-Params-Id: forged\r\n",
    "Content-Length: 5\r\n",
    "Content-Length: +5\r\n",
    "Transfer-Encoding: gzip, chunked\r\n",
    "Transfer-Encoding : chunked\r\n",
    " folded\r\n",
];

#[test]
fn whatever_request_the_router_accepts_pingora_reads_the_same_way() {
    let starts = select(&["GET ", "POST ", "\r\nPUT ", "PURGE "][..]);
    let targets =
        select(&["/", "/a/7?x=1", "/a/b%2Fc/d", "/a/%0d%0aX:%20y", "//é/{}?q=|", "/b/..;/x"][..]);
    let parts = (starts, targets, some_of(HEADERS, 3), select(FRAMINGS), select(BODIES));
    let request = parts.prop_map(|(start, target, headers, framing, body)| {
        [
            &[start, target, " HTTP/1.1\r\nHost: example.com:80\r\n"],
            &headers[..],
            &[framing, "\r\n", body, "GET /"],
        ]
        .concat()
    });
    run(damaged(request), properties::request);
}

#[test]
fn whatever_response_is_passed_on_is_delimited_in_one_way() {
    let starts = select(
        &["HTTP/1.1 200 OK\r\n", "HTTP/1.0 404\r\n", "HTTP/1.1 204 \r\n", "HTTP/1.1 304 é\r\n"][..],
    );
    let response = (starts, some_of(HEADERS, 3), select(FRAMINGS));
    run(
        damaged(response.prop_map(|(start, headers, framing)| {
            [&[start], &headers[..], &[framing, "\r\n"]].concat()
        })),
        properties::response,
    );
}

#[test]
fn chunks_decode_alike_however_they_arrive_and_survive_encoding() {
    run(damaged(select(&BODIES[2..]).prop_map(|body| vec![body])), properties::chunks);
}

#[test]
fn a_path_that_a_server_would_normalize_to_a_control_path_is_caught() {
    let noise = || some_of(&["/", "/.", "/x/..", "/%2e", "/y/%2E%2E"], 3);
    let names = select(
        &[
            "/specialize",
            "/SPECIALIZE",
            "/%73pecialize",
            "/v2/specialize",
            "/v2%2Fspecialize",
            "/v3/specialize",
        ][..],
    );
    run(
        damaged(
            (noise(), names, noise())
                .prop_map(|(before, name, after)| [before, vec![name], after].concat()),
        ),
        properties::path,
    );
}

#[test]
fn a_template_is_refused_or_matches_without_a_panic() {
    let parts = some_of(&["/a", "/{x}", "/{y:[0-9]{1,2}}", "-{z:.*}", "/{w:(a)|\\p{L}+}", "/"], 4);
    run(
        damaged(parts.prop_map(|parts| [parts, vec!["\n/a/12/é-b/c"]].concat())),
        properties::template,
    );
}

#[test]
fn a_links_frames_are_read_alike_however_they_are_cut() {
    use fissile_router::mux::frame::{ANSWER, BEGIN, DATA, Frame, RESET, RETURN, TRAILERS};
    const HEADS: &[&str] =
        &["\r\n", "OK\r\n", "a: b\r\n", "c:\r\n", "d: e\nf: g\r\n", "\r", "h: \0\r\n"];
    let kinds =
        select(vec![ANSWER, ANSWER, ANSWER, ANSWER, DATA, TRAILERS, RESET, RETURN, BEGIN, 0]);
    let statuses = select(vec![200, 200, 200, 103, 101]);
    let one = (kinds, 0..4_u32, 0..2_u8, statuses, damaged(some_of(HEADS, 3)), 0..3_usize);
    let one = one.prop_map(|(kind, call, flags, status, head, body)| {
        let payload = match kind {
            RESET | RETURN | BEGIN => Vec::new(),
            _ => [&head[..], &b"xx"[..body]].concat(),
        };
        let (length, count) = (payload.len() as u32, head.len() as u32);
        [&Frame { length, call, count, kind, flags, status }.to_bytes()[..], &payload].concat()
    });
    run(proptest::collection::vec(one, 1..5).prop_map(|all| all.concat()), properties::frames);
}
