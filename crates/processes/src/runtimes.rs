//! Starts generic runtime processes: forked where the language can, and else by themselves.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use fissile_environments::{Installer, Language};
use fissile_executor::Launch;
use fissile_fetcher::RuntimeClient;
use fissile_link::Failure;
use fissile_model::{Revision, RuntimeShape};
use parking_lot::Mutex;

use super::child::Process;
use super::failure::{failure, unstartable};
use super::host::{Host, Program};
use super::parent::Parent;
use super::sandbox::programs::Needs;
use super::sandbox::shown;

pub(super) struct Runtimes {
    pub host: Host,
    pub installer: Installer,
    pub client: RuntimeClient,
    /// One for each shape, because an environment's variables act from the interpreter's start.
    pub parents: Mutex<Vec<(RuntimeShape, Arc<Parent>)>>,
}

/// What a loader or an interpreter reads only as it starts.
const READ_AT_START: [&str; 4] =
    ["LD_LIBRARY_PATH", "NODE_EXTRA_CA_CERTS", "PYTHONHASHSEED", "UV_THREADPOOL_SIZE"];

/// What a process is started for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Pool,
    /// A load waits for it, so warming up would only delay that.
    Load(&'a Launch),
}

/// Whether it needs what a process can be given only as it starts, and so none from a pool.
pub(super) fn needs_its_own(revision: &Revision, shape: &RuntimeShape) -> bool {
    let differs = |name: &&str| revision.variables.get(*name) != shape.variables.get(*name);
    !revision.blueprint.mounts.is_empty()
        || !revision.blueprint.volumes.is_empty()
        || READ_AT_START.iter().any(differs)
}

impl Runtimes {
    /// The process can be specialized at once: the request waits until it is up.
    pub async fn spawn(
        &self,
        shape: &RuntimeShape,
        purpose: Purpose<'_>,
    ) -> Result<Arc<Process>, Failure> {
        let (host, stem, mut variables) = (&self.host, &shape.environment, shape.variables.clone());
        variables.extend(shape.shared.then(|| ("FISSILE_SHARED".into(), "1".into())));
        let (mut mounts, mut is_generic) = (Vec::new(), true);
        if let Purpose::Load(launch @ Launch { revision, .. }) = purpose {
            let own =
                READ_AT_START.iter().filter_map(|name| revision.variables.get_key_value(*name));
            variables.extend(own.map(|(name, value)| (name.clone(), value.clone())));
            (mounts, is_generic) =
                (host.mounts_of(launch).map_err(failure)?, !needs_its_own(revision, shape));
        }
        if let image = Path::new(&shape.image)
            && image.is_absolute()
        {
            mounts.extend(Needs::default().program(image).with_folder(image).mounts());
            let program = Program { command: Command::new(image), variables, mounts };
            return host
                .start_own_runtime(stem, program)
                .map(Arc::new)
                .map_err(|error| unstartable(&shape.image, error));
        }
        let language = Language::of_image(&shape.image).map_err(Failure::new)?;
        let installed = self.installer.install(language, &|step| tracing::info!("{step}")).await;
        let installed = installed.map_err(failure)?;
        let forks = language.forks() && !shape.shared && is_generic;
        if matches!(purpose, Purpose::Load(_)) && !language.forks() {
            variables.insert("FISSILE_AWAITED".into(), "1".into());
        }
        let program = || {
            let mut command = Command::new(
                installed.init.as_ref().map_or(&*installed.program, |_| "/bin/sh".as_ref()),
            );
            command.args(installed.init.iter().flat_map(|init| [init, &installed.program]));
            command.args(&installed.arguments);
            let toolchain = match language.native() {
                Some(_) => vec![shown(&installed.program, true)],
                None => Needs::default().program(&installed.program).mounts(),
            };
            Program {
                command,
                variables: variables.clone(),
                mounts: [&mounts[..], &toolchain].concat(),
            }
        };
        let process = match forks {
            true => self.fork(shape, || host.start_parent(stem, program())).await,
            false => host.start_runtime(stem, program()),
        };
        let program = installed.program.display();
        process.map(Arc::new).map_err(|error| unstartable(program, error))
    }

    /// A parent's death may come to light only by the attempt.
    async fn fork(
        &self,
        shape: &RuntimeShape,
        start: impl Fn() -> std::io::Result<Parent>,
    ) -> std::io::Result<Process> {
        let parent = self.parent(shape, &start)?;
        match self.host.fork(&shape.environment, parent.clone()).await {
            Err(_) if parent.process.was_struck() => {
                self.host.fork(&shape.environment, self.parent(shape, &start)?).await
            }
            outcome => outcome,
        }
    }

    fn parent(
        &self,
        shape: &RuntimeShape,
        start: impl FnOnce() -> std::io::Result<Parent>,
    ) -> std::io::Result<Arc<Parent>> {
        let mut parents = self.parents.lock();
        parents.retain(|(_, parent)| !parent.process.has_ended());
        if let Some((_, parent)) = parents.iter().find(|(of, _)| of == shape) {
            return Ok(parent.clone());
        }
        let parent = Arc::new(start()?);
        parents.push((shape.clone(), parent.clone()));
        Ok(parent)
    }

    /// The other parents end when their last child has.
    pub fn keep_parents(&self, is_current: impl Fn(&RuntimeShape) -> bool) {
        self.parents.lock().retain(|(shape, _)| is_current(shape));
    }
}
