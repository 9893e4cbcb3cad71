//! `list` and `get`, the same for every kind, and the tables of conditions and instances.

use anyhow::Result;
use fissile_model::report::{InstanceInfo, InstanceState};
use fissile_model::{Conditions, Function, Resource};

use super::Session;
use super::flags::Shown;
use crate::output::{self, Format};

pub trait Tabular: Resource {
    const COLUMNS: &[&str];

    /// One more, for `-o wide`.
    const WIDE_COLUMN: Option<&str> = None;

    fn row(&self) -> Vec<String>;

    fn wide_cell(&self) -> Option<String> {
        None
    }
}

#[derive(clap::Args)]
pub struct Listing {
    /// List every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Listing {
    pub async fn print<R: Tabular>(
        &self,
        session: &Session,
        wanted: impl Fn(&R) -> bool,
    ) -> Result<()> {
        let namespace = (!self.all_namespaces).then_some(session.namespace.as_str());
        let (mut stored, mut objects) = (Vec::new(), Vec::new());
        for json in session.client.list_json::<R>(namespace).await? {
            let object = R::from_value(json.clone())?;
            if wanted(&object) {
                stored.push(json);
                objects.push(object);
            }
        }
        if !output::structured(self.output, &stored)? {
            let wide = self.output.is_some();
            let more = R::WIDE_COLUMN.into_iter().chain(["AGE"]).filter(|_| wide);
            let columns: Vec<_> = R::COLUMNS.iter().copied().chain(more).collect();
            let row = |object: &R| {
                let age = age(&object.metadata().creation_timestamp);
                let more = object.wide_cell().into_iter().chain([age]).filter(|_| wide);
                object.row().into_iter().chain(more).collect()
            };
            output::table(&columns, objects.iter().map(row));
        }
        Ok(())
    }
}

impl Shown {
    /// Prints the object as JSON or YAML if that was asked for, and else returns it.
    pub async fn unless_printed<R: Resource>(&self, session: &Session) -> Result<Option<R>> {
        let json = session.client.get_json::<R>(&session.name(&self.name)).await?;
        Ok(if output::structured(self.output, &json)? { None } else { Some(R::from_value(json)?) })
    }

    pub async fn print_instances<R: Resource>(
        &self,
        session: &Session,
        wanted: impl Fn(&InstanceInfo) -> bool,
    ) -> Result<()> {
        let mut instances = session.client.instances::<R>(&session.name(&self.name)).await?;
        instances.retain(wanted);
        if !output::structured(self.output, &instances)? {
            instance_table::<R>(&instances);
        }
        Ok(())
    }
}

/// An environment's lacks the last two columns.
pub fn instance_table<R: Resource>(instances: &[InstanceInfo]) {
    let rows = instances.iter().map(|info| {
        let status = if info.state == InstanceState::Draining { "Terminating" } else { "Running" };
        let (managed, served) =
            (info.state == InstanceState::Warm, info.state == InstanceState::Running);
        let kind = info.executor_type.as_str();
        let cells = [
            &info.name,
            &info.namespace,
            "1/1",
            status,
            &info.address,
            kind,
            &managed.to_string(),
            &served.to_string(),
            &or_none(&info.version),
        ];
        cells.map(String::from).into()
    });
    let columns = [
        "NAME",
        "NAMESPACE",
        "READY",
        "STATUS",
        "IP",
        "EXECUTORTYPE",
        "MANAGED",
        "SERVED",
        "VERSION",
    ];
    output::table(&columns[..if R::KIND == Function::KIND { 9 } else { 7 }], rows);
}

pub fn or_none(cell: &str) -> String {
    if cell.is_empty() { "<none>" } else { cell }.into()
}

pub fn ready(conditions: &Conditions) -> String {
    conditions.get("Ready").map_or("<none>".into(), |condition| condition.status.clone())
}

/// Of a message, only its last line: that of a traceback names the error.
pub fn condition_table(conditions: &Conditions) {
    let rows = conditions.0.iter().map(|condition| {
        let message = condition.message.lines().last().unwrap_or("");
        [
            &condition.r#type,
            &condition.status,
            &condition.reason,
            message,
            &condition.last_transition_time,
        ]
        .map(String::from)
        .into()
    });
    output::table(&["TYPE", "STATUS", "REASON", "MESSAGE", "LASTTRANSITION"], rows);
}

pub fn age(created: &str) -> String {
    let Ok(created) = created.parse::<jiff::Timestamp>() else { return "<unknown>".into() };
    match (jiff::Timestamp::now().as_second() - created.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
