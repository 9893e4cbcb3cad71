//! `fissile function history` and `rollback`.

use anyhow::Result;
use fissile_model::api::{self, RolledBack};
use fissile_model::{Function, FunctionAlias, HistoryEntry};

use crate::client::callee::{alias_of, version_name, warn_if_pinned};
use crate::client::flags::{Patience, Shown};
use crate::client::{Session, canary};
use crate::output::{self, say};

pub async fn list(session: &Session, shown: &Shown) -> Result<()> {
    let history = session.get::<Function>(&shown.name).await?.status.history;
    if output::structured(shown.output, &history)? {
        return Ok(());
    }
    let serving = history.last().map(|entry| entry.revision);
    let digests =
        Vec::from_iter(history.iter().map(|entry| (entry.revision, entry.snapshot.digest())));
    let row = |HistoryEntry { revision, time, author, changes, snapshot }| {
        let own = snapshot.digest();
        let same = digests.iter().find(|(other, digest)| *other < revision && *digest == own);
        let same = same.map(|(other, _)| other.to_string()).unwrap_or_default();
        let or_dash = |cell: String| if cell.is_empty() { "-".into() } else { cell };
        let mark = if serving == Some(revision) { "*" } else { "" };
        vec![
            format!("{revision}{mark}"),
            time,
            or_dash(author),
            or_dash(changes.join(",")),
            or_dash(same),
        ]
    };
    output::table(&["REVISION", "TIME", "BY", "CHANGES", "SAME-AS"], history.into_iter().map(row));
    Ok(())
}

/// A number stands for a revision, and `v3` for a version.
pub(super) fn revision_or_version(function: &str, given: &str) -> String {
    if given.starts_with('v') { version_name(function, given) } else { given.into() }
}

#[derive(clap::Args)]
pub struct Rollback {
    #[arg(long)]
    name: String,
    /// Move this alias, and leave the function as it is
    #[arg(long, value_name = "NAME")]
    alias: Option<String>,
    /// A version or, without --alias, the number of a revision [default: the previous one]
    #[arg(long, value_name = "WHICH")]
    to: Option<String>,
    /// Take the alias from the spec folder that it belongs to
    #[arg(long, requires = "alias")]
    detach: bool,
    /// It always waits
    #[arg(long, hide = true)]
    wait: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Rollback {
    pub async fn run(self, session: &Session) -> Result<()> {
        // An unset variable in a script must not roll back something else than was meant.
        anyhow::ensure!(self.to.as_deref() != Some(""), "--to is empty");
        let rolling = async {
            match (&self.alias, fissile_model::callee::split(&self.name)) {
                (Some(alias), _) => self.alias(session, &self.name, alias).await,
                (None, (function, Some(alias))) => self.alias(session, function, alias).await,
                (None, (_, None)) => self.function(session).await,
            }
        };
        self.patience.limit("the rollback goes on", rolling).await
    }

    async fn function(&self, session: &Session) -> Result<()> {
        let name = &self.name;
        let RolledBack { from, to } = match canary::end_for(session, name).await? {
            Some(version) if self.to.is_none() => {
                let serving = session.get::<Function>(name).await?.status.history.pop();
                RolledBack {
                    from: version,
                    to: serving.map_or(name.clone(), |it| it.revision.to_string()),
                }
            }
            _ => {
                let to = revision_or_version(name, self.to.as_deref().unwrap_or_default());
                session
                    .client
                    .roll_back::<Function>(
                        &session.name(name),
                        &api::Rollback { to, detach: false },
                    )
                    .await?
            }
        };
        say(format_args!("function '{name}' rolled back: {from} -> {to}"));
        warn_if_pinned(session, name, "give --alias to roll an alias back").await
    }

    async fn alias(&self, session: &Session, function: &str, name: &str) -> Result<()> {
        alias_of(session, function, name).await?;
        let how = api::Rollback {
            to: version_name(function, self.to.as_deref().unwrap_or_default()),
            detach: self.detach,
        };
        let RolledBack { from, to } =
            session.client.roll_back::<FunctionAlias>(&session.name(name), &how).await?;
        say(format_args!("function alias '{name}' rolled back: {from} -> {to}"));
        let conditions = session.get::<FunctionAlias>(name).await?.status.conditions;
        if let Some(drift) = conditions.get(FunctionAlias::DRIFT).filter(|it| it.status == "True") {
            say(format_args!("WARNING: {}, and a rollback does not undo that", drift.message));
        }
        Ok(())
    }
}
