//! How far a watch has come, and what it has seen. With the latter it can tell what has changed
//! when the API server no longer has the events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MOST_KNOWN: usize = 10_000;
pub(super) const ADDED: &str = "ADDED";
pub(super) const MODIFIED: &str = "MODIFIED";
pub(super) const DELETED: &str = "DELETED";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// The collection and the selector. With others the watch starts afresh.
    pub subject: String,
    /// Empty when a list is needed.
    pub version: String,
    /// The name and the version of each object, by uid. Those past the bound count as new in a list.
    pub known: BTreeMap<String, (String, String)>,
}

pub(super) fn member<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"][name].as_str().unwrap_or_default()
}

impl Checkpoint {
    pub fn note(&mut self, event: &str, object: &Value) {
        let uid = member(object, "uid");
        if event == DELETED {
            self.known.remove(uid);
        } else if self.known.len() < MOST_KNOWN || self.known.contains_key(uid) {
            let state = (member(object, "name").into(), member(object, "resourceVersion").into());
            self.known.insert(uid.into(), state);
        }
    }

    /// The event that an object in a list stands for.
    pub fn news(&self, object: &Value) -> Option<&'static str> {
        match self.known.get(member(object, "uid")) {
            None => Some(ADDED),
            Some((_, version)) => {
                (version != member(object, "resourceVersion")).then_some(MODIFIED)
            }
        }
    }

    /// What is left of the objects for whose uid and name `is_gone` holds.
    pub fn gone(&self, namespace: &str, is_gone: impl Fn(&str, &str) -> bool) -> Vec<Value> {
        let gone = self.known.iter().filter(|(uid, (name, _))| is_gone(uid, name));
        gone.map(|(uid, (name, version))| {
            json!({ "metadata": {
                "name": name, "namespace": namespace, "uid": uid, "resourceVersion": version,
            }})
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(uid: &str, version: &str) -> Value {
        json!({ "metadata": { "name": "n", "namespace": "a", "uid": uid, "resourceVersion": version } })
    }

    #[test]
    fn a_new_list_gives_only_what_has_changed() {
        let mut checkpoint = Checkpoint::default();
        for (event, uid) in [(ADDED, "same"), (ADDED, "edited"), (ADDED, "lost"), (ADDED, "ended")]
        {
            checkpoint.note(event, &object(uid, "1"));
        }
        checkpoint.note(DELETED, &object("ended", "2"));
        let list = [object("same", "1"), object("edited", "5"), object("new", "6")];
        assert_eq!(
            list.each_ref().map(|it| checkpoint.news(it)),
            [None, Some(MODIFIED), Some(ADDED)]
        );
        let is_gone = |uid: &str, _: &str| list.iter().all(|it| member(it, "uid") != uid);
        assert_eq!(checkpoint.gone("a", is_gone), [object("lost", "1")]);
    }
}
