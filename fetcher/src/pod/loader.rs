//! Carries an order out: the files first, then the call to the runtime.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use async_trait::async_trait;
use fissile_link::{InstanceId, Offer};
use fissile_model::sha256_hex;
use tokio::time::Instant;

use super::Order;
use crate::procfile::{self, Server, Signalled};
use crate::{
    Archives, Chunks, Error, Load, RuntimeClient, cache, download, link_volume, write_files,
    written,
};

/// Storage has one pod, which is away for a moment during an upgrade.
const STORAGE_PATIENCE: Duration = Duration::from_secs(30);
const STORAGE_PAUSE: Duration = Duration::from_millis(250);

pub struct Loader {
    pub code: PathBuf,
    pub secrets: PathBuf,
    pub configs: PathBuf,
    pub runtime: SocketAddr,
    pub client: RuntimeClient,
}

impl Loader {
    /// `key` is for those who call the function, and `bearer` is what the runtime asks of this call.
    pub(super) async fn load(
        &self,
        order: &Order,
        key: &str,
        bearer: &str,
        signalled: Signalled,
    ) -> Result<(Option<Offer>, written::Package), Error> {
        let folder =
            if order.shared { self.folder(&order.holding.instance) } else { self.code.clone() };
        fs::create_dir_all(&folder)?;
        let target = folder.join(Load::target_name(order.env_version));
        let storage = Granted(order.stored_at.clone().unwrap_or_default());
        cache::place_once(&folder, &storage, &order.archive, order.keep_archive, &target).await?;
        write_files(&self.secrets, &order.secrets)?;
        write_files(&self.configs, &order.configs)?;
        for root in [&self.secrets, &self.configs] {
            fs::read_dir(root)?.try_for_each(|entry| open_up(&entry?.path(), 0o444))?;
        }
        open_up(if order.shared { &folder } else { &target }, 0o666)?;
        let (mut linked, mut files) = (Vec::new(), Vec::new());
        for volume in &order.volumes {
            let at = volume.mount_path();
            let is_new = !at.join(&volume.path).exists();
            match link_volume(&target, volume, &at, &at)? {
                Some(file) => files.push(file),
                None => linked.push(volume.path.clone()),
            }
            if is_new {
                // It fails only for what the runtime has made, which is open to it.
                let first = volume.path.iter().next().unwrap_or_default();
                let _ = open_up(&at.join(first), 0o666);
            }
        }
        if !files.is_empty() {
            tokio::spawn(crate::LinkedFile::keep(files));
        }
        let (placed, port) = (SystemTime::now(), self.runtime.port());
        let server = Server::find(&target, &order.entry_point, signalled)?;
        let mut variables = order.variables.clone();
        if server.is_some() {
            variables.insert("PORT".into(), port.to_string());
            variables.insert("HOST".into(), "0.0.0.0".into());
        }
        let load = Load {
            filepath: &target,
            function_name: if order.env_version == 1 { "" } else { &order.entry_point },
            function_metadata: &order.metadata,
            env_version: Load::protocol(order.env_version, order.shared),
            env: &variables,
            slots_default: order.slots_default,
            log_marks: true,
            server: server.as_ref(),
            file_name: &order.file_name,
            slots: order.holding.slots,
            shared: order.shared,
            key,
        };
        let loaded = self.client.specialize(&self.runtime.into(), bearer, &load).await?;
        if order.needs_variables && !loaded.set_variables {
            let advice = "set them in the environment, or use --executortype newdeploy";
            return Err(Error::Refused(format!(
                "this runtime image cannot take a function's variables once it runs: {advice}"
            )));
        }
        if server.is_some() {
            procfile::listening(
                port,
                Duration::from_secs(fissile_model::Function::LEAST_LOAD_TIME as u64),
            )
            .await?;
            if !procfile::is_on_every_address(port).await {
                let cause = "The server listens only on loopback, where routers cannot reach it: have it listen on $HOST:$PORT.";
                return Err(Error::Refused(cause.into()));
            }
        }
        Ok((loaded.offer, written::Package { folder: target, placed, original: None, linked }))
    }

    /// Removes the code of one of a shared runtime's functions.
    pub(super) fn unload(&self, instance: &InstanceId) {
        let _ = fs::remove_dir_all(self.folder(instance));
    }

    fn folder(&self, instance: &InstanceId) -> PathBuf {
        self.code.join(&sha256_hex(instance.as_bytes())[..16])
    }
}

/// The runtime may be any user. The pod is the boundary, not the file's mode.
fn open_up(path: &Path, bits: u32) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mode = metadata.permissions().mode();
    let opened = mode | bits | if mode & 0o100 == 0 { 0 } else { 0o111 };
    if opened != mode && !metadata.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(opened))?;
    }
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| open_up(&entry?.path(), bits))?;
    }
    Ok(())
}

/// The one stored archive that the order has a URL for.
pub(crate) struct Granted(pub String);

#[async_trait]
impl Archives for Granted {
    async fn read(&self, _id: &str) -> io::Result<Chunks> {
        let deadline = Instant::now() + STORAGE_PATIENCE;
        loop {
            match download::get_with(download::plain_client(), &self.0).await {
                Err(error)
                    if error.kind() == io::ErrorKind::NotConnected && Instant::now() < deadline =>
                {
                    tokio::time::sleep(STORAGE_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }
}
