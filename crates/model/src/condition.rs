//! The standard Kubernetes condition list.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
}

impl Condition {
    /// `holds` is `None` while it is not known.
    pub fn new(r#type: &str, holds: Option<bool>, reason: &str, message: &str) -> Self {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        Self {
            r#type: r#type.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }
}

/// Conditions, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    /// Sets a condition. Its transition time moves only when its status does.
    pub fn set(&mut self, mut condition: Condition, now: jiff::Timestamp) {
        condition.last_transition_time = match self.get(&condition.r#type) {
            Some(old) if old.status == condition.status => old.last_transition_time.clone(),
            _ => format!("{now:.0}"),
        };
        match self.0.iter_mut().find(|old| old.r#type == condition.r#type) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition.r#type != r#type);
    }
}
