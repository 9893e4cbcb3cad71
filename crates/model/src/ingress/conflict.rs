//! Which routes are not served for the sake of others, and why.

use super::{Arbiter, Claim, Page};
use crate::annotation::SHARE_WITH;

/// With the route that is served instead.
#[derive(Clone, Copy)]
pub enum Conflict<'a> {
    Clash(&'a Claim),
    Trespass(&'a Claim),
}

/// The verdicts on a set of claims that does not change.
pub struct Conflicts {
    arbiter: Arbiter<*const Claim>,
    knows_ingresses: bool,
}

impl Conflicts {
    /// Claims that the `ledger` lacks rank by their objects' ages.
    pub fn of<'a>(
        claims: impl Iterator<Item = &'a Claim>,
        guards_namespaces: bool,
        ledger: &Page,
    ) -> Self {
        let mut arbiter = Arbiter::new(guards_namespaces);
        arbiter.set_page("", Some(ledger));
        claims.for_each(|claim| arbiter.set(std::ptr::from_ref(claim), vec![claim.clone()]));
        arbiter.settle();
        Self { arbiter, knows_ingresses: true }
    }

    /// Those that are certain without the Ingresses, one of which may keep hostless routes off a host.
    /// Only an install that guards namespaces has a `ledger`.
    pub fn among_triggers<'a>(
        claims: impl Iterator<Item = &'a Claim>,
        ledger: Option<&Page>,
    ) -> Self {
        let all = Self::of(claims, ledger.is_some(), ledger.unwrap_or(&Page::default()));
        Self { knows_ingresses: false, ..all }
    }

    /// `claim` is the very one that it was made of.
    pub fn get(&self, claim: &Claim) -> Option<Conflict<'_>> {
        self.arbiter.conflict(&std::ptr::from_ref(claim), 0).filter(|conflict| match conflict {
            Conflict::Trespass(victim) => {
                self.knows_ingresses || victim.shape.host == claim.shape.host
            }
            Conflict::Clash(_) => true,
        })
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
