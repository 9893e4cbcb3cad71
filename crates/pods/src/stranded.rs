//! Finds out whether a pod whose node has stopped reporting still answers.

use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::pod as fetcher;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::pods::Pod;
use super::{CONNECTING, Cluster};

const INTERVAL: Duration = Duration::from_secs(2);

impl Cluster {
    pub(super) fn probe_while_stranded(self: &Arc<Self>, pod: &Pod) {
        let name = pod.object_name();
        if !pod.stranded || !self.state.lock().probed.insert(name.clone()) {
            return;
        }
        let cluster = self.clone();
        tokio::spawn(async move {
            let stranded = || cluster.pods.get(&name).filter(|pod| pod.stranded);
            while let Some(pod) = stranded() {
                cluster.pods.set_reachable(&name, answers(&pod).await);
                sleep(INTERVAL).await;
            }
            cluster.state.lock().probed.remove(&name);
            // It may have been stranded again since the last look.
            stranded().inspect(|pod| cluster.probe_while_stranded(pod));
        });
    }
}

async fn answers(pod: &Pod) -> bool {
    let Some(ip) = pod.ip else { return false };
    let port = if pod.has_fetcher { fetcher::PORT } else { pod.port };
    matches!(timeout(CONNECTING, TcpStream::connect((ip, port))).await, Ok(Ok(_)))
}
