//! The protocol between a router and the executor: JSON messages on one ordered stream.
//!
//! Messages carry state, not changes, so that a broken stream is mended by sending the state
//! again. The executor [assigns](ToRouter::Assign) slots; the router says what it still
//! [holds](Holding). A slot goes to another router only after its holder has reported it free.
//!
//! A version is a function of its own here, named as a [callee](fissile_model::callee).

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use fissile_model::latency::Latencies;
use fissile_model::{ObjectName, Tally};

/// Version 1 states none. Version 2 has addresses that are paths, and failures' causes. Version 3 has
/// instances' offers. A side ignores the members and messages that it does not know.
pub const VERSION: u32 = 3;

/// Where the executor accepts routers, as a WebSocket.
pub const PATH: &str = "/v2/executor/link";
/// Where a router, on its metrics listener, takes another's [`SlotRequest`].
pub const SLOTS_PATH: &str = "/v2/slots";
/// Each side sends something at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// After this long without a message, a side drops the stream.
pub const SILENCE: Duration = Duration::from_secs(5);
/// How long a router may be away before the executor takes it for lost, and how long a router
/// on one machine lets requests wait for an executor that is away.
pub const GRACE: Duration = Duration::from_secs(10);

/// How often a router tells what its functions have served.
pub const STATS_INTERVAL: Duration = Duration::from_secs(1);

/// A number of slots that stands for no limit.
pub const UNLIMITED: u32 = u32::MAX;

/// Names one run of one router.
pub type RouterId = Arc<str>;
/// Names an instance. It is never used again for another.
pub type InstanceId = Arc<str>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToExecutor {
    /// Opens every stream, with all that the router holds.
    Hello {
        #[serde(default = "first_version")]
        version: u32,
        router: RouterId,
        holdings: Vec<Report>,
    },
    /// *Get function service*: requests wait and no slot is free. A router has at most one
    /// outstanding for a function; an assignment with slots, or a refusal, answers it.
    NeedCapacity(Report),
    /// *Tap*: load and holdings. An empty one is the heartbeat.
    Tap(Vec<Report>),
    /// What weighted routes have served since the last such message.
    Tallies(Vec<Tally>),
    /// What functions have served in the last [`STATS_INTERVAL`].
    #[serde(rename = "pulses")]
    CallStats(Vec<CallStats>),
    /// For some collections, the version that the router routes by. It is empty once the router no
    /// longer takes new requests.
    Routes(std::collections::BTreeMap<String, u64>),
    /// The router has drained and uses none of its slots.
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToRouter {
    /// Follows the assignments that answer a hello, and is the heartbeat from then on.
    Synced,
    Assign(Assignment),
    /// Answers a goodbye. Without it, the executor may have ended before it heard that.
    Farewell,
    /// No instance can be had. The requests that wait fail with this cause.
    Refuse {
        function: ObjectName,
        failure: Failure,
    },
}

/// All the instances of a function that this router may use. The others are withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub function: ObjectName,
    /// Rises with each assignment on a stream.
    pub sequence: u64,
    pub grants: Vec<Grant>,
    /// Set when the function cannot grow: how many waiting requests it clears in reasonable time.
    pub backlog_limit: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub instance: InstanceId,
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// How many of its slots this router owns, or [`UNLIMITED`].
    pub slots: u32,
    /// It takes one request and no more.
    pub once: bool,
    /// It ran before this executor did, so a request that waits for it meets no cold start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

/// How an instance is reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
}

impl<A: Into<Address>> From<A> for Endpoint {
    fn from(address: A) -> Self {
        Self { address: address.into(), offer: None }
    }
}

/// What a runtime has agreed to as it loaded a function. `docs/mux.md` has the protocol.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// It serves only those who show this, or everyone if it is empty.
    pub key: Arc<str>,
    /// It takes calls on a multiplexed link.
    pub mux: bool,
    /// It has one slot and one function, so calls may be sent ahead to wait their turn.
    pub in_turn: bool,
    /// It holds an app that serves this many calls side by side, in place of the default of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
}

impl std::fmt::Debug for Offer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Offer").field("mux", &self.mux).finish_non_exhaustive()
    }
}

/// Where an instance listens. It is written as `HOST:PORT`, or as an absolute path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(Arc<Path>),
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// While the executor is away, a router asks the others for slots of the functions that it has
/// requests and no slot for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotRequest {
    pub router: RouterId,
    pub functions: Vec<ObjectName>,
}

/// The answer for one of those functions, from a router that has slots of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub function: ObjectName,
    /// `None` while they are in use: ask again.
    pub grant: Option<Grant>,
}

