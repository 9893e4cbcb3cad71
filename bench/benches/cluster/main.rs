//! What the router-executor protocol costs in a cluster of 100 nodes and 20 routers.
//!
//! The scheduler and the routers' admission are the real ones, and speak JSON. The clock, the
//! network and the instances are simulated. The processor's time is real, and delays nothing.

mod router;
mod world;

use std::time::Duration;

use fissile_model::Slots;
use world::{Shape, World};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(3);

#[rustfmt::skip]
const SHAPES: [(&str, Shape); 6] = [
    ("5,000 × 2, no limit, idle", Shape { functions: 5_000, instances: 2, slots: Slots::Unlimited, rate: 0 }),
    ("1,000 × 10, no limit", Shape { functions: 1_000, instances: 10, slots: Slots::Unlimited, rate: 100_000 }),
    ("1,000 × 10, 20 slots", Shape { functions: 1_000, instances: 10, slots: Slots::Limited(20), rate: 100_000 }),
    ("1,000 × 10, 1 slot", Shape { functions: 1_000, instances: 10, slots: Slots::Limited(1), rate: 10_000 }),
    ("1,000 × 10, 1 slot, busier", Shape { functions: 1_000, instances: 10, slots: Slots::Limited(1), rate: 50_000 }),
    ("1 × 500, 1 slot", Shape { functions: 1, instances: 500, slots: Slots::Limited(1), rate: 15_000 }),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!(
        "| Functions × instances | Requests/s | Executor, % of a core | A router's link, % | MiB/s \
         | Requests that waited | p99 wait, ms | Executor restart, CPU ms |\n|{}",
        "---|".repeat(8)
    );
    for (name, shape) in SHAPES {
        if !wanted.iter().all(|word| name.contains(word)) {
            continue;
        }
        let mut world = World::new(shape);
        world.run(WARM_UP);
        let mut cost = world.run(MEASURED);
        let percent = |time: Duration| 100.0 * time.div_duration_f64(MEASURED);
        cost.waits.sort();
        let waited = cost.waits.iter().filter(|wait| !wait.is_zero()).count();
        println!(
            "| {name} | {} | {:.1} | {:.1} | {:.1} | {:.1}% | {} | {} |",
            shape.rate,
            percent(cost.executor),
            percent(cost.routers / world::ROUTERS as u32),
            cost.bytes as f64 / f64::from(1 << 20) / MEASURED.as_secs_f64(),
            100.0 * waited as f64 / cost.waits.len().max(1) as f64,
            cost.waits.get(cost.waits.len() * 99 / 100).map_or(0, Duration::as_millis),
            world.restart_executor().as_millis(),
        );
    }
}
