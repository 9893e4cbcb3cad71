//! `spec apply` and `spec validate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fissile_model::{
    CanaryConfig, FunctionAlias, FunctionVersion, HttpTrigger, ObjectName, annotation, kinds,
};

use super::folder::{CONFIG, Folder, Location};
use super::{commit, uploads};
use crate::client::code::{Changes, read_key};
use crate::client::manifest::{CLASSES, Class, Report, named_configuration};
use crate::client::reconcile::{Live, Plan, StagedArchives};
use crate::client::{GlobalOptions, Session};
use crate::output::{self, say};

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    location: Location,
    /// Also delete the folder's objects that its files no longer name
    #[arg(long)]
    delete: bool,
    /// Follow the builds and load the functions, and fail if one does
    #[arg(long)]
    wait: bool,
    /// Apply again whenever one of the project's files changes, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// With false, the files may refer to packages and functions that they do not hold
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, default_value_t = true, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    validation: bool,
    /// Label each object with the git commit of its file
    #[arg(long)]
    commitlabel: bool,
    /// Take over objects that exist and belong to another folder, or to none
    #[arg(long)]
    allowconflicts: bool,
    /// Put every object into the current namespace, whatever its file says
    #[arg(long, visible_alias = "force")]
    force_namespace: bool,
    /// Sign the packages with this Ed25519 private key, in PEM
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,
}

/// A folder that has passed the checks that need no server.
struct Prepared {
    folder: Folder,
    parcels: StagedArchives,
    report: Report,
    /// The errors for archives that no package has.
    unused: Vec<String>,
}

impl Prepared {
    fn of(location: &Location, namespace: &str, force: bool) -> Result<Self> {
        let (mut report, parcels) = (Report::default(), StagedArchives::new()?);
        let mut folder = Folder::read(location, &mut report)?;
        folder.claim(namespace, force);
        let unused = folder.pack(&location.folder.root(), &parcels, &mut report);
        folder.check_each(&mut report);
        report.conclude()?;
        Ok(Self { folder, parcels, report, unused })
    }

    fn check_references(&mut self, live: Option<&Live>) {
        self.unused.drain(..).for_each(|error| self.report.error(error));
        self.folder.check_references(live, &mut self.report);
    }

    /// The stored objects that `--delete` prunes. With `is_confined`, only those in `namespace`.
    fn leftovers(
        &mut self,
        live: &Live,
        namespace: &str,
        is_confined: bool,
    ) -> Vec<(&'static Class, ObjectName)> {
        let (names, needed) = (self.folder.names(), named_configuration(&self.folder.objects));
        let left = live.all().filter(|(class, name, stored)| {
            // The same folder may have been applied to another namespace as well.
            let is_scoped =
                is_confined || !stored["metadata"]["annotations"][annotation::SPEC_SCOPE].is_null();
            self.folder.owns(stored)
                && (name.namespace == namespace || !is_scoped)
                && !names.contains(&(class.kind.name, (*name).clone()))
        });
        // A secret's file is often left out of version control.
        let (kept, doomed): (Vec<_>, _) = left
            .map(|(class, name, _)| (class, name.clone()))
            .partition(|(class, name)| class.is_configuration() && needed.contains(name));
        for (class, name) in kept {
            self.report.warn(format_args!(
                "{} '{}' has no file, but is in use, and so is not deleted",
                class.kind.noun, name.name
            ));
        }
        doomed
    }
}

async fn checked_plan<'a>(
    session: &Session,
    Prepared { folder, parcels, report, .. }: &'a mut Prepared,
    live: &'a Live,
    adopts: bool,
    doomed: Vec<(&'static Class, ObjectName)>,
) -> Result<(Plan<'a>, &'a Folder, &'a StagedArchives)> {
    let mut plan = Plan::new(folder.writable(live, adopts, report), live, true);
    plan.delete(doomed);
    let kept = plan.bystanders(Class::of::<HttpTrigger>());
    let ledger = session.ledger().await?;
    folder.check_routes(Some(live), ledger.as_ref(), kept.map(|(_, stored)| stored), report);
    for refusal in plan.check(&session.client, parcels, report).await? {
        report.error(refusal);
    }
    report.conclude()?;
    Ok((plan, folder, parcels))
}

