//! Access rules that are misspelt or misplaced. Passed over, each would leave a route open.

use super::{Findings, annotation_field};
use crate::access::RULES;
use crate::{HttpTrigger, ObjectMeta, annotation};

/// Under our own prefix, an unknown name with one of these words means the rule beside it.
const HINTS: [(&str, &str); 14] = [
    ("jw", "jwt-secret"),
    ("bearer", "jwt-secret"),
    ("basic", "basic-auth-secret"),
    ("passw", "basic-auth-secret"),
    ("authsecret", "basic-auth-secret"),
    ("authtype", "basic-auth-secret"),
    ("auth", "auth-url"),
    ("deny", "deny-source-range"),
    ("blacklist", "deny-source-range"),
    ("whitelist", "allow-source-range"),
    ("allow", "allow-source-range"),
    ("source", "allow-source-range"),
    ("limit", "limit-rps"),
    ("rps", "limit-rps"),
];

/// The rule that a key is, or looks like. Other tools' keys are theirs to judge.
fn meant_by(key: &str) -> Option<&'static str> {
    let bare = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let (is_ours, name) = match key.rsplit_once('/') {
        Some((prefix, name)) => {
            let is_near = |ours| {
                let word = |word: &str| strsim::damerau_levenshtein(&bare(word), ours) <= 1;
                prefix.split(['.', '/']).any(word)
            };
            (is_near("fissile") || is_near("fission")).then_some(())?;
            (is_near("fissile"), bare(name))
        }
        None => match bare(key).strip_prefix("fissile") {
            Some(name) => (true, name.to_owned()),
            None => (false, bare(key)),
        },
    };
    let slips = RULES.map(|(rule, _)| (strsim::damerau_levenshtein(&name, &bare(rule)), rule));
    let nearest = slips.into_iter().min().filter(|(slips, _)| *slips <= 1 + usize::from(is_ours));
    let hinted = || HINTS.iter().find(|(word, _)| name.contains(word)).map(|(_, rule)| *rule);
    nearest
        .map(|(_, rule)| rule)
        .or_else(|| hinted().filter(|_| is_ours))
        .filter(|_| !name.starts_with("author") || name.starts_with("authoriz"))
}

/// The access rule that a key of ours looks like, for an object that takes none.
pub(crate) fn misplaced_rule(key: &str) -> Option<&'static str> {
    meant_by(key).filter(|_| key.to_ascii_lowercase().contains("fissile"))
}

fn key_of(rule: &str) -> String {
    format!("{}{rule}", annotation::PREFIX)
}

impl Findings {
    pub(super) fn access_rules_of_route(&mut self, route: &HttpTrigger) {
        let metadata = &route.metadata;
        for (key, rule) in metadata.annotations.keys().filter_map(|key| Some((key, meant_by(key)?)))
        {
            if *key != key_of(rule) {
                let message = format!("is not an access rule; did you mean '{}'?", key_of(rule));
                self.error(&annotation_field(key), message);
            }
        }
        let has = |rule| metadata.annotations.contains_key(&key_of(rule));
        for (rule, needed) in RULES.into_iter().filter_map(|(rule, needed)| Some((rule, needed?))) {
            if has(rule) && !has(needed) {
                let message = format!("guards nothing without '{}'", key_of(needed));
                self.error(&annotation_field(&key_of(rule)), message);
            }
        }
        self.misplaced("metadata.labels", metadata.labels.keys());
        self.misplaced(
            "spec.ingressconfig.annotations",
            route.spec.ingressconfig.annotations.keys(),
        );
    }

    /// `fn create --url ... --annotation ...` annotates the function, and not its route.
    pub(super) fn access_rules_of_function(&mut self, metadata: &ObjectMeta) {
        self.misplaced("metadata.annotations", metadata.annotations.keys());
        self.misplaced("metadata.labels", metadata.labels.keys());
    }

    fn misplaced<'a>(&mut self, part: &str, keys: impl Iterator<Item = &'a String>) {
        for (key, rule) in keys.filter_map(|key| Some((key, misplaced_rule(key)?))) {
            let message =
                format!("guards nothing here: give the route the annotation '{}'", key_of(rule));
            self.error(&format!("{part}.{key}"), message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_told_from_the_keys_of_other_tools_and_our_other_settings() {
        for (key, rule) in [
            ("fissile/jwt_secret", "jwt-secret"),
            ("fissile.io/jwt-secret", "jwt-secret"),
            ("fisile/JWT-Secret", "jwt-secret"),
            ("fission.io/jwt-secret", "jwt-secret"),
            ("fissile.jwt-secret", "jwt-secret"),
            ("jwt-secret", "jwt-secret"),
            ("fissile/jwt", "jwt-secret"),
            ("fissile/basic-auth", "basic-auth-secret"),
            ("fissile/whitelist-source-range", "allow-source-range"),
            ("fissile/allow-source-ranges", "allow-source-range"),
            ("fissile/rate-limit", "limit-rps"),
        ] {
            assert_eq!(meant_by(key), Some(rule), "{key}");
        }
        for key in [
            "nginx.ingress.kubernetes.io/auth-url",
            "fission-uid",
            "author",
            "fissile/author",
            "fissile/pin-header",
            "fissile/async-header",
            annotation::APPLIED_FUNCTIONS,
            annotation::CANARY_WEIGHTS,
            annotation::KEEP_PATH,
            annotation::MAX_REQUESTS,
            annotation::SPEC_SCOPE,
        ] {
            assert_eq!(meant_by(key), None, "{key}");
        }
    }
}
