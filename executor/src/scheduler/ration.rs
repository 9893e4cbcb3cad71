//! Shares the executor's two bounds, on simultaneous starts and on instances, among functions.

use std::time::{Duration, Instant};

use fissile_model::ObjectName;

use super::fleet::{Fleet, Start};
use super::{Action, Scheduler};

/// A start that has run this long is waiting for something, and no longer holds up others.
const SLOW_START: Duration = Duration::from_secs(2);

impl Scheduler {
    /// Each start goes to the function with the fewest instances, and then to the longest waiting.
    pub(super) fn ration(&mut self, now: Instant) {
        if self.wishing.is_empty() {
            return;
        }
        let mut queue: Vec<_> = std::mem::take(&mut self.wishing)
            .into_iter()
            .filter_map(|function| Some((self.fleets.get(&function)?.wishes(now), function)))
            .filter(|(wishes, _)| !wishes.is_empty())
            .collect();
        let starts = self.awake_fleets().flat_map(|fleet| &fleet.starts);
        let mut brisk = starts.filter(|start| now - start.began < SLOW_START).count() as u32;
        let mut total: u32 =
            self.awake_fleets().map(|f| (f.instances.len() + f.starts.len()) as u32).sum();
        // An evicted instance may have a long call to finish. A function with none does not wait for that.
        let instances = self.awake_fleets().flat_map(|fleet| &fleet.instances);
        let lent = instances.filter(|it| it.evicted && it.in_flight() > 0).count() as u32;
        while brisk < self.limits.starts && total < self.limits.instances + lent {
            let has_room =
                |name: &ObjectName| total < self.limits.instances || size(&self.fleets[name]) == 0;
            // Instances ahead of demand leave half of the starts to those that a request waits for.
            let is_due = |fleet: &Fleet| {
                2 * brisk < self.limits.starts
                    || size(fleet) == 0
                    || fleet.demand().waiting > 0
                    || size(fleet) >= fleet.floor() as usize
            };
            let wishing = queue.iter_mut().filter(|(wishes, name)| {
                !wishes.is_empty() && has_room(name) && is_due(&self.fleets[name])
            });
            let Some((wishes, function)) = wishing.min_by_key(|(_, name)| size(&self.fleets[name]))
            else {
                break;
            };
            let (revision, function) = (wishes.remove(0), function.clone());
            let Some(fleet) = self.fleets.get_mut(&function) else { break };
            self.sequence += 1;
            fleet.rollout.starting(revision.id, now);
            fleet.starts.push(Start { id: self.sequence, revision: revision.clone(), began: now });
            self.actions.push(Action::Start { id: self.sequence, function, revision });
            (brisk, total) = (brisk + 1, total + 1);
        }
        let unserved = queue.into_iter().filter(|(wishes, _)| !wishes.is_empty());
        self.wishing = unserved.map(|(_, function)| function).collect();
        if total >= self.limits.instances {
            self.make_room((total - self.limits.instances) as usize);
        }
    }

    /// Frees one place for each function that waits for one, counting those already draining,
    /// but for the `excess` whose places have been taken.
    fn make_room(&mut self, excess: usize) {
        let instances = self.awake_fleets().flat_map(|fleet| &fleet.instances);
        let leaving =
            instances.filter(|i| i.evicted || (i.is_leaving() && i.in_flight() == 0)).count();
        let mut wishing = self.wishing.clone();
        wishing.sort_by_key(|function| size(&self.fleets[function]));
        for function in wishing.iter().skip(leaving.saturating_sub(excess)) {
            let Some((victim, index)) = self.victim(&self.fleets[function]) else { continue };
            if let Some(fleet) = self.fleets.get_mut(&victim) {
                fleet.instances[index].evicted = true;
                fleet.instances[index].drain(None);
            }
            self.touched.insert(victim);
        }
    }

    /// The instance idle for longest; failing that, one of a function that has more than its
    /// share. A function that is being updated may also give up one of its own.
    fn victim(&self, wisher: &Fleet) -> Option<(ObjectName, usize)> {
        let updating = wisher.rollout.candidate().is_some();
        let mut choices = Vec::new();
        for fleet in self.awake_fleets().filter(|fleet| !fleet.is_deployed()) {
            let (serving, own) = (fleet.serving().count(), fleet.name == wisher.name);
            let above_minimum = serving as u32 > fleet.floor();
            if !above_minimum || (own && !updating) || !fleet.tickets.is_empty() && !own {
                continue;
            }
            let quiet = fleet.demand().waiting == 0;
            let larger = serving > if updating { 1 } else { size(wisher) + 1 };
            for (index, instance) in
                fleet.instances.iter().enumerate().filter(|(_, i)| i.is_serving())
            {
                let idle = quiet && instance.in_flight() == 0;
                if idle || larger {
                    let rank = (
                        own,
                        !idle,
                        std::cmp::Reverse(if idle { 0 } else { serving }),
                        instance.active,
                    );
                    choices.push((rank, &fleet.name, index));
                }
            }
        }
        choices.into_iter().min().map(|(_, function, index)| (function.clone(), index))
    }

    fn awake_fleets(&self) -> impl Iterator<Item = &Fleet> {
        self.awake.iter().filter_map(|function| self.fleets.get(function))
    }
}

fn size(fleet: &Fleet) -> usize {
    fleet.serving().count() + fleet.starts.len()
}
