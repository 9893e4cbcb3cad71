//! The autoscaler and the executor's bounds, under traffic of different shapes.

use std::time::Duration;

use fissile_executor::scheduler::{Limits, Plan, Policy};
use fissile_model::{Method, ObjectName, Slots};
use fissile_router::admission::Denial;

use crate::world::{BROKEN, World, ms};

const ROOMY: Limits = Limits { instances: 1000, starts: 8 };
const DEFAULTS: Policy =
    Policy { min: 0, max: 500, retained: 0, idle: secs(120), time_limit: secs(60) };

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn world_with(slots: Slots, policy: Policy) -> (World, ObjectName) {
    let mut world = World::new(1, 1, ROOMY);
    let function = world.deploy("f", slots, policy);
    (world, function)
}

/// Random arrivals at `rate` a second.
fn arrivals(world: &mut World, function: &ObjectName, rate: f64, work: Duration) {
    for _ in 0..10 {
        if world.random.f64() < rate * world.step.as_secs_f64() / 10.0 {
            world.call(0, function, Method::Get, work);
        }
    }
}

fn burst(world: &mut World, function: &ObjectName, count: usize, work: Duration) {
    (0..count).for_each(|_| world.call(0, function, Method::Get, work));
}

/// Takes the waits so far, and gives the one at this fraction of them.
fn wait_at(world: &mut World, fraction: f64) -> Duration {
    let mut waits = std::mem::take(&mut world.tally.waits);
    waits.sort();
    waits[((waits.len() - 1) as f64 * fraction) as usize]
}

#[test]
fn steady_traffic_gets_about_what_the_formula_says() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    world.run(secs(10), |world| arrivals(world, &function, 200.0, ms(50)));
    world.tally.waits.clear();
    world.run(secs(20), |world| arrivals(world, &function, 200.0, ms(50)));
    // 200 × 0.05 ÷ 0.7 is 15.
    assert!(
        (14..=30).contains(&world.cluster.count(&function)),
        "{}",
        world.cluster.count(&function)
    );
    assert!(world.cluster.started <= 30 && wait_at(&mut world, 0.99) <= ms(50));
}

#[test]
fn a_burst_on_a_slow_cold_function_is_served_side_by_side() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    burst(&mut world, &function, 64, secs(1));
    world.run(secs(2), |_| {});
    assert_eq!((world.outstanding(), world.cluster.started), (0, 64));
    assert!(world.tally.most_starts <= ROOMY.starts as usize);
    world.run(secs(20), |_| {});
    world.tally.waits.clear();
    burst(&mut world, &function, 64, secs(1));
    world.run(secs(2), |_| {});
    assert_eq!(
        (wait_at(&mut world, 1.0), world.cluster.started),
        (Duration::ZERO, 64),
        "the next burst finds them warm"
    );
}

#[test]
fn a_burst_on_a_fast_cold_function_starts_no_storm_however_slow_the_first_start() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    (world.step, world.start_time) = (ms(1), ms(1500));
    burst(&mut world, &function, 100, ms(1));
    world.run(secs(5), |_| {});
    assert!(world.outstanding() == 0 && world.cluster.started <= 2, "{}", world.cluster.started);
}

#[test]
fn instances_follow_a_ramp_up_and_down() {
    let (mut world, function) = world_with(Slots::Limited(2), Policy { idle: secs(5), ..DEFAULTS });
    let mut counts = Vec::new();
    for rate in (1..=10).chain((1..10).rev()).map(|step| f64::from(step) * 50.0) {
        world.run(secs(4), |world| arrivals(world, &function, rate, ms(40)));
        counts.push(world.cluster.count(&function));
    }
    // At the top, 500 × 0.04 ÷ 0.7 ÷ 2 is 15.
    assert!(counts[0] <= 4 && (13..=22).contains(&counts[9]) && counts[18] <= 8, "{counts:?}");
    assert!(world.tally.denied.is_empty() && wait_at(&mut world, 0.99) <= ms(100));
}

#[test]
fn sparse_traffic_keeps_one_instance_until_the_idle_timeout() {
    let (mut world, function) =
        world_with(Slots::Limited(1), Policy { idle: secs(30), ..DEFAULTS });
    world.step = ms(20);
    for _ in 0..5 {
        burst(&mut world, &function, 1, ms(20));
        world.run(secs(29), |_| {});
    }
    assert_eq!((world.cluster.started, world.cluster.count(&function)), (1, 1));
    world.run(secs(2), |_| {});
    assert_eq!(world.cluster.count(&function), 0);
    assert!(!world.executor.unwrap().is_busy());
}