/// One function as one router sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub function: ObjectName,
    /// The last assignment that the router applied on this stream.
    pub sequence: u64,
    pub waiting: u32,
    /// Those of the waiting requests that have waited for over 100 ms.
    pub overdue: u32,
    /// Requests that ended since the last report, and the time that they held their slots.
    pub calls: u64,
    pub busy_micros: u64,
    /// Those of the calls whose status was 500 or more.
    pub errors: u64,
    /// Every instance that the router may still use or has a request in.
    pub holdings: Vec<Holding>,
    /// The last report was on the same assignment and instances. This one leaves out those that
    /// were idle then and have been since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub instance: InstanceId,
    /// The slots that the router may fill.
    pub slots: u32,
    /// It exceeds `slots` while slots that were recalled are still in use.
    pub in_flight: u32,
    /// Whether a request ended here since the last report.
    pub used: bool,
    /// Why the router sends nothing more to this instance.
    pub closed: Option<Closed>,
    /// In a hello: it has handed slots to another router, which may not have said so yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Closed {
    /// A `onceOnly` instance has had its request.
    Spent,
    /// It refused a connection.
    Unreachable,
    /// It did not answer within the function's time limit.
    Stuck,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallStats {
    pub function: ObjectName,
    /// The calls that ended with status 400 or more, whoever gave it.
    pub errors: u32,
    #[serde(default, rename = "buckets")]
    pub latencies: Latencies,
}

/// An order to load a function or a version, with as many instances as the calls that it will get need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warming {
    #[serde(flatten)]
    pub callee: ObjectName,
    /// Those that have the calls now, and the percentage of theirs that it will get.
    #[serde(default)]
    pub sources: Vec<ObjectName>,
    #[serde(default)]
    pub percent: u32,
    /// Instances, whatever the calls.
    #[serde(default)]
    pub least: u32,
}

impl From<ObjectName> for Warming {
    fn from(callee: ObjectName) -> Self {
        Self { callee, sources: Vec::new(), percent: 0, least: 0 }
    }
}

/// Why an instance could not be had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: Arc<str>,
    #[serde(default)]
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The machine lacked room or descriptors. That says nothing of the code, and may end at any time.
    Shortage,
    /// The function did not load within its time limit.
    Timeout,
    /// The function, or something that it needs, does not load. So reads a cause that is not known here.
    #[default]
    #[serde(other)]
    Load,
}

impl Failure {
    pub fn new(message: impl std::fmt::Display) -> Self {
        Self::of(Cause::Load, message)
    }

    pub fn of(cause: Cause, message: impl std::fmt::Display) -> Self {
        Self { message: message.to_string().into(), cause }
    }
}

impl ToRouter {
    /// As a router of this version can take it. It is offered no instance that it could not reach.
    pub fn for_version(mut self, version: u32) -> Self {
        if let (Self::Assign(assignment), ..3) = (&mut self, version) {
            assignment.grants.retain(|Grant { endpoint, .. }| {
                endpoint.offer.is_none() && matches!(endpoint.address, Address::Tcp(_))
            });
        }
        self
    }
}

fn first_version() -> u32 {
    1
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_first_version_is_read_and_is_sent_what_it_can_read() {
        let hello = from_value(json!({ "hello": { "router": "r", "holdings": [] } })).unwrap();
        assert!(matches!(hello, ToExecutor::Hello { version: 1, .. }));
        let grant =
            |address| json!({ "instance": "i", "address": address, "slots": 1, "once": false });
        let assign = |grants| {
            let function = json!({ "namespace": "default", "name": "f" });
            json!({ "assign": { "function": function, "sequence": 1, "grants": grants, "backlogLimit": null } })
        };
        let mut keyed = grant("[::2]:80");
        keyed["offer"] = json!({ "key": "k", "mux": true, "inTurn": false });
        let both = assign(json!([grant("[::1]:80"), grant("/run/i.sock"), keyed]));
        let message: ToRouter = from_value(both.clone()).unwrap();
        assert_eq!(json!(message.clone().for_version(VERSION)), both);
        assert_eq!(json!(message.for_version(1)), assign(json!([grant("[::1]:80")])));
    }

    #[test]
    fn a_cause_that_is_missing_or_unknown_is_a_failure_to_load() {
        for failure in [json!({ "message": "m" }), json!({ "message": "m", "cause": "novel" })] {
            assert_eq!(from_value::<Failure>(failure).unwrap(), Failure::new("m"));
        }
    }
}
