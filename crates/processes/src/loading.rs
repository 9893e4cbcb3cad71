//! Gives a runtime's process a function: its files, its limit, and the order to load it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use std::{fs, io};

use fissile_executor::Launch;
use fissile_fetcher::procfile::{self, Server, Signalled};
use fissile_fetcher::{self as fetcher, Load, Pinned, written};
use fissile_link::{Endpoint, Offer};
use fissile_model::{Blueprint, Workload};

use super::ProcessBackend;
use super::addresses::Lease;
use super::child::{Process, furnish};
use super::host::Host;
use super::loopback::{self, OwnServer};
use super::sandbox::overlay::Overlay;

/// In an instance's folder: what it has changed in a package that it shares.
const CHANGES: &str = "changes";

/// What has come of a load.
#[derive(Default)]
pub(super) struct Serving {
    /// Its runtime's offer, and where a server of its own listens.
    pub offer: Option<Offer>,
    pub address: Option<fissile_link::Address>,
    /// It keeps that address for the instance.
    pub lease: Option<Lease>,
    /// The cache's copy of its package, if it has none of its own.
    pub shared_code: Option<Pinned>,
    pub inspection: Inspection,
}

/// What can be found out about an instance that serves.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(super) struct Inspection {
    code: Option<written::Package>,
    home: Option<PathBuf>,
    /// Set if it has a server that binds a port by itself.
    pub server: Option<OwnServer>,
}

impl Serving {
    /// For a container function, which may have made a socket.
    pub fn on_socket(socket: Option<Lease>) -> Self {
        Self {
            address: socket.as_ref().map(|own| own.address.clone()),
            lease: socket,
            ..Self::default()
        }
    }

    /// For an instance with a server of its own, which listens by now. It must not serve if this fails.
    pub async fn guard_port(
        &mut self,
        process: &Process,
        host: &Host,
    ) -> Result<(), fetcher::Error> {
        let port = match self.endpoint(process).address {
            fissile_link::Address::Tcp(address) => Some(address.port()),
            fissile_link::Address::Unix(_) => None,
        };
        let server = self.inspection.server.insert(OwnServer { pid: process.pid, port });
        match server.keep_to_loopback().await && host.confines() {
            true => Err(fetcher::Error::Refused(loopback::EXPOSED.into())),
            false => Ok(()),
        }
    }

    pub fn endpoint(&self, process: &Process) -> Endpoint {
        Endpoint {
            address: self.address.as_ref().unwrap_or(&process.address).clone(),
            offer: self.offer.clone(),
        }
    }
}

impl Inspection {
    pub async fn warning(self) -> Option<String> {
        let Self { code, home, server } = self;
        let look =
            move || code.and_then(|code| code.warning()).or_else(|| written::in_home(&home?));
        let mut all = Vec::from_iter(tokio::task::spawn_blocking(look).await.ok().flatten());
        // A server may have opened its port anew.
        if let Some(server) = server
            && server.keep_to_loopback().await
        {
            all.push(loopback::EXPOSED.into());
        }
        Some(all.join("\n")).filter(|text| !text.is_empty())
    }
}

