//! Compiles Ingresses.

use std::sync::Arc;

use fissile_model::ingress::{Affinity, Claim, Ingress, Matcher, Plan, Rule};
use fissile_model::path::Reach;
use fissile_model::{Methods, ObjectMeta, ObjectName};

use super::{Compiled, Compiler};
use crate::admission::Upstream;
use crate::filter::{Cors, Guard, Secrets};
use crate::message::path;
use crate::table::{
    ACME, Action, Backend, Destination, Filters, Matches, Offer, PathFilter, PathMatch, Pins,
    Route, Service, Split, Stage,
};

/// What all routes of one Ingress share.
struct Shared<'a> {
    metadata: &'a ObjectMeta,
    plan: &'a Plan,
    seniority: Arc<str>,
    filters: Filters,
    /// The one that the Ingress was made for.
    trigger: Option<ObjectName>,
}

impl Compiler {
    /// The routes are its rules', then its default back end's for each host, and last for any.
    pub(super) fn ingress(&mut self, ingress: &Ingress) -> Compiled {
        let (metadata, plan) = (&ingress.metadata, &Plan::of(ingress));
        let (options, router) = (&plan.options, self.own_service.clone());
        let filters = Filters {
            https: options.redirect,
            guard: Guard::new(&options.access, &metadata.namespace, true, &mut self.secrets),
            cors: options.cors.as_ref().map_or(Cors::Off, |config| Cors::of(config, "", true)),
            ..Filters::with_path(PathFilter::Whole)
        };
        let trigger = router.as_ref().and_then(|router| ingress.trigger(&router.namespace));
        let shared =
            Shared { metadata, plan, seniority: metadata.seniority().into(), filters, trigger };
        let (is_served, is_canary) = (plan.refusals.is_empty(), options.canary.is_some());
        let rules = plan.rules.iter().filter(|_| is_served || !is_canary);
        let mut routes: Vec<_> = rules.map(|rule| self.rule(&shared, rule, false)).collect();
        if let Some(backend) = plan.default_backend.as_ref().filter(|_| is_served && !is_canary) {
            let hosts =
                plan.hosts.iter().filter(|host| !host.is_empty()).cloned().chain([String::new()]);
            routes.extend(
                hosts.map(|host| self.rule(&shared, &Rule::for_all(host, backend.clone()), true)),
            );
        }
        let canary = options.canary.clone().map(|rule| {
            Arc::new(Split::new(
                [rule.total - rule.weight, rule.weight].into_iter(),
                Pins::Canary(rule),
            ))
        });
        let claims =
            self.guards_namespaces.then(|| Claim::of_ingress(ingress, plan, router.as_ref()));
        Compiled {
            routes: routes.into(),
            reference: None,
            claims: claims.unwrap_or_default().into(),
            offers: if is_canary { Box::default() } else { self.offers(&shared) },
            canary,
        }
    }

    fn rule(&mut self, shared: &Shared<'_>, rule: &Rule, is_default: bool) -> Arc<Route> {
        let Shared { metadata, plan, .. } = shared;
        // One that is nothing but a default back end was meant to take all that is left.
        let (options, is_bare) = (&plan.options, plan.hosts.is_empty());
        let path = match (&rule.matcher, &rule.regex) {
            _ if is_default => PathMatch::Rest { is_preferred: is_bare },
            (_, Some(regex)) => PathMatch::Regex(regex.clone().into(), rule.path.len()),
            (Matcher::Segments(pattern), _) => {
                PathMatch::Segments(pattern.segments.as_slice().into(), pattern.reach)
            }
            (Matcher::Regex, None) => PathMatch::Segments(Box::default(), Reach::Below),
        };
        let mut filters = shared.filters.clone();
        if rule.path.starts_with(ACME) {
            filters.guard = Guard::new(
                &options.access.without_authentication(),
                "",
                true,
                &mut Secrets::default(),
            );
        } else if let Some(target) = options.rewrite.as_deref()
            && options.rewrite_of(&rule.path).is_some()
            && !is_bare
        {
            filters.path = PathFilter::Rewrite(target.into());
        }
        let service = rule.backend.as_ref().map(|to| (metadata.sibling(&to.name), &to.port));
        let is_open = plan.refusals.is_empty();
        let action = match &service {
            Some((name, _)) if self.own_service.as_ref() == Some(name) => {
                Action::Enter { only: shared.trigger.clone().map(Box::new), is_open }
            }
            _ if is_open => Action::Forward,
            _ => Action::NotFound,
        };
        let backend = matches!(action, Action::Forward).then(|| {
            // A `resource` back end has no Service, and so never an endpoint.
            let upstream = service.as_ref().map(|(name, port)| self.services.upstream(name, port));
            let name = service.map_or_else(|| metadata.sibling(""), |(name, _)| name);
            let own_path =
                || rule.regex.is_none().then(|| path::escape(rule.path.as_bytes(), b"/"));
            let affinity = options
                .affinity
                .clone()
                .map(|it| Affinity { path: it.path.clone().or_else(own_path), ..it });
            let series = self.ingress_calls.series(&metadata.object_name(), &name.name);
            let service = Service {
                name,
                upstream: upstream.unwrap_or_else(|| Upstream::new().into()),
                protocol: options.protocol,
                timeouts: options.timeouts,
                body_size: options.body_size,
                affinity: affinity.map(Box::new),
            };
            Backend { to: Destination::Service(service.into()), series, tally: None, named: None }
        });
        Arc::new(Route {
            matches: Matches {
                stage: Stage::Edge,
                host: rule.host.as_str().into(),
                path,
                methods: Methods::ALL,
                conditions: Box::default(),
                seniority: shared.seniority.clone(),
            },
            filters,
            action,
            backends: backend.into_iter().collect(),
            split: None,
            traffic: None,
            pattern: Some(rule.path.as_str().into()),
            owner: metadata.object_name(),
        })
    }

    /// Those of a refused Ingress count too, since others of the host may count on them.
    fn offers(
        &mut self,
        Shared { metadata, plan, seniority, trigger, .. }: &Shared<'_>,
    ) -> Box<[Arc<Offer>]> {
        let namespace = trigger.as_ref().map_or(&metadata.namespace, |it| &it.namespace);
        let mut all = Vec::new();
        for entry in &plan.tls {
            let name = Some(&entry.secret_name).filter(|name| !name.is_empty());
            let secret = name.map(|name| self.secrets.slot(metadata.sibling(name)));
            let listed = entry.hosts.iter().map(|host| (host, true));
            for (host, is_listed) in listed.chain(plan.unlisted_hosts().map(|host| (host, false))) {
                all.push(Arc::new(Offer {
                    host: host.clone(),
                    namespace: namespace.clone(),
                    seniority: seniority.clone(),
                    secret: secret.clone(),
                    is_listed,
                }));
            }
        }
        all.into()
    }
}

/// A main Ingress's route with a canary's back end beside its own, on the main one's terms.
pub(super) fn with_canary(main: &Route, canary: &Route, split: &Arc<Split>) -> Option<Route> {
    let (own, theirs) = (main.backends.first()?, canary.backends.first()?);
    let Service { name, upstream, .. } = theirs.service()?.clone();
    let to = Destination::Service(Service { name, upstream, ..own.service()?.clone() }.into());
    let backends = [own.clone(), Backend { to, ..theirs.clone() }].into_iter().collect();
    Some(Route { backends, split: Some(split.clone()), ..main.clone() })
}
