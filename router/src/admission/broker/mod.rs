//! The router's side of the executor protocol, as a state machine without I/O.

mod handover;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fissile_link::{
    Assignment, GRACE, Grant, Holding, InstanceId, Report, RouterId, ToExecutor, ToRouter,
};
use fissile_model::ObjectName;

use super::instance::{Counts, Instance};
use super::{Denial, Target, Targets};

/// How often load is reported, and how often while requests wait.
const TAP: Duration = Duration::from_millis(100);
const CROWDED_TAP: Duration = Duration::from_millis(20);
/// A slot may be on its way between two other routers, so one round of asking them proves nothing.
const SEARCH: Duration = Duration::from_millis(500);
/// In a cluster, requests wait this long for an executor: its pod must start, and a lease run out.
const TAKEOVER: Duration = Duration::from_secs(30);

pub struct Broker {
    router: RouterId,
    pub(super) targets: Arc<Targets>,
    /// The functions that have instances or waiting requests here.
    accounts: BTreeMap<Arc<ObjectName>, Account>,
    /// When each account is due, so that a message about one function costs nothing for the others.
    agenda: BTreeSet<(Instant, Arc<ObjectName>)>,
    /// When the executor was last heard, while there is no stream to it.
    away_since: Option<Instant>,
    /// The last assignment on this stream. A new account has seen all up to it.
    sequence: u64,
    /// Other routers can be asked for slots.
    pub has_peers: bool,
    offers: Vec<handover::Offer>,
}

struct Account {
    name: Arc<ObjectName>,
    target: Arc<Target>,
    /// Each instance, with its counts as last reported.
    instances: Vec<(Arc<Instance>, Counts)>,
    sequence: u64,
    /// A call for capacity is outstanding.
    asked: bool,
    due: Instant,
    crowded: Option<Instant>,
    told: Option<Report>,
    /// When it last needed no slot, or knew of one at another router.
    hope: Instant,
    keeps_until: Instant,
    /// The instances whose slots it has given to other routers, until the executor knows of that.
    lent: BTreeSet<InstanceId>,
}

impl Broker {
    pub fn new(router: RouterId, targets: Arc<Targets>, now: Instant) -> Self {
        let (accounts, agenda, offers, has_peers) = Default::default();
        Self {
            router,
            targets,
            accounts,
            agenda,
            away_since: Some(now),
            sequence: 0,
            has_peers,
            offers,
        }
    }

    /// The first message of a new stream.
    pub fn hello(&mut self, now: Instant) -> ToExecutor {
        self.sequence = 0;
        self.take_back_offers(true, now);
        self.take_alerts(now);
        let restate = |account: &mut Account| {
            (account.sequence, account.asked, account.due, account.told) = (0, false, now, None);
            account.report(now)
        };
        let holdings = self.accounts.values_mut().map(restate).collect();
        self.agenda = self.accounts.values().map(|one| (one.due, one.name.clone())).collect();
        ToExecutor::Hello { version: fissile_link::VERSION, router: self.router.clone(), holdings }
    }

    pub fn disconnected(&mut self, last_heard: Instant) {
        self.away_since.get_or_insert(last_heard);
    }

    pub fn receive(&mut self, message: ToRouter, now: Instant) {
        if self.away_since.take().is_some() {
            self.accounts.values_mut().for_each(|account| account.lent.clear());
        }
        match message {
            ToRouter::Synced | ToRouter::Farewell => {}
            ToRouter::Assign(assignment) => {
                self.sequence = assignment.sequence;
                self.account(&assignment.function, now).assign(&assignment)
            }
            ToRouter::Refuse { function, failure } => {
                let account = self.account(&function, now);
                account.target.deny_waiters(&Denial::Failed(failure));
                (account.asked, account.told) = (false, None);
            }
        }
    }

    /// An account, made due for a report.
    fn account(&mut self, function: &ObjectName, now: Instant) -> &mut Account {
        let name = Arc::new(function.clone());
        let account = self.accounts.entry(name.clone()).or_insert_with(|| Account {
            name,
            target: self.targets.get(function),
            instances: Vec::new(),
            sequence: self.sequence,
            asked: false,
            due: now,
            crowded: None,
            told: None,
            hope: now,
            keeps_until: now,
            lent: Default::default(),
        });
        self.agenda.remove(&(std::mem::replace(&mut account.due, now), account.name.clone()));
        self.agenda.insert((now, account.name.clone()));
        account
    }

    fn take_alerts(&mut self, now: Instant) {
        let alerted = std::mem::take(&mut *self.targets.alerts.targets.lock());
        for target in alerted {
            target.alerted.store(false, SeqCst);
            self.account(&target.name, now);
        }
    }

    /// Resolves when [`Self::poll`] has something urgent to do.
    pub(super) async fn alerted(&self) {
        self.targets.alerts.raised.notified().await;
    }

    /// When [`Self::poll`] is next due, if nothing happens before.
    pub fn due(&self) -> Option<Instant> {
        self.agenda.first().map(|(due, _)| *due)
    }

