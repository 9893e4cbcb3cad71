//! Which routes are not served for the sake of others, and why.

use std::collections::HashMap;

use super::{Claim, Territory, clashes};
use crate::annotation::SHARE_WITH;

/// With the route that is served instead.
#[derive(Clone, Copy)]
pub enum Conflict<'a> {
    Clash(&'a Claim),
    Trespass(&'a Claim),
}

pub struct Conflicts<'a>(HashMap<*const Claim, Conflict<'a>>);

impl<'a> Conflicts<'a> {
    pub fn of(claims: impl Iterator<Item = &'a Claim> + Clone, guards_namespaces: bool) -> Self {
        let territory = Territory::of(claims.clone().filter(|_| guards_namespaces));
        let trespasses = claims
            .clone()
            .filter_map(|claim| Some((claim, Conflict::Trespass(territory.trespass(claim)?))));
        let lost = clashes(claims.filter(|claim| territory.trespass(claim).is_none()));
        let lost = lost.into_iter().map(|clash| (clash.loser, Conflict::Clash(clash.winner)));
        Self(trespasses.chain(lost).map(|(claim, why)| (std::ptr::from_ref(claim), why)).collect())
    }

    /// Those that are certain without the Ingresses, one of which may keep hostless routes off a host.
    pub fn among_triggers(
        claims: impl Iterator<Item = &'a Claim> + Clone,
        guards_namespaces: bool,
    ) -> Self {
        let mut all = Self::of(claims.clone(), guards_namespaces);
        for claim in claims {
            if matches!(all.get(claim), Some(Conflict::Trespass(victim)) if victim.shape.host != claim.shape.host)
            {
                all.0.remove(&std::ptr::from_ref(claim));
            }
        }
        all
    }

    /// `claim` is the very one that it was made of.
    pub fn get(&self, claim: &Claim) -> Option<Conflict<'a>> {
        self.0.get(&std::ptr::from_ref(claim)).copied()
    }
}

impl std::fmt::Display for Conflict<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Clash(winner) => write!(f, "{} matches the same requests", winner.owner),
            Self::Trespass(victim) => write!(
                f,
                "it would take requests from the older {}, of another namespace; the annotation \
                 {SHARE_WITH} there allows that, as does --share-routes (router.shareRoutes)",
                victim.owner
            ),
        }
    }
}