#[test]
fn clients_that_saturate_the_processor_do_not_multiply_instances() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    (world.step, world.cores) = (Duration::from_micros(250), Some(2));
    world.run(secs(15), |world| {
        burst(world, &function, 64 - world.outstanding(), Duration::from_micros(750))
    });
    assert!((2..=5).contains(&world.cluster.started), "{}", world.cluster.started);
}

/// 64 clients of a 12 ms call, on a node where each start leaves them one core for a second. Gives
/// the number of instances after each second.
fn on_a_node(world: &mut World, function: &ObjectName, cores: u32, seconds: u32) -> Vec<usize> {
    (world.step, world.start_time) = (ms(1), ms(100));
    let (mut starts, mut starved_until) = (world.tally.starts, world.now);
    let second = |_| {
        world.run(secs(1), |world| {
            if std::mem::replace(&mut starts, world.tally.starts) < world.tally.starts {
                starved_until = world.now + secs(1);
            }
            world.cores = Some(if world.now < starved_until { 1 } else { cores });
            burst(world, function, 64 - world.outstanding(), ms(12));
        });
        world.cluster.count(function)
    };
    (0..seconds).map(second).collect()
}

#[test]
fn a_full_node_gets_no_storm_although_every_request_is_overdue() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    let counts = on_a_node(&mut world, &function, 2, 80);
    assert!(counts.iter().all(|count| *count <= 32), "{counts:?}");
    assert!(counts[15..].iter().all(|count| *count <= 8), "{counts:?}");
}

#[test]
fn a_gain_that_starts_hid_at_first_is_found() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    let counts = on_a_node(&mut world, &function, 32, 60);
    world.tally.waits.clear();
    on_a_node(&mut world, &function, 32, 3);
    assert!(wait_at(&mut world, 0.5) <= ms(100), "{counts:?}");
}

#[test]
fn a_function_that_was_held_grows_when_its_calls_begin_to_wait_instead_of_compute() {
    // Ten instances serve 64 clients of a 20 ms call with waits of about 100 ms.
    let cases = [(ms(300), secs(5), 64), (secs(20), secs(5), 64), (ms(20), secs(35), 10)];
    for (work, within, least) in cases {
        let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
        on_a_node(&mut world, &function, 2, 20);
        world.cores = None;
        world.run(within, |world| burst(world, &function, 64 - world.outstanding(), work));
        let count = world.cluster.count(&function);
        assert!(count >= least, "{count} for calls of {work:?}");
    }
}

#[test]
fn instances_from_a_slow_spell_go_although_clients_keep_them_busy() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    world.run(secs(2), |world| burst(world, &function, 32 - world.outstanding(), ms(500)));
    assert_eq!(world.cluster.count(&function), 32);
    (world.step, world.cores) = (Duration::from_micros(250), Some(2));
    world.run(secs(40), |world| {
        burst(world, &function, 32 - world.outstanding(), Duration::from_micros(750))
    });
    assert!(world.cluster.count(&function) <= 8, "{}", world.cluster.count(&function));
}

#[test]
fn overload_is_shed_at_the_door_and_goodput_holds() {
    let (mut world, function) = world_with(Slots::Limited(1), Policy { max: 5, ..DEFAULTS });
    world.run(secs(15), |world| arrivals(world, &function, 500.0, ms(50)));
    world.tally.waits.clear();
    world.run(secs(10), |world| arrivals(world, &function, 500.0, ms(50)));
    assert!(world.tally.waits.len() >= 990 && wait_at(&mut world, 1.0) <= ms(2100));
    assert!(world.tally.denied.iter().all(|denial| *denial == Denial::Overloaded));
}

#[test]
fn a_function_that_cannot_load_backs_off_and_its_callers_hear_at_once() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    world.update(&function, BROKEN);
    world.run(secs(60), |world| {
        arrivals(world, &function, 100.0, ms(5));
        assert!(world.outstanding() < 20);
    });
    // After 0, 1, 3, 7, 15 and 31 s.
    assert_eq!(world.tally.starts, 6);
    assert!(world.tally.denied.iter().all(|denial| matches!(denial, Denial::Failed(_))));
}

#[test]
fn a_storm_in_one_function_does_not_hold_up_the_first_start_of_another() {
    let mut world = World::new(1, 1, Limits { instances: 1000, starts: 2 });
    let (storm, quiet) = (
        world.deploy("a", Slots::Limited(1), DEFAULTS),
        world.deploy("b", Slots::Limited(1), DEFAULTS),
    );
    world.start_time = ms(200);
    burst(&mut world, &storm, 300, secs(30));
    world.run(secs(3), |_| {});
    burst(&mut world, &quiet, 1, ms(5));
    world.run(ms(450), |_| {});
    assert_eq!((world.tally.waits.len(), world.tally.most_starts), (1, 2));
}

