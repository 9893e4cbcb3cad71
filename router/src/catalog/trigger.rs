//! Compiles HTTP triggers, and functions' internal routes.

use std::sync::Arc;

use fissile_model::access::TriggerOptions;
use fissile_model::ingress::Claim;
use fissile_model::path::{PathPattern, Reach, Segment};
use fissile_model::validate::{Invalid, Validate};
use fissile_model::{HttpTrigger, Methods, ObjectName, annotation};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::SmallVec;

use super::{Compiled, Compiler};
use crate::filter::{Cors, Guard};
use crate::metrics::Series;
use crate::table::{
    Action, Backend, Destination, Filters, Invocation, Matches, PathFilter, PathMatch, Pins, Route,
    Split, Stage,
};

/// What browsers escape in a path.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%').add(b'<').add(b'>').add(b'`');
/// A route keeps counting for so many versions that it has left, so that a scrape sees their last calls.
const FORMER_SERIES: usize = 4;

/// What a trigger calls.
#[derive(Default)]
pub(super) struct Reference {
    pub weights: Box<[(ObjectName, u32)]>,
    /// The header and the cookie that keep a client on one side.
    pins: [Option<String>; 2],
    generation: i64,
    former: Vec<Arc<Series>>,
}

impl Compiler {
    pub(super) fn trigger(&mut self, trigger: &HttpTrigger) -> Result<Compiled, Invalid> {
        trigger.validate(None)?;
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let pattern = spec.pattern().map_err(|error| Invalid::field("spec", error.to_string()))?;
        let PathPattern { segments, reach, variables } = pattern;
        let TriggerOptions { access, pin_header, pin_cookie, async_header } = trigger.options();
        let weights = spec.functionref.weights().into_iter();
        let reference = Reference {
            weights: weights.map(|(name, weight)| (metadata.sibling(&name), weight)).collect(),
            pins: [pin_header, pin_cookie],
            generation: metadata.generation,
            former: Vec::new(),
        };
        let (backends, split) = self.backends(&reference, &metadata.object_name(), spec.path());
        let path = match reach {
            _ if metadata.annotation(annotation::KEEP_PATH) == Some("true") => PathFilter::Whole,
            Reach::Exact => PathFilter::Root,
            _ if spec.keep_prefix || !variables.is_empty() => PathFilter::Whole,
            _ => PathFilter::WithoutSegments(segments.len()),
        };
        let methods = || spec.method_names().collect::<Vec<_>>().join(", ");
        let guard = Guard::new(&access, &metadata.namespace, false, &mut self.secrets);
        let is_rebased = matches!(path, PathFilter::WithoutSegments(_))
            && metadata.annotation(annotation::REBASE) == Some("true");
        let base = spec.path().trim_end_matches('/').as_bytes();
        let filters = Filters {
            base: if is_rebased {
                percent_encode(base, ESCAPED).to_string().into()
            } else {
                Box::default()
            },
            needs_login: guard.as_ref().is_none_or(|guard| !guard.authenticates()),
            guard,
            cors: spec
                .cors_config
                .as_ref()
                .map_or(Cors::Untouched, |it| Cors::of(it, &methods(), false)),
            parameters: variables.iter().map(|name| parameter_header(name)).collect(),
            invocation: match async_header {
                _ if spec.invocation_mode == "async" => Invocation::Async,
                true => Invocation::Either,
                false => Invocation::Direct,
            },
            ..Filters::with_path(path)
        };
        let matches = Matches {
            stage: Stage::Functions,
            host: spec.host.to_ascii_lowercase().into(),
            path: PathMatch::Segments(segments.into(), reach),
            methods: spec.listed_methods(),
            conditions: Box::default(),
            seniority: metadata.seniority().into(),
        };
        let route = Route {
            matches,
            filters,
            action: Action::Forward,
            backends,
            split,
            traffic: Some(self.calls.traffic(spec.path())),
            pattern: Some(spec.path().into()),
            owner: metadata.object_name(),
        };
        let claim = self.guards_namespaces.then(|| Claim::of_trigger("trigger", trigger)).flatten();
        Ok(Compiled {
            routes: [route.into()].into(),
            claims: claim.into_iter().collect(),
            reference: Some(reference.into()),
            ..Compiled::default()
        })
    }

