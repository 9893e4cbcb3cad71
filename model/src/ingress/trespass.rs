//! Keeps a namespace from taking requests that another already serves.
//!
//! A route trespasses if it is newer than one of another namespace, may match a request of that
//! one, and would go before it. Where expressions leave that in doubt, it is taken to be so.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::clash::{Claim, Extent, Holder};
use super::plan::wildcard_of;
use crate::path::{Reach, Segment};

/// Who serves what.
#[derive(Default)]
pub struct Territory<'a> {
    /// The claims that stand, by their host.
    hosts: HashMap<&'a str, Host<'a>>,
    /// Each trespasser, with what it would have taken from.
    refused: HashMap<*const Claim, &'a Claim>,
}

#[derive(Default)]
struct Host<'a> {
    /// By [`Extent::start`].
    claims: BTreeMap<String, Vec<&'a Claim>>,
    namespaces: HashSet<&'a str>,
    /// By an Ingress, so that no wider route answers on it.
    is_named: bool,
}

impl<'a> Territory<'a> {
    pub fn of(claims: impl Iterator<Item = &'a Claim>) -> Self {
        let (mut territory, mut oldest_first) = (Self::default(), Vec::from_iter(claims));
        oldest_first.sort_by_key(|claim| &claim.seniority);
        for claim in oldest_first {
            if let Some(victim) = territory.victim_of(claim) {
                territory.refused.insert(claim, victim);
                continue;
            }
            let host = territory.hosts.entry(&claim.shape.host).or_default();
            host.claims.entry(claim.extent.start()).or_default().push(claim);
            host.namespaces.insert(&claim.namespace);
            host.is_named |= claim.kind != Holder::Trigger;
        }
        territory
    }

    /// Its victim, if it has one. `claim` is the very one that this was made of.
    pub fn trespass(&self, claim: &Claim) -> Option<&'a Claim> {
        self.refused.get(&std::ptr::from_ref(claim)).copied()
    }

    /// Whether other namespaces serve this host, and this one does not.
    pub fn is_foreign(&self, host: &str, namespace: &str) -> bool {
        let served = self.hosts.get(host).or_else(|| self.hosts.get(&*wildcard_of(host)?));
        served.is_some_and(|host| {
            !host.namespaces.contains(namespace)
                && !host.all().any(|claim| claim.is_open_to(namespace))
        })
    }

    /// The hosts below a wildcard that are foreign to a namespace.
    pub fn foreign_below(&self, wildcard: &str, namespace: &str) -> impl Iterator<Item = &'a str> {
        let domain = wildcard.strip_prefix("*.");
        let is_below =
            move |host: &&str| *host != wildcard && host.split_once('.').map(|it| it.1) == domain;
        let hosts = domain.into_iter().flat_map(|_| self.hosts.keys().copied());
        hosts.filter(is_below).filter(move |host| self.is_foreign(host, namespace))
    }

    fn victim_of(&self, new: &Claim) -> Option<&'a Claim> {
        let name = &*new.shape.host;
        let own = self.hosts.get(name);
        let is_closed = |claim: &&Claim| !claim.is_open_to(&new.namespace);
        let mut rivals = Vec::new();
        if let Some(host) = own.filter(|host| host.has_others(new)) {
            rivals.extend(host.near(new));
        }
        if !name.is_empty() && !own.is_some_and(|host| host.is_named) {
            let wildcard = wildcard_of(name).and_then(|wildcard| self.hosts.get(&*wildcard));
            match (new.kind, wildcard) {
                (Holder::Trigger, _) => {
                    let wider = wildcard.or_else(|| self.hosts.get(""));
                    rivals.extend(
                        wider
                            .filter(|host| host.has_others(new))
                            .into_iter()
                            .flat_map(|host| host.near(new)),
                    );
                }
                // To name a host takes all its paths from a wildcard. A route without a host lays no
                // claim to any name.
                (_, Some(wildcard)) if let Some(victim) = wildcard.all().find(is_closed) => {
                    return Some(victim);
                }
                _ => {}
            }
        }
        let is_shielded = |victim: &Claim| {
            let mut friends =
                own.into_iter().flat_map(|host| host.near(new)).filter(|it| !is_closed(it));
            friends.any(|friend| friend.covers(new) && friend.goes_before(victim))
        };
        let taken = rivals
            .into_iter()
            .filter(is_closed)
            .filter(|old| new.takes_from(old) && !is_shielded(old));
        taken.min_by_key(|old| &old.seniority)
    }
}

impl<'a> Host<'a> {
    fn has_others(&self, claim: &Claim) -> bool {
        self.namespaces.len() > usize::from(self.namespaces.contains(&*claim.namespace))
    }

