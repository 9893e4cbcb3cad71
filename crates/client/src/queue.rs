//! The calls that carry the durable queue to a backup and back.

use fissile_model::api::{QUEUE, QueuePage};
use reqwest::Method;

use super::{Client, Error};

impl Client {
    /// Gives `each` the queued calls and then the dead letters, as the queue keeps them. An install
    /// without triggers has none.
    pub async fn read_queue<E: From<Error>>(
        &self,
        namespace: Option<&str>,
        mut each: impl FnMut(fissile_model::Base64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut token = String::new();
        loop {
            let request = self
                .request(Method::GET, QUEUE, &[])
                .query(&[("namespace", namespace), ("token", Some(&token))]);
            let page: QueuePage = match self.fetch(request).await {
                Err(error) if error.has_reason("NoTriggers") => return Ok(()),
                page => page?,
            };
            page.calls.into_iter().try_for_each(&mut each)?;
            token = page.next_token;
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    pub async fn add_to_queue(&self, page: &QueuePage) -> Result<(), Error> {
        self.send(self.request(Method::POST, QUEUE, &[]).json(page)).await.map(drop)
    }
}
