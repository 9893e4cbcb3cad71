//! Slots and the queue, under real threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use fissile_link::ToExecutor;
use fissile_model::ObjectName;
use fissile_router::admission::Ahead::Never;
use fissile_router::admission::{Broker, Denial, Target, Targets};
use futures_util::FutureExt;

use crate::executor::assignment;

fn assign(broker: &mut Broker, target: &Target, slots: u32) {
    broker.receive(
        assignment(&target.name, std::net::SocketAddr::from(([127, 0, 0, 1], 1)).into(), slots),
        Instant::now(),
    );
}

fn function_with(slots: u32) -> (Broker, Arc<Target>) {
    let targets = Arc::<Targets>::default();
    let (mut broker, target) = (
        Broker::new("r".into(), targets.clone(), Instant::now()),
        targets.get(&ObjectName::new("default", "f")),
    );
    assign(&mut broker, &target, slots);
    (broker, target)
}

fn router_without_executor(name: &str, slots: u32) -> (Broker, Arc<Target>) {
    let targets = Arc::<Targets>::default();
    let mut broker = Broker::new(name.into(), targets.clone(), Instant::now());
    let target = targets.get(&ObjectName::new("default", "f"));
    assign(&mut broker, &target, slots);
    broker.disconnected(Instant::now());
    (broker, target)
}

#[test]
fn without_the_executor_a_slot_goes_to_another_router_only_once_it_is_free() {
    let (mut lender, there) = router_without_executor("a", 1);
    let (mut borrower, here) = router_without_executor("b", 0);
    let (held, mut waiter) =
        (there.try_acquire(Never).unwrap(), here.enqueue(9, Never, Instant::now()).unwrap());
    let mut ask = || {
        let answer = lender.answer(borrower.wanted().unwrap(), Instant::now());
        answer.into_iter().for_each(|handover| borrower.accept(handover, Instant::now()));
    };
    ask();
    assert!((&mut waiter).now_or_never().is_none());
    drop(held);
    assert!(there.try_acquire(Never).is_none());
    ask();
    assert!(waiter.now_or_never().unwrap().is_ok() && there.try_acquire(Never).is_none());
    // An executor that hears the lender first must not take the slot for free.
    let ToExecutor::Hello { holdings, .. } = lender.hello(Instant::now()) else { panic!() };
    assert_eq!((holdings[0].holdings[0].slots, holdings[0].holdings[0].lent), (0, true));
}

#[test]
fn a_slot_that_was_offered_and_is_not_fetched_goes_back_into_use() {
    let (mut lender, there) = router_without_executor("a", 1);
    let (borrower, here) = router_without_executor("b", 0);
    let (held, _waiter) =
        (there.try_acquire(Never).unwrap(), here.enqueue(9, Never, Instant::now()).unwrap());
    assert_eq!(lender.answer(borrower.wanted().unwrap(), Instant::now())[0].grant, None);
    drop(held);
    lender.poll(Instant::now() + std::time::Duration::from_secs(2));
    assert!(there.try_acquire(Never).is_some());
}

#[test]
fn however_many_wait_the_executor_is_called_once() {
    let ((mut broker, target), mut calls) = (function_with(0), 0);
    let mut waiters = Vec::new();
    for _ in 0..200 {
        waiters.push(target.enqueue(200, Never, Instant::now()).unwrap());
        calls += broker
            .poll(Instant::now())
            .iter()
            .filter(|message| matches!(message, ToExecutor::NeedCapacity(_)))
            .count();
    }
    assert!(matches!(target.enqueue(200, Never, Instant::now()), Err(Denial::QueueFull)));
    assign(&mut broker, &target, 200);
    let slots: Vec<_> =
        waiters.into_iter().filter_map(|waiter| waiter.now_or_never()?.ok()).collect();
    assert_eq!((calls, slots.len()), (1, 200));
}

#[test]
fn a_freed_slot_goes_to_the_oldest_waiter_that_is_still_there() {
    let (_broker, target) = function_with(1);
    let held = target.try_acquire(Never).unwrap();
    let [gone, mut second, mut third] =
        [(); 3].map(|()| target.enqueue(9, Never, Instant::now()).unwrap());
    drop((gone, held));
    assert!(target.try_acquire(Never).is_none() && (&mut third).now_or_never().is_none());
    assert!((&mut second).now_or_never().unwrap().is_ok());
    // It was handed the slot, and leaves without looking.
    drop(third);
    assert!(target.try_acquire(Never).is_some());
}

#[test]
fn a_recalled_slot_is_reported_in_use_until_its_request_ends() {
    let (mut broker, target) = function_with(2);
    let held = target.try_acquire(Never).unwrap();
    assign(&mut broker, &target, 0);
    let mut reported = || match &broker.poll(Instant::now())[..] {
        [ToExecutor::Tap(reports)] => {
            (reports[0].holdings[0].slots, reports[0].holdings[0].in_flight)
        }
        other => panic!("{other:?}"),
    };
    assert!(target.try_acquire(Never).is_none());
    assert_eq!(reported(), (0, 1));
    drop(held);
    assert_eq!(reported(), (0, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_neither_exceed_the_slots_nor_lose_a_wakeup() {
    let ((_broker, target), inside) = (function_with(3), Arc::new(AtomicU32::new(0)));
    let client = async |target: Arc<Target>, inside: Arc<AtomicU32>| {
        for round in 0..2000 {
            let slot = match target.try_acquire(Never) {
                Some(slot) => Some(slot),
                // Some give up at once, racing with the hand-over.
                None if round % 7 == 0 => target
                    .enqueue(99, Never, Instant::now())
                    .unwrap()
                    .now_or_never()
                    .map(Result::unwrap),
                None => Some(target.enqueue(99, Never, Instant::now()).unwrap().await.unwrap()),
            };
            if slot.is_some() {
                assert!(inside.fetch_add(1, SeqCst) < 3);
                tokio::task::yield_now().await;
                inside.fetch_sub(1, SeqCst);
            }
        }
    };
    let clients = futures_util::future::try_join_all(
        (0..16).map(|_| tokio::spawn(client(target.clone(), inside.clone()))),
    );
    tokio::time::timeout(std::time::Duration::from_secs(120), clients).await.unwrap().unwrap();
    let slots: Vec<_> = std::iter::from_fn(|| target.try_acquire(Never)).collect();
    assert_eq!(slots.len(), 3);
}