    fn all(&self) -> impl Iterator<Item = &'a Claim> {
        self.claims.values().flatten().copied()
    }

    /// Those whose paths start as this one's do.
    fn near(&self, claim: &Claim) -> impl Iterator<Item = &'a Claim> {
        let start = claim.extent.start();
        let ends = (0..start.len()).filter(|end| start.is_char_boundary(*end));
        let shorter: Vec<_> = ends.filter_map(|end| self.claims.get(&start[..end])).collect();
        let longer =
            self.claims.range(start.clone()..).take_while(move |(key, _)| key.starts_with(&start));
        shorter.into_iter().chain(longer.map(|(_, claims)| claims)).flatten().copied()
    }
}

impl Claim {
    fn is_open_to(&self, namespace: &str) -> bool {
        self.is_the_installs
            || self.namespace == namespace
            || self.shared_with.iter().any(|it| it == "*" || it == namespace)
    }

    fn takes_from(&self, old: &Self) -> bool {
        let wins = match (self.kind, old.kind) {
            // Its rules apply to all functions below it, however specific their routes are.
            (Holder::Entrance, Holder::Trigger) => !self.is_the_installs,
            // What goes through it is judged between the triggers.
            (Holder::Trigger, Holder::Entrance) => false,
            _ => self.goes_before(old),
        };
        wins && self.methods.overlaps(old.methods) && self.extent.overlaps(&old.extent)
    }

    /// For a request that both match, and not counting their ages.
    fn goes_before(&self, other: &Self) -> bool {
        let host = |claim: &Self| match &*claim.shape.host {
            "" => 0,
            name => 1 + u8::from(!name.starts_with('*')),
        };
        match (self.kind, other.kind) {
            _ if host(self) != host(other) => host(self) > host(other),
            (Holder::Fallback, _) => false,
            (_, Holder::Fallback) => true,
            _ => self.extent.goes_before(&other.extent),
        }
    }

    /// Whether it surely matches all that the other does.
    fn covers(&self, other: &Self) -> bool {
        let has_paths = match (&self.extent, &other.extent) {
            (Extent::Segments(own, reach), Extent::Segments(other, _))
                if *reach != Reach::Exact =>
            {
                let is_alike = |pair: (&Segment, &Segment)| match pair {
                    (Segment::Literal(own), Segment::Literal(other)) => own == other,
                    _ => false,
                };
                own.len() < other.len() + usize::from(*reach == Reach::Subtree)
                    && own.iter().zip(other.iter()).all(is_alike)
            }
            _ => false,
        };
        (has_paths || self.shape == other.shape)
            && self.methods.union(other.methods) == self.methods
    }
}

impl Extent {
    /// What every path that it matches starts with, in lower case.
    fn start(&self) -> String {
        match self {
            Self::Expression(start, _) => start.clone(),
            Self::Segments(segments, _) => {
                let fixed = segments.iter().map_while(|segment| match segment {
                    Segment::Literal(text) => Some(format!("/{}", text.to_ascii_lowercase())),
                    _ => None,
                });
                fixed.collect()
            }
        }
    }

    fn is_fixed(&self) -> bool {
        matches!(self, Self::Segments(all, _) if all.iter().all(|it| matches!(it, Segment::Literal(_))))
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Segments(own, reach), Self::Segments(others, other_reach)) => {
                for pair in own.iter().zip(others.iter()) {
                    match pair {
                        (Segment::Rest(_), _) | (_, Segment::Rest(_)) => return true,
                        (Segment::Literal(text), any) | (any, Segment::Literal(text))
                            if !fits(any, text) =>
                        {
                            return false;
                        }
                        _ => {}
                    }
                }
                match own.len().cmp(&others.len()) {
                    std::cmp::Ordering::Less => *reach != Reach::Exact,
                    std::cmp::Ordering::Greater => *other_reach != Reach::Exact,
                    std::cmp::Ordering::Equal => !matches!(
                        (reach, other_reach),
                        (Reach::Exact, Reach::Below) | (Reach::Below, Reach::Exact)
                    ),
                }
            }
            (Self::Expression(start, _), any) | (any, Self::Expression(start, _)) => {
                let fixed = any.start();
                let goes_on = |rest: &str| match any {
                    Self::Segments(_, Reach::Exact) if any.is_fixed() => false,
                    Self::Segments(..) => rest.starts_with('/'),
                    Self::Expression(..) => true,
                };
                fixed.starts_with(start) || start.strip_prefix(&fixed).is_some_and(goes_on)
            }
        }
    }

    /// As the router's table has it: a whole path, then the longer prefix, then fixed text.
    fn goes_before(&self, other: &Self) -> bool {
        let rank = |segments: &[Segment], reach: Reach| {
            let kinds = segments.iter().map(|segment| match segment {
                Segment::Literal(_) => (3, 0),
                Segment::Matching(expression) => (2, expression.fixed_len),
                Segment::Variable => (1, 0),
                Segment::Rest(expression) => (0, expression.fixed_len),
            });
            let length = if reach == Reach::Exact { usize::MAX } else { segments.len() };
            (length, Vec::from_iter(kinds), reach == Reach::Below)
        };
        match (self, other) {
            (Self::Segments(own, reach), Self::Segments(others, other_reach)) => {
                rank(own, *reach) > rank(others, *other_reach)
            }
            (Self::Expression(_, own), Self::Expression(_, other)) => own > other,
            (Self::Expression(_, length), Self::Segments(_, reach)) => {
                *reach != Reach::Exact && *length > other.start().len()
            }
            (Self::Segments(_, reach), Self::Expression(_, length)) => {
                *reach == Reach::Exact || !self.is_fixed() || self.start().len() >= *length
            }
        }
    }
}

