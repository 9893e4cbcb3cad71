//! The requests that the platform failed, by cause.

use fissile_exposition::{Series, function_labels};
use fissile_model::ObjectName;
use parking_lot::Mutex;

/// For each component and reason that has occurred.
#[derive(Default)]
pub(crate) struct Failures(Mutex<Vec<([&'static str; 2], u64)>>);

impl Failures {
    pub fn record(&self, component: &'static str, reason: &'static str) {
        let mut all = self.0.lock();
        match all.iter_mut().find(|(cause, _)| *cause == [component, reason]) {
            Some((_, count)) => *count += 1,
            None => all.push(([component, reason], 1)),
        }
    }

    pub fn write(&self, function: &ObjectName, out: &mut Series) {
        for ([component, reason], count) in self.0.lock().iter() {
            let labels = [
                &[("component", *component)][..],
                &function_labels(function),
                &[("reason", *reason)],
            ];
            out.value(&labels.concat(), *count);
        }
    }
}
