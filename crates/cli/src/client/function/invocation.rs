//! The flags for a function's async calls.

use fissile_model::{Destination, FunctionReference, Invocation, TopicRef};

use crate::client::flags::set;

#[derive(clap::Args)]
pub struct AsyncSettings {
    /// Attempts at a call, the first included [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    async_retry_max_attempts: Option<u32>,
    /// The pause after the first failure, which then doubles [default: 1s]
    #[arg(long, value_name = "TIME")]
    async_retry_backoff: Option<String>,
    /// The longest pause [default: 5m]
    #[arg(long, value_name = "TIME")]
    async_retry_backoff_cap: Option<String>,
    /// Give up a call that is older [default: 6h]
    #[arg(long, value_name = "TIME")]
    async_max_age: Option<String>,
    /// A function that is told of each success; "" removes it
    #[arg(long, value_name = "NAME", conflicts_with = "async_on_success_topic")]
    async_on_success: Option<String>,
    /// A function that is told of each call that was given up
    #[arg(long, value_name = "NAME", conflicts_with = "async_on_failure_topic")]
    async_on_failure: Option<String>,
    /// A topic on the server's --kafka-brokers, in place of such a function
    #[arg(long, value_name = "TOPIC")]
    async_on_success_topic: Option<String>,
    /// Likewise
    #[arg(long, value_name = "TOPIC")]
    async_on_failure_topic: Option<String>,
}

impl AsyncSettings {
    pub fn apply(&self, invocation: &mut Invocation) {
        let Invocation { retry, max_age, on_success, on_failure, .. } = invocation;
        set(&mut retry.max_attempts, &self.async_retry_max_attempts);
        set(&mut retry.backoff_base, &self.async_retry_backoff);
        set(&mut retry.backoff_cap, &self.async_retry_backoff_cap);
        set(max_age, &self.async_max_age);
        set(on_success, &destination(&self.async_on_success, &self.async_on_success_topic));
        set(on_failure, &destination(&self.async_on_failure, &self.async_on_failure_topic));
    }
}

/// `None` if neither flag was given.
fn destination(function: &Option<String>, topic: &Option<String>) -> Option<Destination> {
    let given = |flag: &Option<String>| flag.clone().filter(|name| !name.is_empty());
    let kafka =
        |topic| TopicRef { message_queue_type: "kafka".into(), topic, ..Default::default() };
    (function.is_some() || topic.is_some()).then(|| Destination {
        function: given(function).map(|name| FunctionReference::to(&name)),
        topic: given(topic).map(kafka),
        ..Destination::default()
    })
}
