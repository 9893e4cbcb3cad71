//! What must hold of the router's parsers for any input. The fuzz targets and the seeded property
//! tests both call these. Each says whether the input was accepted, and panics if a rule is broken.

use std::io::Cursor;
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::time::Instant;

use fissile_model::{Function, HttpTrigger, Method, Resource};
use fissile_reconcile::Change;
use fissile_router::Config;
use fissile_router::catalog::Catalog;
use fissile_router::decision::{Call, Core, Decision, Question};
use fissile_router::http1::chunked::{self, Decoder, Piece};
use fissile_router::http1::encode;
use fissile_router::http1::head::{self, Head, HeaderSpace};
use fissile_router::message::path::{decode, is_control_path};
use fissile_router::message::{Body, Fields, Peer, Port, Request, Version};
use fissile_router::mux::frame::{self, Frame};
use fissile_router::mux::inbox::{Ending, Inbox};
use fissile_store::Record;
use httparse::Header;
use pingora_core::protocols::http::v1::server::HttpSession;
use serde_json::{Value, json};

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);
static PEER: LazyLock<Peer> =
    LazyLock::new(|| Peer::new(Ipv4Addr::LOCALHOST.into(), Port::Plain, &CONFIG));
static CORE: LazyLock<Core> =
    LazyLock::new(|| core_with(&["/", "/a/{id}", "/b"]).expect("the routes are valid"));

fn put(name: String, spec: Value) -> Change {
    let json = json!({ "metadata": { "namespace": "default", "name": name }, "spec": spec });
    Change::Put(Record {
        namespace: "default".into(),
        name,
        version: 1,
        json: json.to_string().into(),
    })
}

/// A router with these prefixes, or `None` if one is invalid.
fn core_with(prefixes: &[&str]) -> Option<Core> {
    let mut catalog = Catalog::new(Default::default(), &CONFIG);
    catalog.apply(Function::KIND.plural, put("f".into(), json!({})));
    for (index, prefix) in prefixes.iter().enumerate() {
        let spec = json!({ "prefix": prefix, "methods": ["GET", "POST", "PUT"], "functionref": { "type": "name", "name": "f" } });
        catalog.apply(HttpTrigger::KIND.plural, put(format!("t{index}"), spec));
    }
    let ((table, count), core) =
        (catalog.build()?, Core::new(CONFIG.clone(), &Default::default()).ok()?);
    core.table.store(table);
    (count == prefixes.len()).then_some(core)
}

/// A request as some parser read it. Headers are sorted, in lower case.
#[derive(Debug, PartialEq)]
struct Reading {
    method: String,
    target: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

/// The call, and the head that a back end gets over HTTP/1.1, if the request is forwarded.
fn forward(core: &Core, request: &Request<'_>) -> Option<(Call, Vec<u8>)> {
    let question = Question { table: &core.table.load(), request, body: None, now: Instant::now() };
    let Decision::Forward(call, forward) = core.decide(question, &mut Default::default()) else {
        return None;
    };
    let mut head = Vec::new();
    encode::request(&forward.head(request), &mut head);
    Some((call, head))
}

fn get(path: &str) -> Request<'_> {
    Request::new(Version::Http11, "GET", path, &[Header { name: "host", value: b"a" }], &PEER)
}

fn write_chunks(data: &[u8], size: usize, trailers: &Fields, out: &mut Vec<u8>) {
    for chunk in data.chunks(size) {
        chunked::write_size(chunk.len(), out);
        out.extend([chunk, b"\r\n"].concat());
    }
    chunked::write_end(trailers, out);
}

/// The router's reading of a whole request for a path; its length; and the head that it forwards.
fn ours(input: &[u8]) -> Option<(Reading, usize, Option<Vec<u8>>)> {
    let mut space = HeaderSpace::take();
    let Ok(Head::Whole(request, size)) = head::read(input, &mut space, &PEER, &CONFIG.limits)
    else {
        return None;
    };
    let target = [request.path, request.query].concat();
    let is_path = input.trim_ascii_start().split(|&byte| byte == b' ').nth(1)?.starts_with(b"/");
    // Pingora refuses these characters in a target.
    let rest = input.get(size..).filter(|_| is_path && !target.contains(['"', '<', '>', '`']))?;
    let (body, used) = match request.body() {
        Body::None => (Vec::new(), 0),
        Body::Length(length) => (rest.get(..length as usize)?.to_vec(), length as usize),
        Body::Unsized => dechunk(rest, usize::MAX).map(|(body, _, used)| (body, used))?,
    };
    let mut headers: Vec<_> =
        request.headers.iter().map(|h| (h.name.to_ascii_lowercase(), h.value.to_vec())).collect();
    headers.sort();
    let reading =
        Reading { method: request.method_name.into(), target: target.into(), headers, body };
    Some((reading, size + used, forward(&CORE, &request).map(|(_, head)| head)))
}

