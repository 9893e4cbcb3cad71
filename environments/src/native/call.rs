//! One request to a binary function: the request in variables and on standard input, and the
//! response from standard output.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;

use super::program::Program;
use super::reaper::Child;
use super::{ending, input};

/// Output is held back up to this size, and for this long after its first byte, so that a program
/// which then fails still gives 500. Past either it streams, and a failure cuts the connection.
const HELD: usize = 64 * 1024;
const HOLD: Duration = Duration::from_millis(200);

/// Dropping it kills the program.
struct Run {
    child: Child,
    output: ChildStdout,
    /// Told if the request's body breaks off, and given the program's input, which is still open.
    broken: Option<oneshot::Receiver<(io::Error, Option<ChildStdin>)>>,
}

pub(super) async fn call(program: &Program, request: Request) -> Response {
    respond(program, request).await.unwrap_or_else(|error| {
        eprintln!("{}: {error}", program.name);
        (StatusCode::INTERNAL_SERVER_ERROR, format!("The function failed: {error}\n"))
            .into_response()
    })
}

async fn respond(program: &Program, request: Request) -> io::Result<Response> {
    let (mut run, mut held) = (Run::start(program, request).await?, Vec::new());
    let mut more = run.read(&mut held).await?;
    let deadline = tokio::time::Instant::now() + HOLD;
    while more
        && held.len() < HELD
        && let Ok(outcome) = tokio::time::timeout_at(deadline, run.read(&mut held)).await
    {
        more = outcome?;
    }
    let kind = [(header::CONTENT_TYPE, content_type(&held))];
    if !more {
        return Ok((kind, held).into_response());
    }
    let rest = stream::try_unfold(run, async |mut run| {
        let mut chunk = Vec::new();
        let more = run.read(&mut chunk).await.inspect_err(|error| eprintln!("{error}"))?;
        io::Result::Ok(more.then(|| (Bytes::from(chunk), run)))
    });
    Ok((kind, Body::from_stream(stream::iter([Ok(held.into())]).chain(rest))).into_response())
}

impl Run {
    async fn start(program: &Program, request: Request) -> io::Result<Self> {
        let ((parts, body), mut command) = (request.into_parts(), program.command());
        describe(&parts, program, &mut command);
        let mut child = Child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped())).await?;
        let output = child.process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (mut pipe, (tell, broken)) = (child.process.stdin.take(), oneshot::channel());
        tokio::spawn(async move {
            if let Err(error) = input::feed(body, &mut pipe).await {
                let _ = tell.send((error, pipe));
            }
        });
        Ok(Self { child, output, broken: Some(broken) })
    }

    /// Adds to `into`. Gives `false` once the program has ended well.
    async fn read(&mut self, into: &mut Vec<u8>) -> io::Result<bool> {
        into.reserve(8192);
        let count = loop {
            let Some(broken) = &mut self.broken else { break self.output.read_buf(into).await? };
            tokio::select! {
                count = self.output.read_buf(into) => break count?,
                told = broken => match told {
                    Ok((error, _input)) => {
                        self.child.signal(Signal::KILL);
                        return Err(error);
                    }
                    Err(_) => self.broken = None,
                },
            }
        };
        if count > 0 {
            return Ok(true);
        }
        match self.child.wait().await? {
            status if status.success() => Ok(false),
            status => Err(io::Error::other(format!("the program {}", ending(status)))),
        }
    }
}

fn describe(request: &Parts, program: &Program, command: &mut Command) {
    let (uri, headers) = (&request.uri, &request.headers);
    // A name with `_` comes first, so that the same name with `-` replaces it.
    let mut names: Vec<_> = headers.keys().collect();
    names.sort_by_key(|name| !name.as_str().contains('_'));
    for name in names {
        let kept = format!("HTTP_{}", name.as_str().to_ascii_uppercase());
        let plain = kept.replace('-', "_");
        let is_routers =
            ["HTTP_X_FISSION_", "HTTP_X_FORWARDED_"].iter().any(|p| plain.starts_with(p));
        // Programs take HTTP_PROXY for their proxy.
        let is_forged = plain == "HTTP_PROXY" || (is_routers && name.as_str().contains('_'));
        if !is_forged && !program.has_variable(&plain) {
            let values: Vec<_> = headers.get_all(name).iter().map(|it| it.as_bytes()).collect();
            let joined = values.join(if name == header::COOKIE { b"; " } else { b", " }.as_slice());
            command.envs([kept, plain].map(|key| (key, OsStr::from_bytes(&joined))));
        }
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let unknown = if headers.contains_key(header::TRANSFER_ENCODING) { "-1" } else { "0" };
    command.envs([
        ("REQUEST_METHOD", request.method.as_str()),
        ("REQUEST_URI", uri.path_and_query().map_or("/", |target| target.as_str())),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_LENGTH", header(header::CONTENT_LENGTH).unwrap_or(unknown)),
        ("CONTENT_TYPE", header(header::CONTENT_TYPE).unwrap_or_default()),
    ]);
}

fn content_type(start: &[u8]) -> &'static str {
    let opens_with = |tag: &[u8]| {
        start.trim_ascii_start().get(..tag.len()).is_some_and(|s| s.eq_ignore_ascii_case(tag))
    };
    // The last character may be cut short.
    let is_text = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    match is_text && !start.contains(&0) {
        true if opens_with(b"<!doctype html") || opens_with(b"<html") => "text/html; charset=utf-8",
        true => "text/plain; charset=utf-8",
        false => "application/octet-stream",
    }
}
