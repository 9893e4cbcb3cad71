//! `fissile function dlq`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::Session;
use crate::output::{self, Format, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    List {
        #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
        #[command(flatten)]
        scope: LetterScope,
    },
    /// Print one whole, with its body in base64
    Show {
        #[arg(long)]
        id: String,
        /// [default: json]
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
        #[command(flatten)]
        scope: LetterScope,
    },
    /// Deliver dead letters again, as async calls
    Redrive {
        /// Repeatable
        #[arg(long, required_unless_present = "all", conflicts_with = "all")]
        id: Vec<String>,
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        scope: LetterScope,
    },
    /// Delete dead letters for good
    Purge {
        /// Only this one; repeatable [default: all]
        #[arg(long, conflicts_with = "all")]
        id: Vec<String>,
        #[arg(long, hide = true)]
        all: bool,
        #[command(flatten)]
        scope: LetterScope,
    },
}

/// Which dead letters a command is about.
#[derive(clap::Args)]
pub struct LetterScope {
    /// Only those from async, timer, mq or watch
    #[arg(long, value_name = "SOURCE")]
    queue: Option<String>,
    /// Those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl LetterScope {
    /// With a body it is a POST.
    async fn ask(
        &self,
        session: &Session,
        action: &str,
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Value> {
        let namespace = if self.all_namespaces { "" } else { &session.namespace };
        let scope = [("namespace", namespace), ("queue", self.queue.as_deref().unwrap_or(""))];
        Ok(session.client.dead_letters(action, &[&scope, query].concat(), body).await?)
    }

    async fn list(&self, session: &Session, limit: usize) -> Result<(Vec<Value>, bool)> {
        let (mut letters, mut token) = (Vec::new(), String::new());
        loop {
            let query = [("limit", &*(limit - letters.len()).to_string()), ("token", &token)];
            let page = self.ask(session, "list", &query, None).await?;
            letters.extend(page["messages"].as_array().into_iter().flatten().cloned());
            token = page["nextToken"].as_str().unwrap_or_default().into();
            if token.is_empty() || letters.len() >= limit {
                return Ok((letters, !token.is_empty()));
            }
        }
    }

    /// Without ids, it is done to all.
    async fn act(&self, session: &Session, action: &str, done: &str, ids: &[String]) -> Result<()> {
        let body = if ids.is_empty() { json!({ "all": true }) } else { json!({ "ids": ids }) };
        let count =
            self.ask(session, action, &[], Some(body)).await?["count"].as_u64().unwrap_or(0);
        ensure!(count > 0 || ids.is_empty(), "dead letter '{}' not found", ids.join("', '"));
        say(format_args!("{count} dead letter{} {done}", if count == 1 { "" } else { "s" }));
        Ok(())
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { limit, output, scope } => {
                let (letters, has_more) = scope.list(session, limit as usize).await?;
                if !output::structured(output, &letters)? {
                    table(&letters, output.is_some());
                }
                if has_more {
                    output::note("There are more: raise --limit to see them.");
                }
                Ok(())
            }
            Self::Show { id, output, scope } => {
                let letter = scope.ask(session, "show", &[("id", &id)], None).await?;
                let format = output.filter(|it| *it == Format::Yaml).unwrap_or(Format::Json);
                output::structured(Some(format), &letter).map(drop)
            }
            Self::Redrive { id, scope, .. } => scope.act(session, "redrive", "redriven", &id).await,
            Self::Purge { id, scope, .. } => scope.act(session, "purge", "purged", &id).await,
        }
    }
}

fn table(letters: &[Value], is_wide: bool) {
    let count = if is_wide { 7 } else { 6 };
    let members = ["id", "namespace", "function", "reason", "attempts", "diedAt", "queue"];
    let columns = ["ID", "NAMESPACE", "FUNCTION", "REASON", "ATTEMPTS", "DIED", "QUEUE"];
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let row = |letter: &Value| members[..count].iter().map(|name| cell(&letter[name])).collect();
    output::table(&columns[..count], letters.iter().map(row));
}