    /// What to tell the executor now. Call it without a stream too, and drop the messages.
    pub fn poll(&mut self, now: Instant) -> Vec<ToExecutor> {
        self.take_alerts(now);
        self.take_back_offers(false, now);
        let patience = if self.has_peers { TAKEOVER } else { GRACE };
        let given_up = self.away_since.is_some_and(|since| now - since >= patience);
        let (mut messages, mut tap) = (Vec::new(), Vec::new());
        // Accounts that are nearly due go along, so that reports travel in batches.
        let horizon = now + CROWDED_TAP / 2;
        while self.due().is_some_and(|due| due <= horizon)
            && let Some((_, name)) = self.agenda.pop_first()
            && let Some(account) = self.accounts.get_mut(&name)
        {
            let starved = !account.target.has_open_instance();
            if !starved || account.target.waiting() == 0 || Self::has_offered(&self.offers, &name) {
                account.hope = now;
            }
            if starved && given_up && (!self.has_peers || now - account.hope >= SEARCH) {
                account.target.deny_waiters(&Denial::ExecutorAway);
            }
            let report = account.report(now);
            let open = report.waiting > 0 || !account.instances.is_empty();
            if starved && report.waiting > 0 && !account.asked {
                account.asked = true;
                messages.push(ToExecutor::NeedCapacity(report.clone()));
            } else if report.waiting > 0
                || report.holdings.iter().any(|holding| holding.used)
                || account.told.as_ref() != Some(&report)
            {
                tap.push(abridge(&report, account.told.as_ref()));
            }
            account.told = Some(report);
            if open {
                self.agenda.insert((account.due, name));
            } else {
                account.target.watched.store(false, SeqCst);
                self.accounts.remove(&name);
            }
        }
        messages.extend((!tap.is_empty()).then_some(ToExecutor::Tap(tap)));
        messages
    }
}

impl Account {
    fn assign(&mut self, Assignment { sequence, grants, backlog_limit, .. }: &Assignment) {
        for (instance, _) in &self.instances {
            if !grants.iter().any(|grant| grant.instance == instance.id) {
                instance.set_slots(0);
            }
        }
        let mut granted = Vec::with_capacity(grants.len());
        for grant in grants {
            let instance = self.instance(grant);
            instance.set_slots(grant.slots);
            granted.push(instance);
        }
        self.asked &= !granted.iter().any(|instance| instance.is_open());
        self.sequence = *sequence;
        self.target.set_instances(granted, *backlog_limit);
    }

    fn instance(&mut self, grant: &Grant) -> Arc<Instance> {
        let known = self.instances.iter().position(|(instance, _)| instance.id == grant.instance);
        let index = known.unwrap_or_else(|| {
            self.instances
                .push((Arc::new(Instance::new(grant, self.target.clone())), Counts::default()));
            self.instances.len() - 1
        });
        self.instances[index].0.clone()
    }

    fn report(&mut self, now: Instant) -> Report {
        let (waiting, overdue) = self.target.backlog(now);
        self.crowded =
            if waiting > 0 { Some(now) } else { self.crowded.filter(|then| now - *then < TAP) };
        self.target.watched.store(self.crowded.is_some(), SeqCst);
        self.due = now + if self.crowded.is_some() { CROWDED_TAP } else { TAP };
        // Calls that were sent ahead wait too, and another instance would serve them sooner.
        let waiting = waiting + self.instances.iter().map(|(it, _)| it.waiting()).sum::<u32>();
        let (mut holdings, mut added) = (Vec::new(), Counts::default());
        self.instances.retain_mut(|(instance, reported)| {
            let (mut holding, counts) = instance.report(*reported);
            holding.lent = self.lent.contains(&instance.id);
            added = std::array::from_fn(|index| added[index] + counts[index] - reported[index]);
            *reported = counts;
            let held = holding.slots > 0 || holding.in_flight > 0 || holding.lent;
            holdings.push(holding);
            held
        });
        let (function, [calls, busy_micros, errors]) = (self.target.name.clone(), added);
        Report {
            function,
            sequence: self.sequence,
            waiting,
            overdue,
            calls,
            busy_micros,
            errors,
            holdings,
            partial: false,
        }
    }
}

/// With many instances and many routers, few holdings have news at any one time.
fn abridge(report: &Report, told: Option<&Report>) -> Report {
    let comparable = told.filter(|told| {
        told.sequence == report.sequence && told.holdings.len() == report.holdings.len()
    });
    let Some(told) = comparable else { return report.clone() };
    let is_news = |(now, then): &(&Holding, &Holding)| {
        now.used || now.in_flight > 0 || now.closed.is_some() || then.in_flight > 0
    };
    let holdings = report.holdings.iter().zip(&told.holdings).filter(is_news);
    let holdings = holdings.map(|(now, _)| now.clone()).collect();
    Report { function: report.function.clone(), holdings, partial: true, ..*report }
}
