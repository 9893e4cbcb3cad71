//! A trigger, compiled into all that its requests need.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fissile_model::path::{Expression, PathPattern, Reach, Segment};
use fissile_model::validate::{Invalid, Validate};
use fissile_model::{HttpTrigger, Method, Methods, ObjectName, annotation};
use regex_automata::Input;
use regex_automata::util::primitives::NonMaxUsize;
use smallvec::{SmallVec, smallvec};

use crate::admission::{Target, Targets};
use crate::decision::Cors;
use crate::metrics::{Calls, Series};

/// 2³² divided by the golden ratio. Its multiples fill the circle more evenly than any others,
/// so every run of requests is split close to the weights.
const GOLDEN_STEP: u32 = 0x9e37_79b9;

pub struct Route {
    pub(crate) methods: Methods,
    pub(crate) forwarding: Forwarding,
    pub(crate) cors: Cors,
    pub(crate) backends: SmallVec<[Backend; 1]>,
    turn: AtomicU32,
    /// For each variable, the start of its header line.
    pub(crate) parameters: Box<[String]>,
    pub(super) segments: Box<[Segment]>,
    pub(super) reach: Reach,
    pub(super) host: Option<Box<str>>,
    /// Of two routes that are equally specific, the one with the lower value wins.
    pub(super) seniority: Box<str>,
    pub name: Box<str>,
}

/// Which path the function sees.
#[derive(Clone, Copy)]
pub(crate) enum Forwarding {
    Root,
    Whole,
    WithoutSegments(usize),
}

pub(crate) struct Backend {
    pub target: Arc<Target>,
    pub series: Arc<Series>,
    /// The sum of its weight and those before it.
    upto: u64,
}

impl Route {
    pub(super) fn compile(
        trigger: &HttpTrigger,
        targets: &Targets,
        calls: &Calls,
    ) -> Result<Self, Invalid> {
        trigger.validate(None)?;
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let pattern = spec.pattern().map_err(|error| Invalid::field("spec", error.to_string()))?;
        let PathPattern { segments, reach, variables } = pattern;
        let keep_path = metadata.annotation(annotation::KEEP_PATH) == Some("true");
        let mut upto = 0;
        let backends = spec.functionref.weights().into_iter().map(|(name, weight)| {
            let function = metadata.sibling(name);
            upto += u64::from(weight);
            Backend {
                target: targets.get(&function),
                series: calls.series(&function, spec.path()),
                upto,
            }
        });
        Ok(Self {
            methods: spec.listed_methods(),
            forwarding: match reach {
                _ if keep_path => Forwarding::Whole,
                Reach::Exact => Forwarding::Root,
                _ if spec.keep_prefix || !variables.is_empty() => Forwarding::Whole,
                _ => Forwarding::WithoutSegments(segments.len()),
            },
            cors: Cors::of(spec),
            backends: backends.collect(),
            turn: fastrand::u32(..).into(),
            parameters: variables.iter().map(|name| parameter_header(name)).collect(),
            segments: segments.into(),
            reach,
            host: (!spec.host.is_empty()).then(|| spec.host.to_ascii_lowercase().into()),
            seniority: format!(
                "{} {} {}",
                metadata.creation_timestamp, metadata.namespace, metadata.name
            )
            .into(),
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
            methods: Method::NAMED
                .into_iter()
                .fold(Methods::default(), Methods::with)
                .with(Method::Other),
            forwarding: Forwarding::WithoutSegments(segments.len()),
            cors: Cors::Forbidden,
            backends: smallvec![Backend {
                target: targets.get(function),
                series: calls.series(function, ""),
                upto: 1
            }],
            turn: 0.into(),
            parameters: Box::default(),
            segments,
            reach: Reach::Subtree,
            host: None,
            seniority: Box::default(),
            name: Box::default(),
        }
    }

    /// The index of the backend whose turn it is.
    pub(crate) fn choose(&self) -> usize {
        let [_, .., last] = &self.backends[..] else { return 0 };
        let point =
            (u128::from(self.turn.fetch_add(GOLDEN_STEP, Relaxed)) * u128::from(last.upto)) >> 32;
        self.backends.partition_point(|backend| u128::from(backend.upto) <= point)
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
