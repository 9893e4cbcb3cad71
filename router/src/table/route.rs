//! A trigger or an Ingress's rule, compiled into all that its requests need.

use std::sync::Arc;

use fissile_model::access::TriggerOptions;
use fissile_model::path::{Expression, PathPattern, Reach, Segment};
use fissile_model::validate::{Invalid, Validate};
use fissile_model::{HttpTrigger, Methods, ObjectName, annotation};
use regex_automata::Input;
use regex_automata::util::primitives::NonMaxUsize;
use smallvec::{SmallVec, smallvec};

use super::split::{Pins, Split};
use super::{IngressRule, Role};
use crate::admission::{Counter, Target, Targets, Upstream};
use crate::decision::Cors;
use crate::guard::{Guard, Vault};
use crate::metrics::{Calls, Series, Traffic};

#[derive(Clone)]
pub struct Route {
    pub(crate) methods: Methods,
    pub(crate) forwarding: Forwarding,
    pub(crate) cors: Cors,
    /// Its requests are stored, and delivered later.
    pub(crate) is_async: bool,
    /// A public client may ask for that.
    pub(crate) async_header: bool,
    /// Set for a trigger's.
    pub(crate) traffic: Option<Arc<Traffic>>,
    pub(crate) backends: SmallVec<[Backend; 1]>,
    /// Set if it has several back ends.
    pub(crate) split: Option<Arc<Split>>,
    pub(crate) guard: Option<Arc<Guard>>,
    pub(crate) ingress: Option<Box<IngressRule>>,
    /// For each variable, the start of its header line.
    pub(crate) parameters: Box<[String]>,
    pub(super) segments: Box<[Segment]>,
    pub(super) reach: Reach,
    pub(crate) host: Option<Box<str>>,
    /// Of two routes that are equally specific, the one with the lower value wins.
    pub(super) seniority: Arc<str>,
    /// Set for a trigger's.
    pub(super) namespace: Box<str>,
    pub name: Box<str>,
}

/// Which path the function sees.
#[derive(Clone, Copy)]
pub(crate) enum Forwarding {
    Root,
    Whole,
    WithoutSegments(usize),
}

#[derive(Clone)]
pub(crate) struct Backend {
    pub to: Destination,
    pub series: Arc<Series>,
    /// Set for the functions of a weighted route, which a canary may be judging.
    pub tally: Option<Arc<Counter>>,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Function(Arc<Target>),
    Service(Arc<Upstream>),
}

