//! While the executor is away, routers pass slots among themselves. A slot is given only once it is
//! free and no longer the giver's, so an instance never gets more requests than it takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_link::{Grant, Handover, RouterId, SlotRequest, UNLIMITED};
use fissile_model::ObjectName;

use super::{Account, Broker, Instance};

/// A router keeps what it was given for this long, so that it gets some use of it.
const TENURE: Duration = Duration::from_millis(20);
/// Slots that are not asked for again within this time go back into use.
const LAPSE: Duration = Duration::from_secs(1);

/// Slots that have been taken out of use for another router, and may still have requests in them.
pub(super) struct Offer {
    function: ObjectName,
    router: RouterId,
    instance: Arc<Instance>,
    slots: u32,
    asked: Instant,
}

impl Broker {
    /// What to ask the others for. Call it only without a stream, like the two that follow.
    pub fn wanted(&self) -> Option<SlotRequest> {
        let is_starved = |it: &&Account| it.target.waiting() > 0 && !it.target.has_open_instance();
        let functions: Vec<_> =
            self.accounts.values().filter(is_starved).map(|it| it.target.name.clone()).collect();
        (!functions.is_empty()).then(|| SlotRequest { router: self.router.clone(), functions })
    }

    pub fn answer(
        &mut self,
        SlotRequest { router, functions }: SlotRequest,
        now: Instant,
    ) -> Vec<Handover> {
        let is_own = router == self.router;
        let answer = |function: ObjectName| {
            Some(Handover { grant: self.give(&function, &router, now)?, function })
        };
        functions.into_iter().filter(|_| !is_own).filter_map(answer).collect()
    }

    pub fn accept(&mut self, Handover { function, grant }: Handover, now: Instant) {
        let account = self.account(&function, now);
        account.hope = now;
        if let Some(grant) = grant {
            account.keeps_until = now + TENURE;
            account.add(&grant);
        }
    }

    /// `None` if it has no slot, and `Some(None)` if it has none to give yet.
    fn give(
        &mut self,
        function: &ObjectName,
        router: &RouterId,
        now: Instant,
    ) -> Option<Option<Grant>> {
        let is_it = |offer: &Offer| offer.function == *function && offer.router == *router;
        if !self.offers.iter().any(is_it) {
            let open = self
                .accounts
                .get(function)
                .into_iter()
                .flat_map(|it| it.instances.iter().map(move |one| (it, &one.0)));
            let Some((account, instance)) =
                open.filter(|(_, it)| it.is_open()).min_by_key(|(_, it)| it.in_flight())
            else {
                return Self::has_offered(&self.offers, function).then_some(None);
            };
            let slots = match instance.slots() {
                UNLIMITED => return Some(Some(instance.grant(UNLIMITED))),
                _ if now < account.keeps_until => return Some(None),
                own => own.div_ceil(2),
            };
            instance.set_slots(instance.slots() - slots);
            let (function, router, instance) = (function.clone(), router.clone(), instance.clone());
            self.offers.push(Offer { function, router, instance, slots, asked: now });
        }
        let at = self.offers.iter().position(is_it)?;
        let Offer { instance, asked, .. } = &mut self.offers[at];
        *asked = now;
        if instance.in_flight() > instance.slots() {
            return Some(None);
        }
        let Offer { instance, slots, .. } = self.offers.swap_remove(at);
        if instance.is_closed() {
            return Some(None);
        }
        let (grant, account) = (instance.grant(slots), self.account(function, now));
        account.instance(&grant);
        account.lent.insert(grant.instance.clone());
        Some(Some(grant))
    }

    /// Those that have lapsed, or all.
    pub(super) fn take_back_offers(&mut self, all: bool, now: Instant) {
        let lapsed = self.offers.extract_if(.., |offer| all || now - offer.asked >= LAPSE);
        for Offer { function, instance, slots, .. } in Vec::from_iter(lapsed) {
            if !instance.is_closed() {
                self.account(&function, now).add(&instance.grant(slots));
            }
        }
    }

    pub(super) fn has_offered(offers: &[Offer], function: &ObjectName) -> bool {
        offers.iter().any(|offer| offer.function == *function)
    }
}

impl Account {
    fn add(&mut self, grant: &Grant) {
        let instance = self.instance(grant);
        instance.set_slots(instance.slots().saturating_add(grant.slots));
        self.target.set_instances(self.instances.iter().map(|(it, _)| it.clone()).collect(), None);
    }
}
