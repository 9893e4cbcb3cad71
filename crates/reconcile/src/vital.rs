//! Notices when a task dies that its process cannot do without.
//!
//! A panic ends only its own task. The process would go on with routes or pools that no longer
//! change, and would look well.

use std::sync::LazyLock;

use tokio::sync::watch;
use tokio::task::JoinHandle;

static DEAD: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(Default::default);

/// Reports a death if a panic drops it. For a thread; a task has [`watched`].
pub struct Guard(pub &'static str);

impl Drop for Guard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            DEAD.send_modify(|first| *first = first.or(Some(self.0)));
        }
    }
}

/// To end or to be cancelled is no death.
pub async fn watched<F: Future>(name: &'static str, task: F) -> F::Output {
    let _guard = Guard(name);
    task.await
}

pub fn spawn<F>(name: &'static str, task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    tokio::spawn(watched(name, task))
}

/// The name of the first that died.
pub fn dead() -> Option<&'static str> {
    *DEAD.borrow()
}

pub async fn death() {
    let _ = DEAD.subscribe().wait_for(Option::is_some).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_death_and_an_end_or_a_cancellation_is_not() {
        spawn("ending", async {}).await.unwrap();
        let cancelled = spawn("cancelled", std::future::pending::<()>());
        tokio::task::yield_now().await;
        cancelled.abort();
        assert!(cancelled.await.is_err() && dead().is_none());
        spawn("builder", async {
            tokio::task::yield_now().await;
            panic!("a fault");
        });
        death().await;
        assert_eq!(dead(), Some("builder"));
    }
}
