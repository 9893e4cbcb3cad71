//! What a call goes to: a function `f`, or one of its aliases or versions, as in `f:prod` and `f:f-v3`.
//!
//! Routers and the executor run a version as a function of its own, under such a name.

use crate::ObjectName;
use crate::validate::is_label;

/// The function, and the alias or version if there is one.
pub fn split(callee: &str) -> (&str, Option<&str>) {
    callee.split_once(':').map_or((callee, None), |(function, rest)| (function, Some(rest)))
}

pub fn join(function: &str, qualifier: &str) -> String {
    format!("{function}:{qualifier}")
}

pub fn is_valid(callee: &str) -> bool {
    let (function, qualifier) = split(callee);
    is_label(function) && qualifier.is_none_or(|it| is_label(it) || is_version_of(function, it))
}

pub fn version_name(function: &str, sequence: i64) -> String {
    format!("{function}-v{sequence}")
}

/// Whether a name is one that the function's versions have. No alias of it may be called so.
pub fn is_version_of(function: &str, name: &str) -> bool {
    let number = name.strip_prefix(function).and_then(|rest| rest.strip_prefix("-v"));
    number.is_some_and(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The callee of the version that has this name.
pub fn of_version(version: &ObjectName) -> ObjectName {
    let function = version.name.rsplit_once("-v").map_or("", |(function, _)| function);
    ObjectName::new(&version.namespace, &join(function, &version.name))
}

/// As in "alias 'prod' of function 'f'".
pub fn describe(callee: &str) -> String {
    match split(callee) {
        (function, None) => format!("function '{function}'"),
        (function, Some(name)) => {
            let noun = if is_version_of(function, name) { "version" } else { "alias" };
            format!("{noun} '{name}' of function '{function}'")
        }
    }
}

impl ObjectName {
    /// Of a callee.
    pub fn function(&self) -> Self {
        Self::new(&self.namespace, split(&self.name).0)
    }

    /// A callee's alias or version.
    pub fn qualifier(&self) -> Option<&str> {
        split(&self.name).1
    }

    /// The callee that is this function's alias or version.
    pub fn qualified(&self, qualifier: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: join(&self.name, qualifier) }
    }
}

/// The function that a stored version or alias is of, if calls can go to that.
pub fn function_in(json: &str) -> Option<String> {
    let object: serde_json::Value = serde_json::from_str(json).ok()?;
    let is_resolved =
        object["spec"]["sequence"].is_i64() || object["status"]["resolvedVersion"].is_string();
    object["spec"]["functionName"].as_str().filter(|_| is_resolved).map(String::from)
}

/// Says that there is none to call.
pub fn missing(callee: &str) -> String {
    let (function, qualifier) = split(callee);
    let is_alias = qualifier.is_some_and(|name| !is_version_of(function, name));
    format!(
        "{} does not exist{}",
        describe(callee),
        if is_alias { ", or is not resolved" } else { "" }
    )
}
