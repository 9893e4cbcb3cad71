//! Calls that are sent ahead: a runtime's side of them, and runs in which they meet slow calls,
//! updates and crashes. The world asserts that no limit is passed and nothing runs too often.

use std::collections::BTreeMap;
use std::time::Duration;

use fissile_executor::scheduler::{Limits, Policy};
use fissile_model::{Method, ObjectName, Slots};

use crate::faults::assert_every_slot_has_one_owner;
use crate::router::{Flight, address_of};
use crate::world::{World, ms};

const STEP: Duration = Duration::from_micros(100);
const SLOW: Duration = ms(3);

impl World {
    /// Begins the next call where none runs, and returns those that wait behind a slow one.
    pub fn take_turns(&mut self, router: usize) {
        let (now, flights) = (self.now, &mut self.routers[router].flights);
        let mut running: BTreeMap<_, _> =
            flights.iter().filter_map(|it| Some((address_of(&it.slot), it.began?))).collect();
        for flight in flights.iter_mut().filter(|flight| flight.began.is_none()) {
            running.entry(address_of(&flight.slot)).or_insert_with(|| {
                flight.begin(&mut self.cluster, now);
                now
            });
        }
        let is_returned =
            |it: &mut Flight| it.began.is_none() && now - running[&address_of(&it.slot)] >= SLOW;
        for Flight { request, slot, .. } in Vec::from_iter(flights.extract_if(.., is_returned)) {
            slot.returned();
            drop(slot);
            self.tally.returned += 1;
            self.offer_again(router, request);
        }
    }
}

fn world_with(seed: u64, routers: u32, max: u32) -> (World, ObjectName) {
    let mut world = World::new(seed, routers, Limits { instances: 100, starts: 4 });
    (world.step, world.cluster.has_links) = (STEP, true);
    let policy = Policy { min: 0, max, retained: 0, idle: ms(60_000), time_limit: ms(60_000) };
    let function = world.deploy("f", Slots::Limited(1), policy);
    (world, function)
}

/// Keeps this many calls going.
fn clients(world: &mut World, function: &ObjectName, count: usize, work: Duration) {
    (world.outstanding()..count).for_each(|_| world.call(0, function, Method::Get, work));
}

#[test]
fn calls_go_ahead_only_if_they_are_quick_and_have_had_to_wait() {
    for (count, work, goes_ahead) in [(32, STEP, true), (1, STEP, false), (32, ms(3), false)] {
        let (mut world, function) = world_with(1, 1, 1);
        world.run(ms(1000), |world| clients(world, &function, count, work));
        let (ahead, sent) = (world.tally.sent_ahead, world.tally.sent);
        assert!(if goes_ahead { ahead > sent / 2 } else { ahead == 0 }, "{ahead} of {sent}");
    }
}

#[test]
fn a_function_whose_calls_all_go_ahead_still_gets_more_instances() {
    let (mut world, function) = world_with(1, 1, 8);
    world.run(ms(200), |world| clients(world, &function, 2, STEP));
    world.run(ms(4000), |world| clients(world, &function, 24, STEP));
    assert!(world.cluster.count(&function) >= 6, "{}", world.cluster.count(&function));
}

#[test]
fn no_call_waits_out_a_slow_one_while_another_instance_is_free() {
    let (mut world, function) = world_with(1, 1, 2);
    world.run(ms(2000), |world| clients(world, &function, 32, STEP));
    world.tally.waits.clear();
    world.call(0, &function, Method::Get, ms(1000));
    world.run(ms(900), |world| clients(world, &function, 32, STEP));
    let longest = world.tally.waits.iter().max().unwrap();
    assert!(world.tally.returned > 0 && *longest <= ms(15), "{longest:?}");
}

#[test]
fn a_crash_fails_or_repeats_only_a_call_that_had_begun() {
    let (mut rescued, mut returned) = (0, 0);
    for seed in 0..8 {
        println!("seed {seed}");
        let (mut world, function) = world_with(seed, 2, 3);
        let (mut revision, mut crashes) = (1, 0);
        world.delay = ms(world.random.u64(1..10));
        world.run(ms(2000), |world| {
            if world.outstanding() < 24 {
                let method = if world.random.bool() { Method::Get } else { Method::Post };
                let work = if world.random.u32(..500) == 0 { ms(30) } else { STEP };
                let router = world.random.usize(..2);
                world.call(router, &function, method, work);
            }
            match world.random.u32(..4000) {
                0 => {
                    revision += 1;
                    world.update(&function, revision);
                }
                1 if let Some(victim) =
                    world.random.choice(world.cluster.alive.keys().copied()) =>
                {
                    crashes += 1;
                    world.kill_instance(victim);
                }
                _ => {}
            }
        });
        world.step = ms(5);
        world.run(ms(40_000), |_| {});
        assert_every_slot_has_one_owner(&world);
        let tally = &world.tally;
        assert!(tally.killed <= crashes, "{} calls failed in {crashes} crashes", tally.killed);
        assert_eq!(tally.sent, (tally.waits.len() + tally.denied.len()) as u64 + tally.killed);
        (rescued, returned) = (rescued + tally.rescued, returned + tally.returned);
    }
    assert!(rescued > 10 && returned > 10, "the runs did not exercise enough");
}
