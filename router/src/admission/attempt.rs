//! One try of a call, at an instance of a function or at an endpoint of a Service.

use std::time::{Duration, Instant};

use fissile_link::{Address, Closed, Offer};
use fissile_model::Method;
use fissile_model::ingress::Protocol;

use super::{EndpointSlot, Slot, Turn};

pub(crate) struct Attempt {
    permit: Permit,
    pub began: Instant,
}

enum Permit {
    /// With the calls that the instance had answered before.
    Function(Slot, u64),
    Service(EndpointSlot),
}

/// Whether a request that may have arrived, and got no response, may be sent again.
pub fn may_resend(method: Method, slot: &Slot, resent_before: bool) -> bool {
    method.is_idempotent() && !slot.is_once() && !resent_before
}

impl Attempt {
    pub fn at_function(slot: Slot, began: Instant) -> Self {
        let calls_before = slot.calls();
        Self { permit: Permit::Function(slot, calls_before), began }
    }

    pub fn at_service(endpoint_slot: EndpointSlot, began: Instant) -> Self {
        Self { permit: Permit::Service(endpoint_slot), began }
    }

    pub fn address(&self) -> Address {
        match &self.permit {
            Permit::Function(slot, _) => slot.endpoint().address.clone(),
            Permit::Service(endpoint_slot) => endpoint_slot.address().into(),
        }
    }

    fn slot(&self) -> Option<&Slot> {
        if let Permit::Function(slot, _) = &self.permit { Some(slot) } else { None }
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.slot()?.endpoint().offer.as_ref()
    }

    pub fn turn(&self) -> Turn {
        self.slot().map_or(Turn::Alone, Slot::turn)
    }

    /// The instance has given the call back. One that had its slot alone waited for nothing, so the
    /// instance is stopping, or is no longer the one that made the offer.
    pub fn returned(&self) {
        match self.slot() {
            Some(slot) if slot.turn() != Turn::Alone => slot.returned(),
            _ => self.unreachable(),
        }
    }

    /// What its idle connections are kept under.
    pub fn key(&self, protocol: Protocol) -> u64 {
        let own = match &self.permit {
            Permit::Function(slot, _) => slot.key(),
            Permit::Service(endpoint_slot) => endpoint_slot.key(),
        };
        // Routes may reach one endpoint with TLS and without.
        own << 1 | u64::from(protocol.tls)
    }

    /// For TLS to an ExternalName.
    pub fn server_name(&self) -> Option<&str> {
        if let Permit::Service(endpoint_slot) = &self.permit { endpoint_slot.name() } else { None }
    }

    pub fn may_resend(&self, method: Method, resent_before: bool) -> bool {
        match &self.permit {
            Permit::Function(slot, _) => may_resend(method, slot, resent_before),
            Permit::Service(_) => method.is_idempotent() && !resent_before,
        }
    }

    /// It took no connection. An instance is then retired, and an endpoint passed over for a while.
    pub fn unreachable(&self) {
        match &self.permit {
            Permit::Function(slot, _) => slot.close(Closed::Unreachable),
            Permit::Service(endpoint_slot) => endpoint_slot.shun(self.began.elapsed()),
        }
    }

    /// The function has had the whole request, and did not answer in time. It is still busy with it,
    /// so the instance is retired. One without a limit on slots is kept if it has answered others.
    pub fn timed_out(&self) {
        if let Permit::Function(slot, calls_before) = &self.permit
            && (!slot.is_unlimited() || slot.calls() == *calls_before)
        {
            slot.close(Closed::Stuck);
        }
    }

    pub fn has_slot(&self) -> bool {
        self.slot().is_some()
    }

    /// Its server broke a connection, and took no other afterwards.
    pub fn found_dead(&self) {
        if let Permit::Service(endpoint_slot) = &self.permit {
            endpoint_slot.shun(Duration::ZERO);
        }
    }

    /// The response has been read to its end.
    pub fn finish(self, status: u16, now: Instant) {
        if let Permit::Function(slot, _) = self.permit {
            slot.finish(now.saturating_duration_since(self.began), status >= 500);
        }
    }
}
