//! The server in a builder's pod. It runs inside the builder's own image, whichever that is. One
//! request fetches the source, runs the command, and sends back its log and then its output.
//! Closing the connection ends the build.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use fissile_keys::Key;
use futures_util::{StreamExt, stream};
use rustix::process::{Pid, Signal, kill_process_group};

use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::{
    CACHE_MEBIBYTES, CACHE_VARIABLE, Cache, Error, Frame, Job, Lines, PATH, TempFolder, Workspace,
    built_text,
};
use crate::pod::{Granted, KEY_VARIABLE, READINESS, recipient, unix_time};
use crate::{blocking, chunks_of, digest_of_file};

/// Where builds happen, as in Fission.
pub const FOLDER: &str = "/packages";
/// The name of the builder's Deployment, for which its jobs are sealed.
pub const GROUP_VARIABLE: &str = "FISSILE_BUILDER";
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long the last output is waited for, should something outside the group hold the pipe.
const LAST_WORDS: Duration = Duration::from_secs(1);
const BACKLOG: usize = 16;

type Answer = mpsc::Sender<io::Result<Bytes>>;

pub struct Builder {
    pub key: Key,
    pub group: String,
    pub folder: PathBuf,
}

impl Builder {
    pub fn routes(self) -> axum::Router {
        let routes =
            axum::Router::new().route(PATH, post(build)).route(READINESS, get(async || ()));
        routes.with_state(Arc::new(self))
    }

    async fn answer(&self, sealed: &[u8], job: &Job, answer: &Answer) {
        let building = async {
            let folder = TempFolder::within(&self.folder)?;
            let storage = Granted(job.stored_at.clone().unwrap_or_default());
            let workspace = Workspace::set_up(job, &storage, folder.path()).await?;
            let status = self.run(&workspace, answer).await?;
            let mut file = workspace.finish(status).await?;
            blocking(move || {
                Ok::<_, Error>((file.metadata()?.len(), digest_of_file(&mut file)?, file))
            })
            .await
        };
        let heartbeat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                send(answer, &Frame::Alive).await;
            }
        };
        let (size, digest, file) = tokio::select! {
            never = heartbeat => never,
            outcome = building => match outcome {
                Ok(built) => built,
                Err(error) => return send(answer, &Frame::Failed(error.to_string())).await,
            },
        };
        let signature = self.key.sign(&built_text(sealed, &digest));
        send(answer, &Frame::Built { size, digest, signature }).await;
        let mut content = chunks_of(file.into());
        while let Some(chunk) = content.next().await
            && answer.send(chunk).await.is_ok()
        {}
    }

    async fn run(&self, workspace: &Workspace<'_>, answer: &Answer) -> Result<ExitStatus, Error> {
        let (folder, words) = (&workspace.folder, &workspace.job.command);
        let (home, cache) = (folder.join("home"), self.folder.join("cache"));
        fs::create_dir_all(&home)?;
        let only = vec![cache.clone()];
        let _in_use = Cache::open(cache.clone(), || only, CACHE_MEBIBYTES << 20).await?;
        let (reader, writer) = io::pipe()?;
        let mut command = tokio::process::Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).current_dir(folder.join(&workspace.working));
        command.env_remove(KEY_VARIABLE).env(CACHE_VARIABLE, cache).env("TMPDIR", &home);
        command.env("SRC_PKG", folder.join(&workspace.source));
        command.env("DEPLOY_PKG", folder.join(&workspace.deploy));
        if !image_has_a_home() {
            command.env("HOME", &home);
        }
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        let mut child = command.spawn().map_err(|error| workspace.unstartable(&error))?;
        drop(command);
        let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let mut lines = Lines::of(pipe::Receiver::from_owned_fd(reader.into())?);
        let mut relay = std::pin::pin!(async {
            while let Some(line) = lines.next().await {
                send(answer, &Frame::Line(line)).await;
            }
        });
        let status = tokio::select! {
            status = child.wait() => status?,
            () = &mut relay => return Ok(child.wait().await?),
        };
        drop(group);
        let _ = tokio::time::timeout(LAST_WORDS, relay).await;
        Ok(status)
    }
}

async fn build(
    State(builder): State<Arc<Builder>>,
    sealed: Bytes,
) -> Result<Body, (StatusCode, String)> {
    let json = builder.key.open(&recipient(&builder.group, PATH), &sealed, unix_time());
    let stranger = || (StatusCode::UNAUTHORIZED, "only the control service may call this".into());
    let job: Job = serde_json::from_slice(&json.ok_or_else(stranger)?)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("cannot read the job: {error}")))?;
    let (answer, mut frames) = mpsc::channel(BACKLOG);
    tokio::spawn(async move {
        tokio::select! {
            () = builder.answer(&sealed, &job, &answer) => {}
            () = answer.closed() => {}
        }
    });
    Ok(Body::from_stream(stream::poll_fn(move |cx| frames.poll_recv(cx))))
}

async fn send(answer: &Answer, frame: &Frame) {
    let line = serde_json::to_string(frame).map(|json| Bytes::from(json + "\n"));
    let _ = answer.send(line.map_err(io::Error::other)).await;
}

/// An image may keep settings or a repository of libraries there, as Fission's for Maven does.
fn image_has_a_home() -> bool {
    let home = std::env::var("HOME").unwrap_or_default();
    !["/", "/tmp"].contains(&&*home)
        && rustix::fs::access(home, rustix::fs::Access::WRITE_OK).is_ok()
}

/// Dropping it kills all that the command started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