impl ProcessBackend {
    /// Shows a large package at `code` without copying it, where that can be done.
    async fn share_code(
        &self,
        blueprint: &Blueprint,
        process: &Process,
        code: &Path,
    ) -> Option<Pinned> {
        let (Workload::Code { runtime, archive, .. }, host) =
            (&blueprint.workload, &self.runtimes.host)
        else {
            return None;
        };
        let needs_a_copy = runtime.shared
            || runtime.keep_archive
            || blueprint.volumes.iter().any(|it| it.path.is_relative());
        let is_possible =
            host.has_namespaces() && !needs_a_copy && !self.lacks_overlays.load(Relaxed);
        let pinned = is_possible.then(|| self.cache.pin_heavy(archive))??;
        // One that is forked has its namespaces only once it is up.
        self.runtimes.client.warmed(&process.address).await.ok()?;
        let mounting = async {
            let (upper, work) = (process.folder.join(CHANGES), process.folder.join("work"));
            [&upper, &work, code].into_iter().try_for_each(fs::create_dir)?;
            let target =
                host.seen(&process.folder, code.strip_prefix(&process.folder).unwrap_or(code));
            let overlay = Overlay::new(
                process.account.handle.try_clone()?,
                [&pinned.folder, &upper, &work, &target],
            )?;
            let (tell, told) = tokio::sync::oneshot::channel();
            tokio::task::spawn_blocking(|| overlay.mount(|outcome| drop(tell.send(outcome))));
            told.await.map_err(io::Error::other)?
        };
        let Err(error) = mounting.await else { return Some(pinned) };
        let is_lasting =
            matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENODEV | libc::EPERM));
        if is_lasting && !self.lacks_overlays.swap(true, Relaxed) {
            tracing::info!(
                "each instance gets a copy of its package, as this system mounts no overlay: {error}"
            );
        }
        let _ = fs::remove_dir(code);
        None
    }

    pub(super) async fn load(
        &self,
        launch: &Launch,
        process: &Process,
        code: &Path,
    ) -> Result<Serving, fetcher::Error> {
        let (blueprint, host) = (&launch.revision.blueprint, &self.runtimes.host);
        let Workload::Code { runtime, archive, entry_point, file_name } = &blueprint.workload
        else {
            return Ok(Serving::default());
        };
        furnish(&process.folder, &process.output, launch)?;
        // A process that functions share is not to blame for the next one's code.
        *process.account.opened.lock() = SystemTime::now() + launch.patience;
        let shared_code = self.share_code(blueprint, process, code).await;
        let placed = match shared_code {
            Some(_) => Ok(()),
            None => self.cache.place(archive, runtime.keep_archive, code).await,
        };
        host.enforcer.watch(&process.account);
        placed?;
        let (mut linked, mut files) = (Vec::new(), Vec::new());
        for volume in blueprint.volumes.iter().filter(|volume| volume.path.is_relative()) {
            let mount = host.open_volume(launch, volume)?;
            match fetcher::link_volume(code, volume, &mount.host, &mount.path)? {
                Some(file) => files.push(file),
                None => linked.push(volume.path.clone()),
            }
        }
        let mut serving = Serving { shared_code, ..Serving::default() };
        let original = serving.shared_code.as_ref().map(|shared| shared.folder.clone());
        let (folder, placed) = match original {
            Some(_) => (process.folder.join(CHANGES), SystemTime::UNIX_EPOCH),
            None => (code.into(), SystemTime::now()),
        };
        process.keep_linked(files);
        serving.inspection.code = Some(written::Package { folder, placed, original, linked });
        serving.inspection.home = (!runtime.shared).then(|| process.folder.join("home"));
        // A process that functions share has its environment's limit.
        let own = blueprint.resources.memory_limit().filter(|_| !runtime.shared);
        host.limit_memory(process, own.or(runtime.resources.memory_limit())).await?;

        let seen = |path: &Path| {
            host.seen(&process.folder, path.strip_prefix(&process.folder).unwrap_or(path))
        };
        let entry_point = if runtime.version == 1 { "" } else { entry_point };
        let files = serving.shared_code.as_ref().map_or(code, |shared| &shared.folder);
        let mut server = Server::find(files, entry_point, Signalled::Group)?;
        let (mut variables, mut lease) = (Cow::Borrowed(&launch.revision.variables), None);
        if let Some(server) = &mut server {
            server.directory =
                seen(&code.join(server.directory.strip_prefix(files).unwrap_or(code)));
            let port = lease.insert(host.addresses.port()?.1).port();
            variables
                .to_mut()
                .extend([("PORT".into(), port.to_string()), ("HOST".into(), "127.0.0.1".into())]);
        }
        let load = Load {
            filepath: &seen(code),
            function_name: entry_point,
            function_metadata: &launch.function,
            env_version: Load::protocol(runtime.version, runtime.shared),
            env: &variables,
            file_name,
            key: &process.key,
            slots: blueprint.slots,
            slots_default: blueprint.slots_default,
            log_marks: true,
            server: server.as_ref(),
            shared: runtime.shared,
        };
        drop(process.probe.lock().await);
        serving.offer =
            self.runtimes.client.specialize(&process.address, &process.key, &load).await?.offer;
        if let Some(port) = lease.as_ref().map(Lease::port) {
            serving.address = Some(procfile::listening(port, launch.patience).await?.into());
            serving.lease = lease;
        }
        // A runtime that makes no offer may pass calls on to a server of the function's own.
        if serving.lease.is_some()
            || serving.offer.is_none()
            || matches!(process.address, fissile_link::Address::Tcp(_))
        {
            serving.guard_port(process, host).await?;
        }
        Ok(serving)
    }
}
