"""Pairs of routes of two namespaces, where the newer takes requests from the older, or does not.

The checks judge them as files, and the cluster serves them.
"""

from dataclasses import dataclass

from tests.cluster.manifests import reference, trigger
from tests.cluster.networking import ingress, path, rule, to

SHARE_WITH = "fissile/share-with"
INGRESS, TRIGGER = "Ingress", "HTTPTrigger"
OWN, WILDCARD, ANY = "www.{}", "*.{}", ""


@dataclass(frozen=True)
class Route:
    """`match` is a path type, `Expression`, or `Rest` for a default back end beside the path."""

    kind: str
    path: str
    host: str = OWN
    match: str = "Prefix"

    def manifest(self, name, domain, target, annotations=None):
        """Its paths are under `/<name>`, which keeps apart those that have no host.

        `target` is the name of both a Service and a function.
        """
        host, text = self.host.format(domain), f"/{name}{self.path}"
        if self.kind == TRIGGER:
            where = {"relativeurl": "", "prefix": text}
            where = {"relativeurl": text} if self.match == "Exact" else where
            new = trigger(name, host=host, functionref=reference(target), **where)
            new["metadata"]["annotations"] = dict(annotations or {})
            return new
        kind = self.match if self.match in ("Prefix", "Exact") else "ImplementationSpecific"
        more = {
            "Expression": {"nginx": {"use-regex": "true"}},
            "Rest": {"defaultBackend": to(target)},
        }.get(self.match, {})
        return ingress(name, rule(host, path(text, target, kind)), annotations=annotations, **more)


@dataclass(frozen=True)
class Overlap:
    """`wanted` is a path of the newer route on `OWN`, and `kept` one that the older serves."""

    older: Route
    newer: Route
    wanted: str = "/shop/cart"
    kept: str = "/shop/cart"
    kept_on: str = OWN


SHOP, CART = Route(INGRESS, "/shop"), Route(INGRESS, "/shop/cart")
TAKING = {
    "a longer prefix": Overlap(SHOP, CART),
    "an exact path": Overlap(CART, Route(INGRESS, "/shop/cart", match="Exact")),
    "an expression": Overlap(SHOP, Route(INGRESS, "/shop/[a-z]+", match="Expression")),
    "beside a default back end": Overlap(Route(INGRESS, "/blog", match="Rest"), CART),
    "a host under a wildcard": Overlap(Route(INGRESS, "/shop", WILDCARD), SHOP),
    "a host that hides a wildcard": Overlap(
        Route(INGRESS, "/blog", WILDCARD), CART, kept="/blog/post"
    ),
    "a trigger under an Ingress": Overlap(SHOP, Route(TRIGGER, "/shop/cart", match="Exact")),
    "a trigger under a wildcard": Overlap(
        Route(INGRESS, "/shop", WILDCARD), Route(TRIGGER, "/shop")
    ),
    "an Ingress under a trigger": Overlap(Route(TRIGGER, "/shop"), CART),
    "a trigger under a trigger": Overlap(Route(TRIGGER, "/shop"), Route(TRIGGER, "/shop/cart")),
    "triggers without hosts": Overlap(
        Route(TRIGGER, "/shop", ANY), Route(TRIGGER, "/shop/{item}", ANY, "Exact")
    ),
    "a trigger with a host over one without": Overlap(
        Route(TRIGGER, "/shop", ANY), Route(TRIGGER, "/shop")
    ),
}
SPARING = {
    "another path": Overlap(Route(INGRESS, "/blog"), CART, kept="/blog/post"),
    "a path that only starts alike": Overlap(SHOP, Route(INGRESS, "/shopping"), "/shopping"),
    "a shorter prefix": Overlap(CART, SHOP, "/shop/till"),
    "a wildcard over a host": Overlap(
        Route(INGRESS, "/shop", "old.{}"), Route(INGRESS, "/shop", WILDCARD), kept_on="old.{}"
    ),
    "a trigger beside an Ingress": Overlap(SHOP, Route(TRIGGER, "/blog"), "/blog/post"),
    "a trigger's shorter prefix": Overlap(
        Route(TRIGGER, "/shop/cart"), Route(TRIGGER, "/shop"), "/shop/till"
    ),
    "a host over a trigger without": Overlap(Route(TRIGGER, "/shop", ANY), CART, kept_on="old.{}"),
    "a host over a rule without": Overlap(Route(INGRESS, "/shop", ANY), CART, kept_on="old.{}"),
}


def as_files(overlap, annotations=None, namespaces=("stall", "shop")):
    """The newer comes first in the file and by name, so only its time shows that it is newer."""
    older = overlap.older.manifest("site", "example.test", "web", annotations)
    newer = overlap.newer.manifest("site", "example.test", "web")
    for made, namespace, name, year in zip(
        (older, newer), namespaces, ("older", "newer"), (2024, 2025), strict=True
    ):
        stamp = f"{year}-01-01T00:00:00Z"
        made["metadata"] |= {"name": name, "namespace": namespace, "creationTimestamp": stamp}
    return [newer, older]


def among(overlaps, *kinds):
    """The names of those whose routes are of just these kinds."""
    return [name for name, one in overlaps.items() if {one.older.kind, one.newer.kind} == {*kinds}]
