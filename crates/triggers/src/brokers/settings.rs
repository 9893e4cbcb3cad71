//! A broker's address, credentials and options, as text by name.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use fissile_model::{parse_duration, setting_key};

use crate::status::Problem;

/// It has no `Debug`, and its errors never quote a value, which may be a secret.
#[derive(Clone, Default, PartialEq)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Each file of a mounted Secret is a setting.
    pub fn from_folder(folder: &Path) -> io::Result<Self> {
        let mut settings = Self::default();
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str())
                && path.is_file()
            {
                settings = settings.with(name, &String::from_utf8_lossy(&std::fs::read(&path)?));
            }
        }
        Ok(settings)
    }

    /// A file's last line break is no part of its value.
    #[must_use]
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0.insert(setting_key(name), value.trim_end_matches(['\r', '\n']).into());
        self
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&setting_key(name)).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str, Problem> {
        let missing = || format!("{name} is required, in the trigger's metadata or its secret");
        self.get(name).ok_or_else(|| Problem::settings(missing()))
    }

    /// The first is the default.
    pub(crate) fn choice(&self, name: &str, all: &[&'static str]) -> Result<&'static str, Problem> {
        let given = self.get(name).map(setting_key);
        let found = all.iter().find(|it| given.as_ref().is_none_or(|key| *key == setting_key(it)));
        let wrong = || Problem::settings(format!("{name} must be one of {}", all.join(", ")));
        found.copied().ok_or_else(wrong)
    }

    pub(crate) fn switch(&self, name: &str) -> Result<bool, Problem> {
        let word = self.choice(name, &["disable", "enable", "false", "true"])?;
        Ok(["enable", "true"].contains(&word))
    }

    /// Whether TLS is asked for, by name or by a certificate.
    pub(crate) fn wants_tls(&self) -> Result<bool, Problem> {
        match self.get("tls") {
            Some(_) => self.switch("tls"),
            None => Ok(self.get("ca").or(self.get("cert")).is_some()),
        }
    }

    /// How long a message stays with a consumer that does not extend its hold.
    pub(crate) fn lease(&self, name: &str, unset: Duration) -> Result<Duration, Problem> {
        let Some(text) = self.get(name) else { return Ok(unset) };
        let given = text.parse().ok().map(Duration::from_secs).or_else(|| parse_duration(text));
        let wrong = || Problem::settings(format!("{name} must be a duration from 1s to 24h"));
        given.filter(|term| (1..=24 * 3600).contains(&term.as_secs())).ok_or_else(wrong)
    }
}
