//! The routes that would not be served for the sake of others, or not be exposed.

use fissile_model::exposure::ROUTER;
use fissile_model::ingress::{Claim, Conflict, Conflicts, Holder, Ingress, Page, Plan};
use fissile_model::report::ServerInfo;
use fissile_model::{HttpTrigger, ObjectName};

use super::Verdicts;

pub fn judge(
    triggers: &[HttpTrigger],
    ingresses: &[Ingress],
    ledger: &Page,
    info: &ServerInfo,
    verdicts: &mut Verdicts,
) {
    let router = ObjectName::new(info.namespace.as_deref().unwrap_or_default(), ROUTER.0);
    let of_ingress = |ingress| Claim::of_ingress(ingress, &Plan::of(ingress), Some(&router));
    let of_triggers = triggers.iter().filter_map(|it| Claim::of_trigger("HTTPTrigger", it));
    let claims: Vec<_> = of_triggers.chain(ingresses.iter().flat_map(of_ingress)).collect();
    let conflicts = Conflicts::of(claims.iter(), info.guards_namespaces(), ledger);
    for claim in &claims {
        let loser = &claim.owner;
        match conflicts.get(claim) {
            Some(clash @ Conflict::Clash(_)) if claim.kind == Holder::Trigger => verdicts.fail(
                format_args!("{loser}: {clash}, and is the one that is served"),
                "delete one, or give it another host, path or method",
            ),
            Some(trespass @ Conflict::Trespass(_)) => verdicts.fail(
                format_args!("{loser}: {trespass}"),
                "allow it, or give it another host or path",
            ),
            _ => {}
        }
    }
    for trigger in triggers {
        if let Some(why) = info.refusal_to_expose(trigger) {
            let name = trigger.metadata.object_name();
            verdicts.fail(
                format_args!("HTTPTrigger {name}: it is not exposed: {why}"),
                "allow that, or leave it out",
            );
        }
    }
}