fn pingoras(input: &[u8]) -> Reading {
    thread_local!(static RUNTIME: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime"));
    let read = async {
        let mut session = HttpSession::new(Box::new(Cursor::new(Vec::<u8>::new())));
        session.set_pipelined_prefix(input.into());
        session.read_request().await?;
        let mut body = Vec::<u8>::new();
        while let Some(part) = session.read_body_bytes().await? {
            body.extend_from_slice(&part);
        }
        let head = session.req_header();
        let mut headers: Vec<_> = head
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()))
            .collect();
        headers.sort();
        pingora_core::Result::<_>::Ok(Reading {
            method: head.method.to_string(),
            target: head.raw_path().into(),
            headers,
            body,
        })
    };
    let outcome = RUNTIME.with(|runtime| runtime.block_on(read));
    outcome.unwrap_or_else(|error| panic!("Pingora refuses \"{}\": {error}", input.escape_ascii()))
}

/// Whatever the router accepts, Pingora reads in the same way; and so it does what is forwarded.
pub fn request(input: &[u8]) -> bool {
    let Some((reading, length, forwarded)) = ours(input) else { return false };
    assert_eq!(reading, pingoras(&input[..length]));
    let Some(mut forwarded) = forwarded else { return true };
    if reading.headers.iter().any(|(name, _)| name == "transfer-encoding") {
        write_chunks(&reading.body, 7, &Fields::default(), &mut forwarded);
    } else {
        forwarded.extend_from_slice(&reading.body);
    }
    let received = pingoras(&forwarded);
    assert_eq!((&received.method, &received.body), (&reading.method, &reading.body));
    let ours = |name: &str| {
        name.starts_with("x-fission-") || name.starts_with("x-forwarded-") || name == "forwarded"
    };
    let rewritten =
        |name: &str| ours(name) || ["host", "content-length", "transfer-encoding"].contains(&name);
    assert!(
        received
            .headers
            .iter()
            .all(|header| rewritten(&header.0) || reading.headers.contains(header)),
        "a header was injected"
    );
    assert!(
        received.headers.iter().filter(|(name, _)| name.starts_with("x-fission-params-")).count()
            <= 1
    );
    assert!(!is_control_path(
        received.target.split(|&byte| byte == b'?').next().unwrap_or_default()
    ));
    true
}

/// The head that a client gets can be read, and has at most the one length that was decided on.
pub fn response(input: &[u8]) -> bool {
    let mut space = [const { MaybeUninit::uninit() }; _];
    let Ok(Some(head)) = head::read_response(input, &mut space, Method::Get) else { return false };
    let (call, _) = forward(&CORE, &get("/")).expect("/ has a route");
    let (response, mut written) = (head.response, Vec::new());
    let status = response.status;
    encode::response(&response, &call.edit_response(&response), ["", ""], &mut written);
    let mut space = [httparse::EMPTY_HEADER; 140];
    let mut again = httparse::Response::new(&mut space);
    assert_eq!(
        (again.parse(&written), again.code),
        (Ok(httparse::Status::Complete(written.len())), Some(status))
    );
    let values = |name: &str| {
        again
            .headers
            .iter()
            .filter(|h| h.name.eq_ignore_ascii_case(name))
            .map(|h| h.value)
            .collect::<Vec<_>>()
    };
    assert!(values("transfer-encoding").is_empty());
    let stated = response.length.map(|length| length.to_string().into_bytes());
    assert_eq!(values("content-length"), Vec::from_iter(stated));
    if status < 200 || status == 204 {
        assert!(response.length.is_none());
    }
    assert!(!response.has_body || !matches!(status, ..200 | 204 | 304));
    true
}