impl Route {
    pub(super) fn compile(
        trigger: &HttpTrigger,
        targets: &Targets,
        calls: &Calls,
        vault: &mut Vault,
    ) -> Result<Self, Invalid> {
        trigger.validate(None)?;
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let pattern = spec.pattern().map_err(|error| Invalid::field("spec", error.to_string()))?;
        let PathPattern { segments, reach, variables } = pattern;
        let keep_path = metadata.annotation(annotation::KEEP_PATH) == Some("true");
        let (weights, TriggerOptions { access, pin_header, pin_cookie, async_header }) =
            (spec.functionref.weights(), trigger.options());
        let is_weighted = weights.len() > 1;
        let backends = weights.iter().map(|(name, _)| {
            let function = metadata.sibling(name);
            Backend {
                to: Destination::Function(targets.get(&function)),
                series: calls.series(&function, spec.path()),
                tally: is_weighted.then(|| targets.tallies.counter(trigger, name)),
            }
        });
        let split = is_weighted.then(|| {
            let names = weights.iter().map(|(name, _)| (*name).to_owned()).collect();
            let pins = Pins::Functions { header: pin_header, cookie: pin_cookie, names };
            Arc::new(Split::new(weights.iter().map(|(_, weight)| *weight), pins))
        });
        let methods = || spec.method_names().collect::<Vec<_>>().join(", ");
        Ok(Self {
            methods: spec.listed_methods(),
            forwarding: match reach {
                _ if keep_path => Forwarding::Whole,
                Reach::Exact => Forwarding::Root,
                _ if spec.keep_prefix || !variables.is_empty() => Forwarding::Whole,
                _ => Forwarding::WithoutSegments(segments.len()),
            },
            cors: spec
                .cors_config
                .as_ref()
                .map_or(Cors::Untouched, |config| Cors::of(config, &methods())),
            is_async: spec.invocation_mode == "async",
            async_header,
            traffic: Some(calls.traffic(spec.path())),
            backends: backends.collect(),
            split,
            guard: Guard::new(&access, &metadata.namespace, vault),
            ingress: None,
            parameters: variables.iter().map(|name| parameter_header(name)).collect(),
            segments: segments.into(),
            reach,
            host: (!spec.host.is_empty()).then(|| spec.host.to_ascii_lowercase().into()),
            seniority: metadata.seniority().into(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
        })
    }

    /// `/fission-function/<name>` in the default namespace, else `/fission-function/<namespace>/<name>`.
    pub(super) fn internal(function: &ObjectName, targets: &Targets, calls: &Calls) -> Self {
        let namespace =
            Some(function.namespace.as_str()).filter(|namespace| *namespace != "default");
        let words =
            ["fission-function"].into_iter().chain(namespace).chain([function.name.as_str()]);
        let segments: Box<[_]> = words.map(|word| Segment::Literal(word.into())).collect();
        Self {
            methods: Methods::ALL,
            forwarding: Forwarding::WithoutSegments(segments.len()),
            cors: Cors::Forbidden,
            is_async: false,
            async_header: false,
            traffic: None,
            backends: smallvec![Backend {
                to: Destination::Function(targets.get(function)),
                series: calls.series(function, ""),
                tally: None
            }],
            split: None,
            guard: None,
            ingress: None,
            parameters: Box::default(),
            segments,
            reach: Reach::Subtree,
            host: None,
            seniority: Arc::default(),
            namespace: Box::default(),
            name: Box::default(),
        }
    }

    pub(crate) fn role(&self) -> Option<Role> {
        self.ingress.as_ref().map(|rule| rule.role)
    }

    /// One with weight is enough, and takes the shares of those that are missing.
    pub(super) fn has_a_function(&self) -> bool {
        let has_weight = |at| self.split.as_ref().is_none_or(|split| split.weight(at) > 0);
        self.targets()
            .enumerate()
            .any(|(at, target)| target.settings.load().is_some() && has_weight(at))
    }

    fn targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.backends.iter().filter_map(|backend| match &backend.to {
            Destination::Function(target) => Some(target),
            Destination::Service(_) => None,
        })
    }

    /// Whether a back end speaks HTTP/2 or TLS.
    pub(crate) fn needs_general_transport(&self) -> bool {
        match &self.ingress {
            Some(rule) => rule.role == Role::Proxy && rule.options.protocol != Default::default(),
            None => self
                .targets()
                .any(|target| target.settings.load().as_ref().is_some_and(|s| s.http2)),
        }
    }

    /// Calls `found` with each variable's value in a path that this route has matched.
    pub(crate) fn capture(&self, mut path: &[u8], mut found: impl FnMut(&[u8])) {
        for segment in &self.segments {
            let Some((text, rest)) = next_segment(path) else { return };
            match segment {
                Segment::Literal(_) => {}
                Segment::Variable => found(text),
                Segment::Matching(expression) => groups(expression, text, &mut found),
                Segment::Rest(expression) => groups(expression, &path[1..], &mut found),
            }
            path = rest;
        }
    }
}

/// Splits `/a/b` into `a` and `/b`.
pub(super) fn next_segment(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let after_slash = path.get(1..)?;
    Some(
        after_slash.split_at(
            after_slash.iter().position(|&byte| byte == b'/').unwrap_or(after_slash.len()),
        ),
    )
}

fn groups(expression: &Expression, text: &[u8], found: &mut impl FnMut(&[u8])) {
    let mut slots: SmallVec<[Option<NonMaxUsize>; 32]> =
        smallvec![None; expression.regex.group_info().slot_len()];
    expression.regex.search_slots(&Input::new(text), &mut slots);
    for group in &expression.groups {
        let span = slots[2 * group].zip(slots[2 * group + 1]);
        found(span.map_or(&[], |(start, end)| &text[start.get()..end.get()]));
    }
}

/// Go spells a header's words with one capital, and functions rely on that.
fn parameter_header(variable: &str) -> String {
    let (first, rest) = variable.split_at(1);
    format!("X-Fission-Params-{}{}: ", first.to_ascii_uppercase(), rest.to_ascii_lowercase())
}
