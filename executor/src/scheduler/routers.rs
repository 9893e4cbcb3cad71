//! Routers that come, report, go away and are lost.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fissile_link::{GRACE, Report, RouterId, ToRouter};
use fissile_model::Slots;

use super::fleet::Fleet;
use super::{Action, Scheduler};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    Connected,
    /// Its stream broke at this time. It keeps its slots, because it goes on serving.
    Away(Instant),
}

/// When one router is back, ample time for the others to be.
pub(super) const RECONNECTING: Duration = Duration::from_secs(2);
/// Ample time for slots to pass from a router that drains to the one in its place.
const CHANGING_HANDS: Duration = Duration::from_millis(500);

impl Scheduler {
    /// A router has opened a stream. Nothing of an earlier one may be passed on after this.
    pub fn hello(&mut self, router: &RouterId, reports: &[Report], now: Instant) {
        self.routers.insert(router.clone(), Presence::Connected);
        let reported: HashSet<_> = reports.iter().map(|report| &report.function).collect();
        self.each_awake(|fleet| {
            let listed = reported.contains(&fleet.name);
            fleet.claims.remove(router);
            for instance in fleet.instances.iter_mut().filter(|_| !listed) {
                instance.restate(router, None);
                instance.confirm(router, None, 0, now);
            }
        });
        for report in reports {
            let fleet = self.fleet(&report.function, now);
            for instance in &mut fleet.instances {
                let holding =
                    report.holdings.iter().find(|holding| holding.instance == instance.id);
                instance.restate(router, holding);
                if holding.is_some_and(|holding| holding.lent)
                    && instance.unaccounted_until.is_none()
                {
                    (instance.unaccounted_until, instance.was_lent) =
                        (Some(now + RECONNECTING), true);
                }
            }
            fleet.holds_until = fleet.holds_until.min(Some(now + CHANGING_HANDS));
            fleet.apply(router, report, now);
            fleet.claims.entry(router.clone()).and_modify(|claim| claim.stale = true);
        }
        while let Some(function) = self.touched.pop_first() {
            self.step(function, now);
        }
        self.actions.push(Action::Send(router.clone(), ToRouter::Synced));
    }

    pub fn report(&mut self, router: &RouterId, report: &Report, now: Instant) {
        match self.fleets.get_mut(&report.function).filter(|fleet| fleet.is_routine(report)) {
            Some(fleet) => fleet.apply(router, report, now),
            None => self.fleet(&report.function, now).apply(router, report, now),
        }
    }

    pub fn disconnected(&mut self, router: &RouterId, now: Instant) {
        self.routers.entry(router.clone()).and_modify(|state| *state = Presence::Away(now));
        self.each_awake(|fleet| {
            fleet.claims.remove(router);
            // What it holds stays held, but its last report must not pass for calls that hang.
            let shares =
                fleet.instances.iter_mut().filter_map(|instance| instance.shares.get_mut(router));
            shares.for_each(|share| share.in_flight = 0);
        });
    }

    /// The router has drained, so its slots are free.
    pub fn goodbye(&mut self, router: &RouterId) {
        self.routers.remove(router);
        self.each_awake(|fleet| {
            fleet.claims.remove(router);
            for instance in &mut fleet.instances {
                if instance.shares.remove(router).is_some() && instance.slots == Slots::Once {
                    instance.drain(None);
                }
            }
        });
    }

    /// A lost router may still be sending requests, so nobody else may have its slots.
    pub(super) fn expire_routers(&mut self, now: Instant) {
        let is_lost =
            |state: &Presence| matches!(state, Presence::Away(since) if now - *since >= GRACE);
        let lost: Vec<_> = self.routers.extract_if(.., |_, state| is_lost(state)).collect();
        for (router, _) in lost {
            self.each_awake(|fleet| {
                let deadline = fleet.drain_deadline(now);
                for instance in &mut fleet.instances {
                    let held = instance.shares.remove(&router).is_some_and(|share| share.held > 0);
                    if held && instance.slots != Slots::Unlimited {
                        instance.drain(deadline);
                    }
                }
            });
        }
    }

    fn each_awake(&mut self, visit: impl FnMut(&mut Fleet)) {
        self.touched.extend(self.awake.iter().cloned());
        self.fleets.values_mut().filter(|fleet| self.touched.contains(&fleet.name)).for_each(visit);
    }
}