/// The data, the trailers and the bytes used, with the input arriving `step` bytes at a time.
fn dechunk(input: &[u8], step: usize) -> Option<(Vec<u8>, Vec<u8>, usize)> {
    let (mut decoder, mut data, mut used, mut arrived) =
        (Decoder::default(), Vec::new(), 0, 0_usize);
    loop {
        let (piece, count) = decoder.next(&input[used..arrived]).ok()?;
        used += count;
        match piece {
            Piece::Incomplete if arrived == input.len() => return None,
            Piece::Incomplete => arrived = arrived.saturating_add(step).min(input.len()),
            Piece::Nothing => {}
            Piece::Data(part) => data.extend_from_slice(part),
            Piece::End(trailers) => return Some((data, trailers.into(), used)),
        }
    }
}

pub fn chunks(input: &[u8]) -> bool {
    let whole = dechunk(input, usize::MAX);
    assert_eq!(whole, dechunk(input, 1 + input.len() / 64));
    let Some((data, trailers, _)) = whole else { return false };
    let mut encoded = Vec::new();
    write_chunks(&data, 300, &chunked::read_trailers(&trailers), &mut encoded);
    assert_eq!(
        dechunk(&encoded, usize::MAX).map(|(data, _, used)| (data, used)),
        Some((data, encoded.len()))
    );
    true
}

/// What an ordinary server, decoding once and resolving dots, takes for a control path is caught.
pub fn path(input: &[u8]) -> bool {
    let (caught, mut scratch) = (is_control_path(input), Default::default());
    let Some(decoded) = decode(input, &mut scratch).filter(|_| !input.contains(&0)) else {
        return false;
    };
    let mut segments = Vec::new();
    for segment in decoded.split(|&byte| byte == b'/' || byte == 0) {
        match segment {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(segment.to_ascii_lowercase()),
        }
    }
    let control = matches!(&segments.join(&b'/')[..], b"specialize" | b"v2/specialize");
    assert!(caught || !control, "\"{}\" gets through", input.escape_ascii());
    control
}

/// The input is a template, a line break and a path. What is forwarded has a header for each
/// variable, and no other line that the path could have put there.
pub fn template(input: &[u8]) -> bool {
    let Some((template, path)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n'))
    else {
        return false;
    };
    let Some(core) = core_with(&[template]) else { return false };
    if !path.contains(char::is_control)
        && let Some((_, head)) = forward(&core, &get(path))
    {
        let variables = fissile_model::path::PathPattern::parse(template, true)
            .map_or(0, |pattern| pattern.variables.len());
        let has_prefix =
            head.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"X-Forwarded-Prefix: "));
        assert_eq!(
            head.iter().filter(|&&byte| byte == b'\n').count(),
            13 + variables + usize::from(has_prefix),
            "{}",
            head.escape_ascii()
        );
    }
    true
}

/// A call's heads, its window and its ending.
type Received = (Vec<u8>, u32, Option<Ending>);

/// What each of four calls gets, with a link's input arriving `step` bytes at a time.
fn sort_frames(input: &[u8], step: usize) -> Option<Vec<Received>> {
    let (mut inbox, mut unread) = (Inbox::default(), Vec::new());
    let numbers = [(); 4].map(|()| inbox.open());
    for piece in input.chunks(step) {
        unread.extend_from_slice(piece);
        unread.drain(..inbox.receive(&unread).ok()?);
        assert!(unread.len() < frame::HEADER + frame::MOST_HEAD as usize);
    }
    let outcome = |number| {
        let call = inbox.call(number);
        (call.heads.clone(), call.window, call.ending)
    };
    Some(numbers.map(outcome).into())
}

/// How a link's input is cut changes nothing, and no head that is accepted can hold a further line.
pub fn frames(input: &[u8]) -> bool {
    let whole = sort_frames(input, usize::MAX);
    assert_eq!(whole, sort_frames(input, 1 + input.len() / 64));
    let Some(calls) = whole else { return false };
    for (heads, ..) in &calls {
        let mut rest = &heads[..];
        while let Some(kept) = Frame::read(rest) {
            let (head, mut space);
            (head, rest) = rest[frame::HEADER..].split_at(kept.length as usize);
            space = [httparse::EMPTY_HEADER; 128];
            let parts = if kept.kind == frame::ANSWER {
                frame::split_reason(head)
            } else {
                Some(("", head))
            };
            let Some((reason, lines)) = parts else { continue };
            let headers = frame::read_lines(lines, &mut space).unwrap_or_default();
            let texts = headers.iter().flat_map(|it| [it.name.as_bytes(), it.value]);
            assert!(
                texts.chain([reason.as_bytes()]).flatten().all(|byte| !b"\r\n\0".contains(byte))
            );
        }
    }
    true
}
