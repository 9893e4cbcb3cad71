//! One generation's life: it starts by itself or in another's place, and serves until it is stopped or
//! replaced.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fissile_processes::Channel;
use tokio::time::{sleep, timeout};

use super::Serve;
use super::handover::{self, Message, Successor};
use super::orders::{Orders, Report};
use super::platform::{Platform, Prepared};
use crate::server::sockets::Sockets;

/// How long a connection to the API may still bring a request: after a reload, and after a stop.
const API_GRACE: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(100)];
/// By then its router has closed its idle connections, and so needs no newer routes.
const FOLLOWING: Duration = Duration::from_secs(3);

/// Only the first generation has `sockets` from the start.
pub(super) async fn run(serve: Serve, link: OwnedFd, sockets: Option<Sockets>) -> Result<()> {
    let mut orders = Orders::follow(Channel::new(link)?, sockets.is_none())?;
    let mut platform = match sockets {
        Some(sockets) => serve.prepare(sockets, None).await?.activate().await?,
        None => {
            succeed(
                serve,
                &orders.meetings.recv().await.context("there is no generation to follow")?,
            )
            .await?
        }
    };
    platform.lead();
    let announce = async {
        platform.router.ready().await;
        tracing::info!("{}", platform.description);
        orders.report(&Report::Serving(platform.folder.path.clone())).await;
    };
    orders.drain.run_until_cancelled(announce).await;
    loop {
        let Some(Some(next)) = orders.drain.run_until_cancelled(orders.meetings.recv()).await
        else {
            stop(&mut platform).await;
            break;
        };
        match handover::offer(&next, &platform.folder, &platform.sockets).await {
            Ok(successor) if orders.may_hand_over().await => {
                break give_way(&mut platform, &orders, &next, successor).await;
            }
            Ok(_) => {}
            Err(error) => tracing::debug!("the reload has ended early: {error:#}"),
        }
    }
    finish(platform, &orders).await;
    Ok(())
}

async fn succeed(serve: Serve, old: &Channel) -> Result<Platform> {
    let (folder, sockets) = handover::accept(old, &serve.data_folder()?).await?;
    let prepared: Prepared = serve.prepare(sockets, Some(folder)).await?;
    prepared.router.loaded().await;
    old.send(&Message::Ready(prepared.introduction()), &[]).await?;
    match old.receive().await?.0 {
        Message::Yield(true) => {
            prepared.backend.take_over(old).await.context("cannot adopt the instances")?
        }
        Message::Yield(false) => {
            tracing::info!("instances start anew, because what they were started under has changed")
        }
        _ => bail!("the old process has spoken out of turn"),
    }
    let platform = prepared.activate().await?;
    // If it has ended meanwhile, there is nothing left to wait for.
    let _ = old.send(&Message::Serving, &[]).await;
    let _ = old.receive::<Message>().await;
    Ok(platform)
}

/// Returns when nothing is in flight any more, or the server is told to stop.
async fn give_way(platform: &mut Platform, orders: &Orders, next: &Channel, successor: Successor) {
    let adopts = successor.terms == platform.terms;
    platform.local.give_way_to(successor.control, &platform.token);
    platform.close_api();
    let handing = async {
        next.send(&Message::Yield(adopts), &[]).await?;
        match adopts {
            true => platform.backend.hand_over(platform.executor.hand_over().await, next).await?,
            false => platform.executor.retire().await,
        }
        next.receive::<Message>().await
    };
    if let Err(error) = handing.await {
        tracing::error!("the new process has not taken over: {error}");
    }
    // It has no instance left that an earlier generation could be using.
    if adopts {
        orders.eldest.cancel();
    }
    platform.router.close();
    platform.triggers.stop();
    let _ = next.send(&Message::Closed, &[]).await;
    let api = async {
        futures_util::future::join_all(platform.services.iter().map(|it| it.finish(API_GRACE[0])))
            .await;
        platform.folder.leave();
    };
    let following = timeout(FOLLOWING, platform.follow_other_writers(|| true));
    let emptied = async {
        tokio::join!(platform.router.emptied(), platform.triggers.drain(), api, following)
    };
    orders.drain.run_until_cancelled(emptied).await;
}

/// Leaves the data folder at once, and the ports after the drain's delay or when another server wants them.
async fn stop(platform: &mut Platform) {
    tracing::info!("draining");
    platform.folder.unlock();
    platform.triggers.stop();
    tokio::select! {
        () = platform.router.wind_down() => {}
        // The delay is for a balancer to turn away, which it need not if these ports will be served.
        () = platform.folder.awaited() => platform.router.close(),
    }
    platform.close_api();
    platform.executor.retire().await;
}

async fn finish(platform: Platform, orders: &Orders) {
    let Platform { router, triggers, services, folder, executor, backend, logs, .. } = platform;
    let callers = async {
        let api = futures_util::future::join_all(services.iter().map(|it| it.finish(API_GRACE[1])));
        tokio::join!(triggers.drain(), async { (api.await, folder.leave()) })
    };
    let drained = async {
        router.drain(callers).await;
        orders.eldest.cancelled().await;
    };
    if orders.abort.run_until_cancelled(drained).await.is_none() {
        tracing::warn!("stopping without waiting for requests");
    }
    executor.shut_down().await;
    let tidy = backend.close();
    // The instances that have just been ended leave their last lines.
    sleep(Duration::from_millis(20)).await;
    logs.flush().await;
    orders.abort.run_until_cancelled(tokio::task::spawn_blocking(tidy)).await;
}