fn fits(segment: &Segment, text: &str) -> bool {
    match segment {
        Segment::Literal(own) => **own == *text,
        Segment::Variable => !text.is_empty(),
        Segment::Matching(expression) | Segment::Rest(expression) => {
            expression.regex.is_match(text)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::annotation::SHARE_WITH;
    use crate::ingress::{Ingress, Plan};
    use crate::{HttpTrigger, Resource};

    /// `NAMESPACE KIND HOST/PATH`, and maybe whom it shares with.
    fn claims(age: usize, text: &str) -> Vec<Claim> {
        let words: Vec<_> = text.split(' ').collect();
        let (host, path) = words[2].split_at(words[2].find('/').unwrap());
        let annotations = json!({
            SHARE_WITH: words.get(3).unwrap_or(&""),
            "nginx.ingress.kubernetes.io/use-regex": (words[1] == "Regex").to_string(),
        });
        let created = format!("2027-01-0{}T00:00:00Z", age + 1);
        let metadata = json!({ "namespace": words[0], "name": "n", "creationTimestamp": created, "annotations": annotations });
        let backend = json!({ "service": { "name": "web", "port": { "number": 80 } } });
        let spec = match words[1] {
            field @ ("relativeurl" | "prefix") => {
                let spec = json!({ field: path, "host": host, "methods": ["GET"] });
                let trigger =
                    HttpTrigger::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
                return vec![Claim::of_trigger("trigger", &trigger).unwrap()];
            }
            "Default" => json!({ "defaultBackend": backend, "rules": [{ "host": host }] }),
            kind => {
                let paths = json!([{ "path": path, "pathType": kind, "backend": backend }]);
                json!({ "rules": [{ "host": host, "http": { "paths": paths } }] })
            }
        };
        let ingress = Ingress::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        Claim::of_ingress(&ingress, &Plan::of(&ingress), None)
    }

    fn last_trespasses(routes: &str) -> bool {
        let all: Vec<_> =
            routes.split(", ").enumerate().flat_map(|(age, it)| claims(age, it)).collect();
        Territory::of(all.iter()).trespass(all.last().unwrap()).is_some()
    }

    #[test]
    fn a_newer_route_that_would_win_another_namespaces_request_trespasses() {
        for routes in [
            "a Prefix x.io/, b Prefix x.io/api",
            "a Prefix x.io/api, b Exact x.io/api",
            "a Prefix x.io/api, b relativeurl x.io/{any}/pay",
            "a Prefix x.io/api, b Regex x.io/AP[a-z]+/pay",
            "a Prefix x.io/api, b Regex x.io/own|/api/pay",
            "a Regex x.io/v[12], b Exact x.io/v1/pay",
            "a relativeurl /users/{id}, b relativeurl /users/me",
            "a relativeurl /users/{id}, b relativeurl /users/{id:[0-9]+}",
            "a relativeurl /pay, b prefix x.io/",
            "a Default x.io/, b Prefix x.io/",
            "a Prefix *.x.io/api, b Prefix shop.x.io/other",
            "a Prefix x.io/ c, b Prefix x.io/api",
            "a Prefix x.io/ b, b Prefix x.io/api, a Prefix x.io/api/pay",
        ] {
            assert!(last_trespasses(routes), "{routes}");
        }
    }

    #[test]
    fn one_that_takes_nothing_or_is_allowed_to_does_not() {
        for routes in [
            "a Prefix x.io/, a Prefix x.io/api",
            "a Prefix x.io/api, b Prefix x.io/apis",
            "a Prefix x.io/api, b Prefix x.io/",
            "a Exact x.io/api, b Prefix x.io/api/pay",
            "a Prefix x.io/api, b Regex x.io/shop(/|$)(.*)",
            "a Prefix x.io/, b Prefix y.io/api",
            "a Prefix shop.x.io/, b Prefix *.x.io/api",
            "a Prefix /, b Prefix x.io/api",
            "a relativeurl /users/me, b relativeurl /users/{id}",
            "a relativeurl /pay, b Prefix x.io/own, b relativeurl x.io/pay",
            "a Prefix x.io/api, b Default x.io/",
            "a Prefix x.io/ c,b, b Prefix x.io/api",
            "a Prefix *.x.io/ *, b Prefix shop.x.io/",
            "a Prefix x.io/api, b Prefix x.io/, a Prefix x.io/api/v2",
        ] {
            assert!(!last_trespasses(routes), "{routes}");
        }
    }
}
