//! The rules for canary configs.

use super::{Findings, Validate};
use crate::CanaryConfig;
use crate::annotation::{CANARY_OF, REPLACES};

impl Validate for CanaryConfig {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        findings.read(&self.metadata, self.read_gates().1, &[CANARY_OF, REPLACES]);
        findings.choice(&self.metadata, CANARY_OF, &["function"]);
        findings.subdomain("spec.trigger", &spec.trigger);
        findings.subdomain("spec.newfunction", &spec.newfunction);
        findings.subdomain("spec.oldfunction", &spec.oldfunction);
        let differ = spec.newfunction != spec.oldfunction || spec.newfunction.is_empty();
        findings.require(differ, "spec.newfunction", "must differ from oldfunction");
        findings.within("spec.weightincrement", spec.weightincrement, 0, 100);
        findings.within("spec.failurethreshold", spec.failurethreshold, 0, 100);
        let message = "must be a duration above zero, such as 30s or 2m";
        findings.require(self.interval().is_some(), "spec.duration", message);
        findings.one_of("spec.failureType", &spec.failure_type, &["status-code"]);
        findings.without_effect("spec", &spec.extra);
    }
}