pub async fn validate(location: &Location, adopts: bool, global: GlobalOptions) -> Result<()> {
    let given = global.namespace_or("default");
    let server = async {
        let session = Session::open(global).await?;
        anyhow::Ok((Live::fetch(&session.client).await?, session))
    };
    let server = server.await;
    let namespace = server.as_ref().map_or(&given, |(_, session)| &session.namespace);
    let mut prepared = Prepared::of(location, namespace, false)?;
    say(format_args!("DeployUID: {}\nResources:", prepared.folder.uid));
    for class in &CLASSES {
        let own = prepared.folder.objects.iter().filter(|object| object.class.kind == class.kind);
        let is_rare = class.is::<CanaryConfig>()
            || class.is::<FunctionVersion>()
            || class.is::<FunctionAlias>();
        if let count = own.count()
            && (count > 0 || !is_rare)
        {
            say(format_args!(" * {count} {}", kinds::plural(class.kind.name)));
        }
    }
    say(format_args!(" * {} {}s", prepared.folder.uploads.len(), uploads::Upload::KIND));
    prepared.check_references(server.as_ref().ok().map(|(live, _)| live));
    match &server {
        Ok((live, session)) => {
            drop(checked_plan(session, &mut prepared, live, adopts, Vec::new()).await?)
        }
        Err(error) => {
            prepared.folder.check_routes(None, None, [].into_iter(), &mut prepared.report);
            prepared
                .report
                .warn(format_args!("only the files were checked, without a server: {error:#}"));
            prepared.report.conclude()?;
        }
    }
    say("Validation Successful");
    Ok(())
}

impl Apply {
    pub async fn run(self, session: &Session) -> Result<()> {
        if !self.watch {
            return self.once(session).await;
        }
        Folder::read(&self.location, &mut Report::default())?;
        let paths = || {
            let inner =
                std::fs::read_dir(self.location.folder.root()).into_iter().flatten().flatten();
            let mut paths: Vec<_> = inner.map(|entry| entry.path()).collect();
            paths.retain(|path| !path.ends_with(".git") && !output::goes_to(path));
            paths.sort();
            paths
        };
        let mut changes = Changes::from(&paths());
        loop {
            if let Err(error) = self.once(session).await {
                output::complain(&error);
            }
            output::note("Watching for changes, until Ctrl-C");
            while !changes.have_settled(paths).await {}
        }
    }

    async fn once(&self, session: &Session) -> Result<()> {
        let mut prepared = Prepared::of(&self.location, &session.namespace, self.force_namespace)?;
        let Prepared { folder, report, .. } = &mut prepared;
        ensure!(!self.delete || !folder.uid.is_empty(), "--delete needs the uid of a {CONFIG}");
        if self.commitlabel {
            commit::label(&mut folder.objects, &self.location.folder.specdir)?;
        }
        if let Some(signer) = self.sign_key.as_deref().map(read_key).transpose()? {
            for object in &mut folder.objects {
                if let Err(error) = uploads::sign(object, &signer) {
                    report.refuse(object, "spec", error.to_string());
                }
            }
        }
        let live = Live::fetch(&session.client).await?;
        if self.validation {
            prepared.check_references(Some(&live));
        }
        let doomed = if self.delete {
            prepared.leftovers(&live, &session.namespace, self.force_namespace)
        } else {
            Vec::new()
        };
        let (plan, folder, parcels) =
            checked_plan(session, &mut prepared, &live, self.allowconflicts, doomed).await?;
        if self.dry_run {
            plan.describe();
            return Ok(());
        }
        plan.carry_out(session, parcels).await?;
        if plan.is_empty() {
            say("Everything up to date.");
        }
        if self.wait { plan.await_outcome(session, &folder.objects, &[]).await } else { Ok(()) }
    }
}
