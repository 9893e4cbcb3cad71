//! A route that is yet to be stored. Unless its user names it, it is named after its function.

use anyhow::Result;
use fissile_client::Error;
use fissile_model::{HttpTrigger, HttpTriggerSpec};

use crate::client::Session;
use crate::client::session::MOST_CONFLICTS;

pub struct NewRoute {
    pub trigger: HttpTrigger,
    /// What its name is made from, if none was given.
    stem: Option<String>,
}

/// `stem`, or else the first free one of `stem-2`, `stem-3` and so on.
async fn free_name(session: &Session, stem: &str) -> Result<String> {
    if !session.exists::<HttpTrigger>(stem).await? {
        return Ok(stem.into());
    }
    let taken: std::collections::HashSet<_> =
        session.all::<HttpTrigger>().await?.into_iter().map(|it| it.metadata.name).collect();
    let mut names = (2..=taken.len() + 2).map(|number| format!("{stem}-{number}"));
    Ok(names.find(|name| !taken.contains(name)).unwrap_or_default())
}

impl NewRoute {
    /// It takes GET, and has no path yet.
    pub async fn blank(session: &Session, name: Option<String>, function: &str) -> Result<Self> {
        let name = name.filter(|name| !name.is_empty());
        let (function, _) = fissile_model::callee::split(function);
        // A function's name that is wrong is reported once, as such.
        let stem = if fissile_model::validate::is_label(function) { function } else { "route" };
        let stem = name.is_none().then(|| stem.to_owned());
        let name = match &stem {
            Some(stem) => free_name(session, stem).await?,
            None => name.unwrap_or_default(),
        };
        let spec = HttpTriggerSpec { methods: vec!["GET".into()], ..HttpTriggerSpec::default() };
        Ok(Self { trigger: HttpTrigger::new(session.metadata(&name), spec), stem })
    }

    /// Returns its name, which is another if someone has taken that meanwhile.
    pub async fn create(&self, session: &Session) -> Result<String> {
        let mut trigger = self.trigger.clone();
        for stem in std::iter::repeat_n(&self.stem, MOST_CONFLICTS).flatten() {
            match session.create(&trigger).await {
                Err(error)
                    if error
                        .downcast_ref::<Error>()
                        .is_some_and(|it| it.has_reason("AlreadyExists")) =>
                {
                    trigger.metadata.name = free_name(session, stem).await?
                }
                outcome => return Ok(outcome?.name),
            }
        }
        Ok(session.create(&trigger).await?.name)
    }
}
