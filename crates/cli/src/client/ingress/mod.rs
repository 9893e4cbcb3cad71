//! `fissile ingress`: what would change if Fissile served these Ingresses.

mod inventory;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fissile_model::ingress::{Claim, Conflict, Conflicts, Plan, Rule, differences};
use fissile_model::validate::Problem;
use inventory::Inventory;
use serde::Serialize;

use super::GlobalOptions;
use crate::output::{self, Format, say};

const SAME: &str = "same";
const DIFFERS: &str = "differs";
const NOT_SERVED: &str = "not served";
const FOR_ALL: &str = "For all: a body has no size limit without proxy-body-size; a request that times out is not \
    sent again; redirects keep a final slash; a Service's Server header passes; only hosts under tls get HSTS; \
    clients with an affinity cookie are placed anew once; a canary keeps its share while its main Service is down; \
    an auth-url has 10 s; and the ConfigMap of ingress-nginx is not read.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report what would differ from ingress-nginx. Exits 1 if an Ingress would not be served
    Check {
        /// YAML or JSON files, folders of them, or - for standard input [default: the kubeconfig's cluster]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Only the Ingresses of this class
        #[arg(long, value_name = "NAME")]
        class: Option<String>,
        /// As if the routers had this flag
        #[arg(long)]
        allow_external_name: bool,
        /// As if the routers had this flag
        #[arg(long)]
        share_routes: bool,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
}

#[derive(Serialize)]
struct Report<'a> {
    namespace: &'a str,
    name: &'a str,
    verdict: &'static str,
    findings: Vec<Problem>,
}

impl Command {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let Self::Check { files, class, allow_external_name, share_routes, output } = self;
        let mut inventory = match files.is_empty() {
            true => Inventory::of_cluster(&global).await?,
            false => Inventory::of_files(&files, &global.namespace_or("default"))?,
        };
        inventory
            .ingresses
            .retain(|ingress| class.is_none() || ingress.class() == class.as_deref());
        let reports = reports(&inventory, allow_external_name, !share_routes);
        let count = |verdict| reports.iter().filter(|report| report.verdict == verdict).count();
        if !output::structured(output, &reports)? {
            let line = |text: String| say(text.replace(char::is_control, " "));
            for Report { namespace, name, verdict, findings } in &reports {
                line(format!("{namespace}/{name}: {verdict}"));
                findings.iter().for_each(|finding| line(format!("  {finding}")));
            }
            let [same, differ, refused] = [SAME, DIFFERS, NOT_SERVED].map(count);
            say(format_args!(
                "{} checked: {same} same, {differ} with differences, {refused} not served",
                reports.len()
            ));
            if !reports.is_empty() {
                say(FOR_ALL);
            }
        }
        ensure!(count(NOT_SERVED) == 0, "{} of them would not be served", count(NOT_SERVED));
        Ok(())
    }
}

fn reports(
    inventory: &Inventory,
    allows_external_names: bool,
    guards_namespaces: bool,
) -> Vec<Report<'_>> {
    let planned: Vec<_> =
        inventory.ingresses.iter().map(|ingress| (ingress, Plan::of(ingress))).collect();
    let with_expressions: HashSet<_> =
        planned.iter().flat_map(|(_, plan)| plan.hosts_with_expressions()).collect();
    let claims: Vec<_> =
        planned.iter().map(|(ingress, plan)| Claim::of_ingress(ingress, plan, None)).collect();
    let conflicts = Conflicts::of(claims.iter().flatten(), guards_namespaces, &inventory.ledger);
    let mains = || planned.iter().filter(|(_, plan)| plan.options.canary.is_none());
    let mut reports = Vec::new();
    for ((ingress, plan), claims) in planned.iter().zip(&claims) {
        let metadata = &ingress.metadata;
        let mut findings =
            [plan.refusals.clone(), plan.warnings.clone(), differences(ingress, plan)].concat();
        let mut note = |field, message| {
            let problem = Problem::new(field, message);
            if !findings.contains(&problem) {
                findings.push(problem);
            }
        };
        let mut trespasses = false;
        for (at, claim) in claims.iter().enumerate() {
            let location =
                format!("{}{}", claim.shape.host, plan.rules.get(at).map_or("", |rule| &rule.path));
            match conflicts.get(claim) {
                Some(clash @ Conflict::Clash(_)) => {
                    note("spec.rules", format!("{location}: {clash}, and goes first"))
                }
                Some(trespass) => {
                    trespasses = true;
                    note("spec.rules", format!("{location}: {trespass}"))
                }
                None => {}
            }
        }
        for rule in plan.rules.iter().filter(|_| plan.options.canary.is_some()) {
            let own = mains().filter(|(main, _)| main.metadata.namespace == metadata.namespace);
            let mut others = own.flat_map(|(_, main)| &main.rules);
            let is_beside = |other: &&Rule| (&other.host, &other.path) == (&rule.host, &rule.path);
            let message = match others.clone().find(is_beside) {
                None => "a canary needs a main Ingress with this host and path, in its namespace",
                Some(main)
                    if others.any(|other| {
                        other.backend == main.backend
                            && !is_beside(&other)
                            && !plan
                                .rules
                                .iter()
                                .any(|own| (&own.host, &own.path) == (&other.host, &other.path))
                    }) =>
                {
                    "the canary shares only this rule, and not the others that lead to the same Service"
                }
                Some(_) => continue,
            };
            note("spec.rules", format!("{}{}: {message}", rule.host, rule.path));
        }
        for rule in plan.rules.iter().filter(|_| plan.options.canary.is_none()) {
            if !plan.options.is_expression(&rule.path)
                && rule.path != "/"
                && with_expressions.contains(rule.host.as_str())
            {
                note(
                    "spec.rules",
                    format!(
                        "another Ingress has expressions for host '{}', and these paths stay plain",
                        rule.host
                    ),
                );
            }
        }
        for host in plan.hosts.iter().filter(|_| plan.default_backend.is_some()) {
            let naming = mains().filter(|(_, other)| other.hosts.contains(host));
            let oldest = naming.min_by_key(|(other, _)| other.metadata.seniority());
            if oldest.is_some_and(|(_, oldest)| oldest.default_backend.is_none()) {
                let message =
                    format!("serves '{host}', though an older Ingress names that host without one");
                note("spec.defaultBackend", message);
            }
        }
        for backend in plan.backends() {
            // Files need not hold the Services.
            let service = inventory.services.get(&metadata.sibling(&backend.name));
            let fault = backend.fault(service, allows_external_names);
            fault
                .filter(|_| service.is_some() || inventory.is_complete)
                .into_iter()
                .for_each(|fault| note("spec", fault));
        }
        let verdict = match (plan.refusals.is_empty() && !trespasses, findings.is_empty()) {
            (false, _) => NOT_SERVED,
            (_, false) => DIFFERS,
            _ => SAME,
        };
        reports.push(Report {
            namespace: &metadata.namespace,
            name: &metadata.name,
            verdict,
            findings,
        });
    }
    reports
}
