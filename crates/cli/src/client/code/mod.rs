//! From the flags that name code to a package's archives, build command and signatures.

mod changes;
mod files;
mod fit;
mod selection;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use changes::Changes;
pub use files::{Globs, Input};
use fissile_keys::signing::Signer;
use fissile_model::{Archive, BuildStatus, Environment, Package, annotation};
pub use fit::{built_in, needs_a_build, uninstalled};
pub use selection::{Take, ignore_file};

use super::Session;

#[derive(Default, clap::Args)]
pub struct CodeFlags {
    /// A file, folders, globs, a zip or a URL. It is built if it must be compiled, or lists
    /// dependencies. What .fissileignore, or else .gitignore, lists is left out
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["sourcearchive", "deployarchive"])]
    code: Vec<String>,
    /// Source to build: a zip or a URL; or files, folders and globs to zip. Repeatable
    #[arg(long, visible_aliases = ["src", "source", "source-files", "source-package"], value_name = "PATH", num_args = 1..)]
    sourcearchive: Vec<String>,
    /// Built code, given likewise
    #[arg(long, visible_aliases = ["deploy", "deployment-package"], value_name = "PATH", num_args = 1..)]
    deployarchive: Vec<String>,
    /// Leave out the files and folders that match; without a slash, by their name. Repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The SHA-256 that the source must have
    #[arg(long, value_name = "HEX")]
    srcchecksum: Option<String>,
    /// The SHA-256 that the built code must have
    #[arg(long, value_name = "HEX")]
    deploychecksum: Option<String>,
    /// Take whatever a URL gives, without a checksum
    #[arg(long)]
    insecure: bool,
    /// What builds the source, such as ./build.sh [default: the environment's]
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    buildcmd: Option<String>,
    /// Sign the package with this Ed25519 private key, in PEM
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,
}

/// What the flags ask of a package. It has been read and checked, and is not on the server yet.
pub struct Code {
    /// From `--code`. Its environment decides which of the other two it is.
    either: Option<Input>,
    source: Option<Input>,
    deployment: Option<Input>,
    command: Option<String>,
    signer: Option<Signer>,
}

/// The same, once the server has what does not fit into a package.
pub struct Change {
    pub source: Option<Archive>,
    pub deployment: Option<Archive>,
    /// It is all of the package's code.
    is_whole: bool,
    file_name: Option<String>,
    command: Option<String>,
    signer: Option<Signer>,
}

impl CodeFlags {
    /// What a folder holds, as source.
    pub fn of_project(
        folder: &Path,
        exclude: Vec<String>,
        buildcmd: Option<String>,
        sign_key: Option<PathBuf>,
    ) -> Self {
        let content = if folder == "." { folder.into() } else { folder.join(".") };
        Self {
            sourcearchive: vec![content.to_string_lossy().into()],
            exclude,
            buildcmd,
            sign_key,
            ..Self::default()
        }
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.code.iter().chain(&self.sourcearchive).chain(&self.deployarchive)
    }

    pub fn take_as_source(&mut self) {
        self.sourcearchive.append(&mut self.deployarchive);
        self.sourcearchive.append(&mut self.code);
    }

    /// The first path or URL given.
    pub fn first(&self) -> Option<&str> {
        self.all().next().map(String::as_str)
    }

    /// What the code is read from just now. It is empty if a path is missing, or for a URL.
    pub fn paths(&self) -> Vec<PathBuf> {
        files::expand(&self.all().cloned().collect::<Vec<_>>()).unwrap_or_default()
    }

    pub async fn read(&self) -> Result<Code> {
        let (of_source, of_deployment) = (self.srcchecksum.as_ref(), self.deploychecksum.as_ref());
        for (flag, given, paths) in [
            ("--srcchecksum", of_source, &self.sourcearchive),
            ("--deploychecksum", of_deployment, &self.deployarchive),
        ] {
            let has_subject = !paths.is_empty() || !self.code.is_empty();
            ensure!(
                given.is_none() || has_subject,
                "{flag} is given without the code that it is of"
            );
        }
        if self.insecure
            && (of_source.or(of_deployment).is_some() || !self.all().any(|one| files::is_url(one)))
        {
            crate::output::warn("--insecure counts only for a URL without a checksum");
        }
        let signer = self.sign_key.as_deref().map(read_key).transpose()?;
        let read = async |words: &[String], sum, take, is_code| {
            Input::read((words, &self.exclude), sum, self.insecure, take, is_code).await
        };
        Ok(Code {
            either: read(&self.code, of_deployment.or(of_source), Take::Source, true).await?,
            source: read(&self.sourcearchive, of_source, Take::Source, false).await?,
            deployment: read(&self.deployarchive, of_deployment, Take::Everything, false).await?,
            command: self.buildcmd.clone(),
            signer,
        })
    }
}

