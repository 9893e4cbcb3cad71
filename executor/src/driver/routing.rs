//! Tells when every router routes by a write, so that a command returns only then.

use std::collections::{BTreeMap, HashMap};

use fissile_link::RouterId;
use fissile_store::Version;
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct Routing {
    /// Of each connected router, the versions of collections that it has reached.
    reached: HashMap<RouterId, BTreeMap<String, Version>>,
    waiters: Vec<(String, Version, oneshot::Sender<()>)>,
}

impl Routing {
    pub fn note(&mut self, router: &RouterId, reached: BTreeMap<String, Version>) {
        self.reached.insert(router.clone(), reached);
        self.answer();
    }

    pub fn forget(&mut self, router: &RouterId) {
        self.reached.remove(router);
        self.answer();
    }

    pub fn wait(&mut self, collection: String, version: Version, reply: oneshot::Sender<()>) {
        self.waiters.push((collection, version, reply));
        self.answer();
    }

    fn answer(&mut self) {
        let is_over = |(collection, version, reply): &mut (_, Version, oneshot::Sender<()>)| {
            let mut versions =
                self.reached.values().filter_map(|all| all.get::<String>(collection));
            reply.is_closed() || versions.all(|reached| reached >= version)
        };
        for (.., reply) in self.waiters.extract_if(.., is_over) {
            let _ = reply.send(());
        }
    }
}
