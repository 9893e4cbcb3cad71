//! Compiles HTTP triggers, and functions' internal routes.

use std::sync::Arc;

use fissile_model::access::TriggerOptions;
use fissile_model::ingress::Claim;
use fissile_model::path::{PathPattern, Reach, Segment};
use fissile_model::validate::{Invalid, Validate};
use fissile_model::{HttpTrigger, Methods, ObjectName, annotation};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::smallvec;

use super::{Compiled, Compiler};
use crate::filter::{Cors, Guard};
use crate::table::{
    Action, Backend, Destination, Filters, Invocation, Matches, PathFilter, PathMatch, Pins, Route,
    Split, Stage,
};

/// What browsers escape in a path.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%').add(b'<').add(b'>').add(b'`');

impl Compiler {
    pub(super) fn trigger(&mut self, trigger: &HttpTrigger) -> Result<Compiled, Invalid> {
        trigger.validate(None)?;
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let pattern = spec.pattern().map_err(|error| Invalid::field("spec", error.to_string()))?;
        let PathPattern { segments, reach, variables } = pattern;
        let TriggerOptions { access, pin_header, pin_cookie, async_header } = trigger.options();
        let weights = spec.functionref.weights();
        let is_weighted = weights.len() > 1;
        let backends = weights.iter().map(|(name, _)| Backend {
            tally: is_weighted.then(|| self.targets.tallies.counter(trigger, name)),
            ..self.function_backend(&metadata.sibling(name), spec.path())
        });
        let backends = backends.collect();
        let split = is_weighted.then(|| {
            let names = weights.iter().map(|(name, _)| (*name).to_owned()).collect();
            let pins = Pins::Functions { header: pin_header, cookie: pin_cookie, names };
            Arc::new(Split::new(weights.iter().map(|(_, weight)| *weight), pins))
        });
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
            ..Compiled::default()
        })
    }

    /// `/fission-function/<name>` in the default namespace, else `/fission-function/<namespace>/<name>`.
    pub(super) fn internal(&self, function: &ObjectName) -> Route {
        let namespace =
            Some(function.namespace.as_str()).filter(|namespace| *namespace != "default");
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
            backends: smallvec![self.function_backend(function, "")],
            split: None,
            traffic: None,
            pattern: None,
            owner: ObjectName::new("", ""),
        }
    }

    fn function_backend(&self, function: &ObjectName, path: &str) -> Backend {
        let to = Destination::Function(self.targets.get(function));
        Backend { to, series: self.calls.series(function, path), tally: None }
    }
}

/// Go spells a header's words with one capital, and functions rely on that.
fn parameter_header(variable: &str) -> String {
    let (first, rest) = variable.split_at(1);
    format!("X-Fission-Params-{}{}", first.to_ascii_uppercase(), rest.to_ascii_lowercase())
}