pub fn read_key(path: &Path) -> Result<Signer> {
    let read = || anyhow::Ok(Signer::from_pem(&String::from_utf8_lossy(&fs::read(path)?))?);
    read().with_context(|| format!("cannot sign with {}", path.display()))
}

impl Code {
    fn inputs(&self) -> impl Iterator<Item = &Input> {
        [&self.either, &self.source, &self.deployment].into_iter().flatten()
    }

    pub fn has_files(&self) -> bool {
        self.inputs().next().is_some()
    }

    pub fn changes_anything(&self) -> bool {
        self.has_files() || self.command.is_some() || self.signer.is_some()
    }

    /// The names of its files, those nearer the top first.
    pub fn names(&self) -> Vec<&str> {
        self.inputs().flat_map(|input| &input.names).map(String::as_str).collect()
    }

    /// The one environment that its files fit.
    pub async fn environment(&self, session: &Session) -> Result<String> {
        fit::choose(&session.all().await?, &self.names())
    }

    pub async fn upload(mut self, session: &Session, environment: &Environment) -> Result<Change> {
        ensure!(
            self.signer.is_none() || !session.is_drafting(),
            "give --sign-key to `spec apply`, which makes the archives"
        );
        let is_whole = self.either.is_some();
        if let Some(input) = self.either {
            let has_command = self.command.as_ref().is_some_and(|command| !command.is_empty());
            match has_command
                || (!input.is_given_zip && fit::needs_a_build(environment, &input.names))
            {
                true => self.source = Some(input.zipped()?),
                false => self.deployment = Some(input.with_libraries()?),
            }
        }
        let file_name =
            self.deployment.as_ref().and_then(Input::file_name).filter(|_| !session.is_drafting());
        let upload = async |input: Option<Input>, may_be_built| match input {
            Some(input) => input.upload(session, may_be_built).await.map(Some),
            None => Ok(None),
        };
        let source = upload(self.source, false).await?;
        let deployment = upload(self.deployment, is_whole).await?;
        Ok(Change {
            source,
            deployment,
            is_whole,
            file_name,
            command: self.command,
            signer: self.signer,
        })
    }
}

impl Change {
    /// A signature goes with what it was of.
    pub fn apply(&self, package: &mut Package) -> Result<()> {
        let (was, before) = (package.build_status(), package.spec.clone());
        let (spec, annotations) = (&mut package.spec, &mut package.metadata.annotations);
        match (&self.source, &self.deployment) {
            (None, None) => {}
            (Some(source), None) => {
                spec.source = source.clone();
                // What an earlier build gave stays until this one has ended.
                if was == BuildStatus::None {
                    spec.deployment = Archive::default();
                }
            }
            (source, Some(deployment)) => {
                spec.deployment = deployment.clone();
                // A source that stayed would put a failed build, or a later one, in its place.
                let is_dropped = self.is_whole || was == BuildStatus::Failed || was.is_underway();
                let kept = if is_dropped { Archive::default() } else { before.source.clone() };
                spec.source = source.clone().unwrap_or(kept);
            }
        }
        super::flags::set(&mut spec.buildcmd, &self.command);
        if (&spec.source, &spec.buildcmd) != (&before.source, &before.buildcmd) {
            annotations.remove(annotation::SOURCE_SIGNATURE);
        }
        if spec.deployment != before.deployment {
            annotations.remove(annotation::DEPLOYMENT_SIGNATURE);
        }
        if self.source.is_some() || self.deployment.is_some() {
            annotations.remove(annotation::FILE_NAME);
            annotations
                .extend(self.file_name.clone().map(|name| (annotation::FILE_NAME.into(), name)));
        }
        let Some(signer) = &self.signer else { return Ok(()) };
        let is_given = self.deployment.is_some() || package.build_status() == BuildStatus::None;
        if is_given {
            signer.sign_deployment(package)?;
        }
        if self.source.is_some() || !is_given {
            signer.sign_source(package)?;
        }
        Ok(())
    }
}
