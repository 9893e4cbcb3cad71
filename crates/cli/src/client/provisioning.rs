//! The flags for provisioned instances, which functions and aliases share.

use anyhow::{Result, ensure};
use fissile_model::{Provisioning, Window};

#[derive(clap::Args)]
pub struct Provisioned {
    /// poolmgr: instances that are kept loaded. 0 removes them, and the schedules
    #[arg(long, value_name = "N")]
    provisioned_concurrency: Option<u32>,
    /// Another number for a while, as 'name=day;start=0 8 * * *;duration=10h;target=5'. Repeatable; they replace the old ones, and "" removes those
    #[arg(long, value_name = "WINDOW", value_parser = window)]
    provisioned_schedule: Vec<Schedule>,
}

#[derive(Clone)]
struct Schedule(Option<Window>);

fn window(text: &str) -> Result<Schedule, String> {
    if text.is_empty() {
        return Ok(Schedule(None));
    }
    const KEYS: [&str; 4] = ["name", "start", "duration", "target"];
    let mut values = [None; 4];
    for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').unwrap_or((part, ""));
        let at = KEYS.iter().position(|known| *known == key.trim());
        let at =
            at.ok_or_else(|| format!("'{key}' is not one of its keys: {}", KEYS.join(", ")))?;
        if values[at].replace(value.trim()).is_some() {
            return Err(format!("it has {key} twice"));
        }
    }
    let value = |at: usize| {
        values[at].filter(|it| !it.is_empty()).ok_or_else(|| format!("it lacks {}=", KEYS[at]))
    };
    let target =
        value(3)?.parse::<u32>().map_err(|_| "its target must be a number of instances")?;
    let (name, start, duration) = (value(0)?.into(), value(1)?.into(), value(2)?.into());
    Ok(Schedule(Some(Window { name, start, duration, target: target.into() })))
}

impl Provisioned {
    pub fn is_given(&self) -> bool {
        self.provisioned_concurrency.is_some() || !self.provisioned_schedule.is_empty()
    }

    pub fn apply(&self, provisioning: &mut Option<Provisioning>) -> Result<()> {
        match self.provisioned_concurrency {
            Some(0) => *provisioning = None,
            Some(target) => provisioning.get_or_insert_default().target = target.into(),
            None => {}
        }
        let windows =
            Vec::from_iter(self.provisioned_schedule.iter().filter_map(|it| it.0.clone()));
        ensure!(
            provisioning.is_some() || windows.is_empty(),
            "--provisioned-schedule needs --provisioned-concurrency of 1 or more"
        );
        if let Some(provisioning) =
            provisioning.as_mut().filter(|_| !self.provisioned_schedule.is_empty())
        {
            provisioning.windows = windows;
        }
        Ok(())
    }
}
