//! A warm request allocates nothing. A real router serves real sockets, and an
//! allocator counts what its request thread asks for.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fissile_router::{Config, Listener, Router};
use fissile_store::{SqliteStore, Store};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

static COUNT: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn on_request_thread() -> bool {
    thread_local!(static KNOWN: Cell<bool> = const { Cell::new(false) });
    let mut name = [0_u8; 16];
    if !KNOWN.get() {
        // SAFETY: the call writes a thread's name, of at most 16 bytes, and allocates nothing.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        KNOWN.set(name.starts_with(b"router-0\0"));
    }
    KNOWN.get()
}

// SAFETY: it passes every call on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.fetch_add(on_request_thread().into(), SeqCst);
        // SAFETY: the caller's promises hold for `System` as well.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Reads one message, whose body has a length or is one chunk, and gives its first line.
async fn read_message(socket: &mut BufReader<TcpStream>) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).await.ok().filter(|&count| count > 0)?;
    }
    let stated = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let length = stated.unwrap_or(if head.contains(": chunked") { CHUNKS.len() } else { 0 });
    socket.read_exact(&mut vec![0; length]).await.ok()?;
    head.lines().next().map(String::from)
}

const CHUNKS: &str = "2\r\nok\r\n0\r\n\r\n";
const LARGE: usize = 300_000;

async fn origin() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let serve = async |socket| {
        let mut socket = BufReader::new(socket);
        while let Some(line) = read_message(&mut socket).await {
            let rest = match line.split(' ').nth(1) {
                Some("/?chunked") => format!("Transfer-Encoding: chunked\r\n\r\n{CHUNKS}"),
                Some("/?large") => format!("Content-Length: {LARGE}\r\n\r\n{}", "x".repeat(LARGE)),
                _ => "Content-Length: 2\r\n\r\nok".into(),
            };
            socket.write_all(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes()).await.unwrap();
        }
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address
}

#[tokio::test]
async fn a_warm_request_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(&folder.path().join("store.db")).unwrap());
    let object =
        |spec| json!({ "metadata": { "namespace": "default", "name": "f" }, "spec": spec });
    store.create("functions", object(json!({}))).await.unwrap();
    let route = json!({
        "host": "example.com",
        "relativeurl": "/users/{id}",
        "methods": ["GET", "POST"],
        "functionref": { "type": "name", "name": "f" },
        "corsConfig": { "allowOrigins": ["https://example.com"] },
    });
    store.create("httptriggers", object(route)).await.unwrap();
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, listeners) =
        (socket.local_addr().unwrap(), vec![Listener { socket, is_internal: false, tls: None }]);
    let router = Router::start(
        Config::default(),
        listeners,
        store,
        crate::executor::start(origin().await.into()).await,
        &Default::default(),
    )
    .unwrap();
    router.open();
    router.ready().await;

    let headers = "HTTP/1.1\r\nHost: Example.com:80\r\nOrigin: https://example.com\r\nX-Forwarded-For: 1.2.3.4\r\n";
    let post =
        |size| format!("POST /users/7 {headers}Content-Length: {size}\r\n\r\n{}", "x".repeat(size));
    let mut requests = Vec::from(
        ["a%20b", "7?chunked", "7?large"].map(|end| format!("GET /users/{end} {headers}\r\n")),
    );
    requests.extend([
        post(1024),
        post(LARGE),
        format!("POST /users/7 {headers}Transfer-Encoding: chunked\r\n\r\n{CHUNKS}"),
    ]);
    let mut client = BufReader::new(TcpStream::connect(address).await.unwrap());
    let mut counts = Vec::new();
    // Warming up fills the thread's pools. On a stalled machine a pooled connection may expire, so
    // one clean round is what counts; an allocation that a request needs would be in every round.
    // Only an upload too large to wait for has a record, by which one that stalls is found.
    let large_uploads = 120 / requests.len() as u64;
    while counts.last() != Some(&large_uploads) && counts.len() < 10 {
        let before = COUNT.load(SeqCst);
        for request in requests.iter().cycle().take(120) {
            client.write_all(request.as_bytes()).await.unwrap();
            assert_eq!(read_message(&mut client).await.unwrap(), "HTTP/1.1 200 OK");
        }
        counts.push(COUNT.load(SeqCst) - before);
    }
    assert!(counts[0] > large_uploads, "the allocator did not see the request thread");
    assert_eq!(counts.last(), Some(&large_uploads), "{counts:?}");
}
