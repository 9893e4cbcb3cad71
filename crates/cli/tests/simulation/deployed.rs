//! A function whose instances are a Deployment's pods: the scheduler goes only between none and one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_executor::scheduler::{Action, Instance, Limits, Plan, Policy, Scheduler};
use fissile_link::Report;
use fissile_model::{ObjectName, Revision, Slots};

const IDLE: Duration = Duration::from_secs(60);

struct Deployed {
    scheduler: Scheduler,
    function: ObjectName,
    revision: Arc<Revision>,
    now: Instant,
}

impl Deployed {
    fn new(min: u32) -> Self {
        let mut revision = crate::cluster::revision(1, Slots::Unlimited);
        Arc::make_mut(&mut revision).blueprint.deployed = true;
        let (function, now) = (ObjectName::new("default", "f"), Instant::now());
        let mut scheduler = Scheduler::new(Limits { instances: 100, starts: 10 }, now);
        let policy = Policy { min, max: 10, retained: min, idle: IDLE, time_limit: IDLE };
        let plan = Plan {
            policy,
            desired: Ok(revision.clone()),
            last_good: Some(revision.clone()),
            earlier_failure: None,
        };
        scheduler.plan(&function, plan, now);
        Self { scheduler, function, revision, now }
    }

    fn arrive(&mut self, name: &str) {
        let address = SocketAddr::from(([10, 0, 0, 1], 8888));
        let instance = Instance::new(
            name.into(),
            std::net::SocketAddr::into(address),
            self.revision.id,
            Slots::Unlimited,
            self.now,
        );
        self.scheduler.arrived(&self.function, instance, self.now);
    }

    /// The starts, and the instances that are stopped, once the time has passed.
    fn after(&mut self, time: Duration) -> (usize, Vec<String>) {
        self.now += time;
        let (mut starts, mut stops) = (0, Vec::new());
        for action in self.scheduler.advance(self.now) {
            match action {
                Action::Start { .. } => starts += 1,
                Action::Stop { instance, .. } => stops.push(instance.to_string()),
                _ => {}
            }
        }
        (starts, stops)
    }
}

#[test]
fn any_backlog_and_any_minimum_ask_for_one_start() {
    for (min, waiting) in [(3, 0), (0, 500)] {
        let mut it = Deployed::new(min);
        let report = Report {
            partial: false,
            function: it.function.clone(),
            sequence: 0,
            waiting,
            overdue: waiting,
            calls: 0,
            busy_micros: 0,
            errors: 0,
            holdings: Vec::new(),
        };
        it.scheduler.hello(&"router".into(), &[report], it.now);
        assert_eq!(it.after(Duration::ZERO).0, 1);
        it.arrive("a");
        assert_eq!(it.after(IDLE / 2), (0, Vec::new()));
    }
}

#[test]
fn idle_pods_go_all_together_or_not_at_all() {
    for (min, stopped) in [(0, vec!["a".to_owned(), "b".into()]), (1, Vec::new())] {
        let mut it = Deployed::new(min);
        it.arrive("a");
        it.after(IDLE / 2);
        it.arrive("b");
        assert_eq!(it.after(IDLE * 3 / 4), (0, Vec::new()));
        assert_eq!(it.after(IDLE), (0, stopped));
    }
}

#[test]
fn a_pod_that_is_being_deleted_is_drained_and_is_no_fault() {
    let mut it = Deployed::new(1);
    it.arrive("a");
    it.arrive("b");
    it.scheduler.leaving(&it.function, &"a".into(), it.now);
    assert_eq!(it.after(Duration::ZERO), (0, vec!["a".into()]));
    assert!(!it.scheduler.ended(&it.function, &"a".into(), "was deleted", it.now));
}
