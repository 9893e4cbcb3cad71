//! Seeded runs with delayed and lost messages, restarts, crashes and updates. The world asserts
//! the limits at every request; this asserts that nothing was lost or leaked.
//!
//! `SIMULATION_SEEDS=1000` runs more of them.

use std::time::Duration;

use fissile_executor::scheduler::{Instance, Limits, Policy, Scheduler, State};
use fissile_model::{Method, ObjectName, Slots};

use crate::cluster::address_of;
use crate::world::{BROKEN, World, ms};

const ROUTERS: usize = 3;
const IDLE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// What must fail no request.
    Graceful,
    /// Also `kill -9` of instances and routers, which loses what was in them.
    Violent,
}

fn deploy(world: &mut World) -> Vec<ObjectName> {
    let policy = |min, max| Policy {
        min,
        max,
        retained: min,
        idle: IDLE,
        time_limit: Duration::from_secs(60),
    };
    vec![
        world.deploy("scarce", Slots::Limited(1), policy(0, 2)),
        world.deploy("single", Slots::Limited(1), policy(0, 20)),
        world.deploy("wide", Slots::Limited(7), policy(0, 3)),
        world.deploy("once", Slots::Once, policy(0, 6)),
        world.deploy("open", Slots::Unlimited, policy(1, 4)),
    ]
}

fn run(seed: u64, fault: Fault) -> World {
    let mut world = World::new(seed, ROUTERS as u32, Limits { instances: 100, starts: 4 });
    world.delay = ms(world.random.u64(1..40));
    let functions = deploy(&mut world);
    functions.iter().for_each(|function| world.update(function, 1));
    world.run(ms(1000), |_| {});
    let (mut revision, mut restart_at, mut calm_until) = (1, None, world.now);
    world.run(Duration::from_secs(40), |world| {
        let (router, function) =
            (world.random.usize(..ROUTERS), &functions[world.random.usize(..functions.len())]);
        if world.random.u8(..6) == 0 && !world.routers[router].draining {
            let (method, work) = (
                if world.random.bool() { Method::Get } else { Method::Post },
                ms(world.random.u64(1..120)),
            );
            world.call(router, function, method, work);
        }
        if restart_at.take_if(|at| world.now >= *at).is_some() {
            world.restart_executor();
        }
        match world.random.u32(..3000) {
            0..6 => {
                revision += 1;
                let broken = world.random.u8(..4) == 0;
                world.update(function, revision + if broken { BROKEN } else { 0 });
            }
            6..8 => world.routers[router].draining = true,
            // Outages that follow each other could add up to more than a router waits.
            8..16 if world.now >= calm_until => {
                let outage = ms(world.random.u64(..4000));
                calm_until = world.now + outage + ms(200);
                if world.random.u8(..3) == 0 {
                    world.kill_executor();
                    restart_at = Some(world.now + outage);
                } else {
                    world.break_stream(router, outage);
                }
            }
            16 if fault == Fault::Violent => world.kill_router(router),
            17..21 if fault == Fault::Violent => {
                let victim = world.random.choice(world.cluster.alive.keys().copied());
                victim.into_iter().for_each(|address| world.kill_instance(address));
            }
            _ => {}
        }
    });
    if restart_at.is_some() {
        world.restart_executor();
    }
    world.step = ms(20);
    for _ in 0..60 {
        if world.outstanding() > 0 {
            world.run(ms(1000), |_| {});
        }
    }
    assert_eq!(world.outstanding(), 0, "requests are stuck");
    world.run(ms(11_000), |_| {});
    assert_every_slot_has_one_owner(&world);
    world.run(IDLE, |_| {});
    let left: Vec<_> =
        world.cluster.alive.values().map(|process| process.function.name.as_str()).collect();
    assert_eq!(left, ["open"], "only the minimum should be left");
    world
}

pub fn assert_every_slot_has_one_owner(world: &World) {
    // One that is draining just now is checked later, by being gone.
    let known = world.executor.iter().flat_map(Scheduler::instances);
    for (_, Instance { endpoint, .. }) in known.filter(|(_, known)| known.state == State::Serving) {
        let process = &world.cluster.alive[&address_of(endpoint)];
        let grants = world.routers.iter().flat_map(|router| router.grants.values().flatten());
        let grants: Vec<_> = grants.filter(|grant| grant.endpoint == *endpoint).collect();
        match process.slots {
            Slots::Limited(limit) => assert_eq!(
                grants.iter().map(|grant| grant.slots).sum::<u32>(),
                limit,
                "{} leaks",
                process.id
            ),
            Slots::Once => {
                assert_eq!((grants.len(), process.served), (1, 0), "{} leaks", process.id)
            }
            Slots::Unlimited => assert_eq!(grants.len(), ROUTERS),
        }
    }
}

fn each_seed(fault: Fault, check: impl Fn(&World)) {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(20, |count| count.parse().unwrap());
    let (mut without_executor, mut updates) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let world = run(seed, fault);
        let tally = &world.tally;
        // A function that cannot grow, and whose slots are frozen with an absent router, may shed.
        assert!(
            tally
                .denied
                .iter()
                .all(|denial| *denial == fissile_router::admission::Denial::Overloaded),
            "{:?}",
            tally.denied
        );
        assert_eq!(tally.sent, (tally.waits.len() + tally.denied.len()) as u64 + tally.killed);
        check(&world);
        (without_executor, updates) =
            (without_executor + tally.served_without_executor, updates + tally.updates_returned);
    }
    assert!(without_executor > seeds && updates > 10 * seeds, "the runs did not exercise enough");
}

#[test]
fn outages_updates_and_graceful_restarts_fail_no_request() {
    each_seed(Fault::Graceful, |world| {
        assert_eq!((world.tally.killed, world.tally.denied.len()), (0, 0))
    });
}

#[test]
fn crashes_lose_only_what_was_in_them_and_break_no_limit() {
    each_seed(Fault::Violent, |world| {
        assert!(world.tally.waits.len() as u64 > world.tally.sent / 2)
    });
}