#[test]
fn at_the_machines_limit_idle_instances_go_first_and_then_busy_functions_share() {
    let mut world = World::new(1, 1, Limits { instances: 6, starts: 8 });
    let [idle, greedy, late] =
        ["a", "b", "c"].map(|name| world.deploy(name, Slots::Limited(1), DEFAULTS));
    let counts =
        |world: &World| [&idle, &greedy, &late].map(|function| world.cluster.count(function));
    burst(&mut world, &idle, 3, ms(500));
    world.run(secs(2), |_| {});
    assert_eq!(counts(&world), [3, 0, 0]);
    world.run(secs(3), |world| arrivals(world, &greedy, 40.0, ms(200)));
    assert_eq!(counts(&world), [0, 6, 0]);
    world.run(secs(3), |world| {
        [&greedy, &late].into_iter().for_each(|function| arrivals(world, function, 40.0, ms(200)))
    });
    assert_eq!(counts(&world), [0, 3, 3]);
}

#[test]
fn no_request_waits_behind_another_routers_long_call_while_there_is_room() {
    for (seed, slots) in (0..30).map(|seed| (seed, 1 + seed as u32 % 3)) {
        let mut world = World::new(seed, 3, ROOMY);
        let function =
            world.deploy("f", Slots::Limited(slots), Policy { max: 12 / slots, ..DEFAULTS });
        (world.delay, world.start_time) = (ms(10), ms(world.random.u64(10..400)));
        for _ in 0..12 {
            let (router, pause) = (world.random.usize(..3), ms(world.random.u64(..300)));
            world.call(router, &function, Method::Get, secs(50));
            world.run(pause, |_| {});
        }
        world.run(secs(3), |_| {});
        assert!(world.routers.iter().all(|router| router.waiting.is_empty()), "seed {seed}");
    }
}

#[test]
fn a_hiccup_in_a_fast_function_starts_no_storm() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    world.step = Duration::from_micros(250);
    let work = Duration::from_micros(750);
    for _ in 0..4 {
        for (cores, length) in [(2, secs(2)), (0, ms(300))] {
            world.cores = Some(cores);
            world.run(length, |world| burst(world, &function, 64 - world.outstanding(), work));
        }
    }
    assert!(world.cluster.started <= 8, "{}", world.cluster.started);
}

#[test]
fn open_sockets_that_fill_most_slots_do_not_starve_quick_calls() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    burst(&mut world, &function, 20, secs(50));
    world.run(secs(10), |world| arrivals(world, &function, 300.0, ms(10)));
    world.tally.waits.clear();
    world.run(secs(5), |world| arrivals(world, &function, 300.0, ms(10)));
    assert!(world.tally.waits.len() > 1400 && wait_at(&mut world, 0.9) <= ms(100));
}

#[test]
fn a_call_waits_briefly_for_a_package_that_the_executor_has_yet_to_see() {
    for (lag, is_served) in [(ms(1500), true), (secs(4), false)] {
        let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
        let desired = Err(fissile_link::Failure::new("its package does not exist"));
        let plan = Plan { policy: DEFAULTS, desired, last_good: None, earlier_failure: None };
        world.executor.as_mut().unwrap().plan(&function, plan, world.now);
        burst(&mut world, &function, 1, ms(5));
        world.run(lag, |_| {});
        world.update(&function, 2);
        world.run(secs(1), |_| {});
        assert_eq!(
            (world.tally.waits.len(), world.tally.denied.len()),
            (is_served.into(), (!is_served).into())
        );
    }
}

#[test]
fn an_update_under_load_makes_no_request_wait_for_an_instance() {
    let (mut world, function) = world_with(Slots::Limited(1), DEFAULTS);
    world.start_time = ms(500);
    let six_at_once = |world: &mut World| burst(world, &function, 6 - world.outstanding(), ms(100));
    world.run(secs(10), six_at_once);
    world.tally.waits.clear();
    world.update(&function, 2);
    world.run(secs(5), six_at_once);
    assert_eq!(world.store[&function].returned, 2);
    assert!(wait_at(&mut world, 1.0) < world.start_time / 10);
}

#[test]
fn instances_ahead_of_demand_leave_starts_to_a_function_that_a_request_waits_for() {
    let (mut world, cold) = world_with(Slots::Limited(1), DEFAULTS);
    world.start_time = ms(500);
    let provisioned = world.deploy("g", Slots::Limited(1), Policy { min: 40, ..DEFAULTS });
    world.run(ms(600), |_| {});
    burst(&mut world, &cold, 1, ms(1));
    world.run(secs(6), |_| {});
    assert!(wait_at(&mut world, 1.0) < ms(550));
    assert_eq!(world.cluster.count(&provisioned), 40);
}
