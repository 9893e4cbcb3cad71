//! One executor and its routers. A step is a millisecond, and a message takes one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_executor::scheduler::{Action, Instance, Limits, Plan, Policy, Scheduler};
use fissile_link::ToExecutor;
use fissile_model::{Blueprint, ObjectName, Revision, RevisionId, Slots, Workload};

use crate::router::Router;

pub const ROUTERS: usize = 20;
const STEP: Duration = Duration::from_millis(1);
const LIMITS: Limits = Limits { instances: u32::MAX, starts: 64 };

/// Every function has a fixed number of instances, and requests fall on functions and routers at
/// random.
#[derive(Clone, Copy)]
pub struct Shape {
    pub functions: u32,
    pub instances: u32,
    pub slots: Slots,
    /// Requests a second, in all.
    pub rate: u32,
}

/// What a stretch of time has cost.
#[derive(Default)]
pub struct Cost {
    pub executor: Duration,
    pub routers: Duration,
    pub bytes: usize,
    pub waits: Vec<Duration>,
}

pub struct World {
    shape: Shape,
    now: Instant,
    random: fastrand::Rng,
    functions: Vec<ObjectName>,
    executor: Scheduler,
    routers: Vec<Router>,
}

impl World {
    pub fn new(shape: Shape) -> Self {
        let now = Instant::now();
        let name = |number| ObjectName::new("default", &format!("function-{number}"));
        let mut world = Self {
            shape,
            now,
            random: fastrand::Rng::with_seed(1),
            functions: (0..shape.functions).map(name).collect(),
            executor: Scheduler::new(LIMITS, now),
            routers: (0..ROUTERS).map(|number| Router::new(number, now)).collect(),
        };
        world.plan(Scheduler::arrived);
        world.routers.iter_mut().for_each(|router| router.connect(now));
        world
    }

    /// Tells the executor of the functions, and by `add` of their instances.
    fn plan(&mut self, add: fn(&mut Scheduler, &ObjectName, Instance, Instant)) {
        let (Shape { instances, slots, .. }, now) = (self.shape, self.now);
        let (revision, long) = (revision(slots), Duration::from_secs(120));
        let (min, max, retained) = (instances, instances, instances);
        let plan = Plan {
            policy: Policy { min, max, retained, idle: long, time_limit: long },
            desired: Ok(revision.clone()),
            last_good: Some(revision.clone()),
            earlier_failure: None,
        };
        let mut numbers = 0u32..;
        for function in &self.functions {
            self.executor.plan(function, plan.clone(), now);
            for number in numbers.by_ref().take(instances as usize) {
                let id = format!("poolmgr-python-default-5d4b8c7f96-{number:05}").into();
                let address = SocketAddr::new(Ipv4Addr::from(0x0a00_0000 + number).into(), 8888);
                let instance = Instance::new(id, address.into(), revision.id, slots, now);
                add(&mut self.executor, function, instance, now);
            }
        }
    }

    /// The processor time that a new executor needs to adopt all, hear every router and answer.
    pub fn restart_executor(&mut self) -> Duration {
        self.executor = Scheduler::new(LIMITS, self.now);
        self.plan(Scheduler::adopt);
        self.routers.iter_mut().for_each(|router| router.connect(self.now));
        self.run(STEP).executor
    }

    pub fn run(&mut self, length: Duration) -> Cost {
        let (mut cost, end) = (Cost::default(), self.now + length);
        while self.now < end {
            self.now += STEP;
            for _ in 0..self.shape.rate / 1000 {
                let function = &self.functions[self.random.usize(..self.functions.len())];
                self.routers[self.random.usize(..ROUTERS)].call(
                    function,
                    self.now,
                    &mut cost.waits,
                );
            }
            let began = Instant::now();
            let sent = self.step_executor(&mut cost);
            cost.executor += began.elapsed();
            for router in &mut self.routers {
                let began = Instant::now();
                router.talk(self.now);
                cost.routers += began.elapsed();
                router.serve(self.now, &mut cost.waits);
            }
            for (index, text) in sent {
                cost.bytes += text.len();
                self.routers[index].down.push(text);
            }
        }
        cost
    }

    /// Returns its messages, each with its router's index.
    fn step_executor(&mut self, cost: &mut Cost) -> Vec<(usize, String)> {
        let (executor, now) = (&mut self.executor, self.now);
        for router in &mut self.routers {
            for text in router.up.drain(..) {
                cost.bytes += text.len();
                match serde_json::from_str(&text).expect("it is a message") {
                    ToExecutor::Hello { holdings, .. } => {
                        executor.hello(&router.id, &holdings, now)
                    }
                    ToExecutor::NeedCapacity(report) => executor.report(&router.id, &report, now),
                    ToExecutor::Tap(reports) => {
                        reports.iter().for_each(|report| executor.report(&router.id, report, now));
                    }
                    _ => {}
                }
            }
        }
        let sent = executor.advance(now).into_iter().filter_map(|action| match action {
            Action::Send(id, message) => {
                let index = self.routers.iter().position(|router| router.id == id)?;
                Some((index, serde_json::to_string(&message).ok()?))
            }
            Action::Changed(_) => None,
            other => panic!("the instances are fixed, but the executor wants {other:?}"),
        });
        sent.collect()
    }
}

fn revision(slots: Slots) -> Arc<Revision> {
    let (provenance, resources, env, env_from, secrets, configmaps, mounts, pod) =
        Default::default();
    let (workload, deployed) = (Workload::Container(Default::default()), false);
    #[rustfmt::skip]
    let blueprint = Blueprint {
        slots_default: false,
        volumes: Vec::new(),
        provenance, workload, slots, resources, env, env_from, secrets, configmaps, mounts, pod,
        deployed,
    };
    let (variables, secrets, configs) = Default::default();
    Arc::new(Revision { id: RevisionId(1), blueprint, variables, secrets, configs })
}