    /// Gives a trigger the back ends that what it names stands for now.
    pub(super) fn aim(&self, Compiled { routes, reference, .. }: &mut Compiled) {
        let (Some(route), Some(reference)) = (routes.first_mut(), reference) else { return };
        let (backends, split) =
            self.backends(reference, &route.owner, route.pattern.as_deref().unwrap_or_default());
        for Backend { series, .. } in &route.backends {
            reference.former.retain(|other| !Arc::ptr_eq(other, series));
            reference.former.insert(0, series.clone());
        }
        reference.former.truncate(FORMER_SERIES);
        *route = Arc::new(Route { backends, split, ..Route::clone(route) });
    }

    fn backends(
        &self,
        Reference { weights, pins, generation, .. }: &Reference,
        owner: &ObjectName,
        path: &str,
    ) -> (SmallVec<[Backend; 1]>, Option<Arc<Split>>) {
        let (mut backends, mut shares, mut names) = (SmallVec::new(), Vec::new(), Vec::new());
        for (named, weight) in weights {
            let (division, whole) = (self.releases.divisions.get(named), [(named.clone(), 100)]);
            let split = division.filter(|division| division.shares.len() > 1);
            for (callee, percent) in division.map_or(&whole[..], |it| &it.shares) {
                let (name, tallies) =
                    (split.and(callee.qualifier()).unwrap_or(&named.name), &self.targets.tallies);
                let tally = match split {
                    Some(split) => Some(tallies.counter(&split.subject, split.generation, name)),
                    None => (weights.len() > 1).then(|| tallies.counter(owner, *generation, name)),
                };
                backends.push(Backend {
                    to: Destination::Function(self.targets.get(callee)),
                    series: self.calls.series(callee, path),
                    named: division.map(|_| named.clone().into()),
                    tally,
                });
                shares.push(weight.saturating_mul(*percent));
                names.push(name.to_owned());
            }
        }
        let split = (shares.len() > 1).then(|| {
            let [header, cookie] = pins.clone();
            Arc::new(Split::new(shares.into_iter(), Pins::Functions { header, cookie, names }))
        });
        (backends, split)
    }

    /// `/fission-function/<name>`, or `/fission-function/<namespace>/<name>`.
    pub(super) fn internal(&self, function: &ObjectName, has_namespace: bool) -> Route {
        let reference =
            Reference { weights: [(function.clone(), 1)].into(), ..Reference::default() };
        let (backends, split) = self.backends(&reference, function, "");
        let namespace = Some(function.namespace.as_str()).filter(|_| has_namespace);
        let words =
            ["fission-function"].into_iter().chain(namespace).chain([function.name.as_str()]);
        let segments: Box<[_]> = words.map(|word| Segment::Literal(word.into())).collect();
        Route {
            filters: Filters {
                cors: Cors::Forbidden,
                ..Filters::with_path(PathFilter::WithoutSegments(segments.len()))
            },
            matches: Matches {
                stage: Stage::Internal,
                host: Box::default(),
                path: PathMatch::Segments(segments, Reach::Subtree),
                methods: Methods::ALL,
                conditions: Box::default(),
                seniority: Arc::default(),
            },
            action: Action::Forward,
            backends,
            split,
            traffic: None,
            pattern: None,
            owner: ObjectName::new("", ""),
        }
    }
}

/// Go spells a header's words with one capital, and functions rely on that.
fn parameter_header(variable: &str) -> String {
    let (first, rest) = variable.split_at(1);
    format!("X-Fission-Params-{}{}", first.to_ascii_uppercase(), rest.to_ascii_lowercase())
}
