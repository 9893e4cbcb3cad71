"""A newer route takes another namespace's requests only if that one, or the install, allows it."""

import json
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from tests.cluster.edge import PRIVATE_CLASS, Edge, new_name, outlive_its_second, presented
from tests.cluster.manifests import await_condition, reference, trigger
from tests.cluster.networking import ingress, path, rule, tls
from tests.e2e.overlaps import INGRESS, OWN, SHARE_WITH, SPARING, TAKING, TRIGGER, WILDCARD, Overlap
from tests.harness.clients import wait_until

PLURALS = {INGRESS: "ingresses", TRIGGER: "httptriggers"}
SIMPLEST, DEFAULTED = "a longer prefix", "beside a default back end"
# A default back end would also answer for the unknown hosts of other tests.
PUBLIC = [case for case in TAKING if case != DEFAULTED]


def tenant(release, folders, name):
    """It has a Service and a function of this name, which both answer with it."""
    with closing(Edge(release, folders.mktemp(name))) as edge:
        edge.name = name
        edge.serve(name)
        edge.add_function(name)
        yield edge


@pytest.fixture(scope="module")
def older(release, tmp_path_factory):
    yield from tenant(release, tmp_path_factory, "older")


@pytest.fixture(scope="module")
def newer(release, tmp_path_factory):
    yield from tenant(release, tmp_path_factory, "newer")


def sync(edge):
    """As `Edge.sync`, and for triggers too."""
    name = new_name()
    edge.objects.create("httptriggers", trigger(name, functionref=reference(edge.name)))
    edge.sync()
    edge.await_reached(edge.name, edge.host(), f"/{name}")


@dataclass
class Pair:
    """An overlap in the cluster. Both of its objects have the same name."""

    overlap: Overlap
    older: Edge
    newer: Edge

    def __post_init__(self):
        self.name = new_name()
        self.domain = self.older.host(self.name)

    def create(self, edge, route, annotations, **spec):
        new = route.manifest(self.name, self.domain, edge.name, annotations)
        new["spec"] |= spec
        return edge.objects.create(PLURALS[route.kind], new)

    def answers(self, host, target, routers=None):
        asked = host.format(self.domain), f"/{self.name}{target}"
        return {self.older.reached(*asked, router=one) for one in routers or self.older.routers}

    def wanted(self, routers=None):
        return self.answers(OWN, self.overlap.wanted, routers)

    def kept(self):
        return self.answers(self.overlap.kept_on, self.overlap.kept)

    def await_wanted(self, name):
        wait_until(lambda: self.wanted() == {name}, f"the {name} route to answer", 30)

    def assert_refused(self):
        assert self.kept() == {"older"}
        assert "newer" not in self.wanted()
        fragments = SHARE_WITH, f"{self.older.namespace}/{self.name}"
        if self.overlap.newer.kind == INGRESS:
            self.newer.await_warning(self.name, "RouteConflict", *fragments)
            return
        for condition in ("RouteAdmitted", "Ready"):
            lost = await_condition(self.newer, "httptriggers", self.name, condition, "False")
            assert lost["reason"] == "RouteConflict"
            assert all(fragment in lost["message"] for fragment in fragments), lost

    def assert_served(self):
        assert self.wanted() == {"newer"}
        if self.overlap.newer.kind == INGRESS:
            wait_until(lambda: self.newer.published_at(self.name), "its address", 30)
            assert self.newer.warnings(self.name) == []
        else:
            await_condition(self.newer, "httptriggers", self.name, "RouteAdmitted", "True")


@pytest.fixture(scope="module")
def pairs(older, newer):
    """By their case, and by who allows what. All are made at once, since ages are in seconds."""
    # The annotations of the older route, and of the newer.
    terms = {
        "nobody": ({}, {}),
        "listed": ({SHARE_WITH: f"elsewhere, {newer.namespace}"}, {}),
    }
    rare_terms = {
        "all": ({SHARE_WITH: "*"}, {}),
        "others": ({SHARE_WITH: f"elsewhere,{newer.namespace[:-1]}"}, {}),
        "itself": ({}, {SHARE_WITH: "*"}),
        "changing": ({}, {}),
    }
    keys = [(case, term) for case in PUBLIC for term in terms]
    keys += [(case, "nobody") for case in SPARING] + [(SIMPLEST, term) for term in rare_terms]
    keys += [("a trigger under a trigger", "changing")]
    pairs = {key: Pair((TAKING | SPARING)[key[0]], older, newer) for key in keys}
    terms |= rare_terms
    for (_, term), pair in pairs.items():
        last = pair.create(older, pair.overlap.older, terms[term][0])
    outlive_its_second(last)
    for (_, term), pair in pairs.items():
        pair.create(newer, pair.overlap.newer, terms[term][1])
    sync(older)
    sync(newer)
    return pairs


@pytest.mark.parametrize("case", PUBLIC)
def test_a_route_that_would_take_requests_is_not_served_and_is_told_how_to_share(pairs, case):
    pairs[case, "nobody"].assert_refused()


@pytest.mark.parametrize("case", PUBLIC)
def test_it_is_served_if_the_older_route_lists_its_namespace(pairs, case):
    pairs[case, "listed"].assert_served()


@pytest.mark.parametrize("case", SPARING)
def test_a_route_that_takes_nothing_needs_no_leave(pairs, case):
    pair = pairs[case, "nobody"]
    pair.assert_served()
    assert pair.kept() == {"older"}


def test_a_star_shares_with_all_and_no_route_can_give_itself_leave(pairs):
    pairs[SIMPLEST, "all"].assert_served()
    pairs[SIMPLEST, "others"].assert_refused()
    pairs[SIMPLEST, "itself"].assert_refused()


@pytest.mark.parametrize("case", [SIMPLEST, "a trigger under a trigger"])
def test_leave_is_given_and_withdrawn_and_is_not_needed_once_the_older_route_goes(
    older, newer, pairs, case
):
    pair = pairs[case, "changing"]
    plural = PLURALS[pair.overlap.older.kind]
    for value, winner in ((newer.namespace, "newer"), (None, "older")):
        older.objects.patch(plural, pair.name, {"metadata": {"annotations": {SHARE_WITH: value}}})
        pair.await_wanted(winner)
    older.objects.delete(plural, pair.name)
    pair.await_wanted("newer")
    if pair.overlap.newer.kind == TRIGGER:
        await_condition(newer, plural, pair.name, "RouteAdmitted", "True")


@pytest.mark.parametrize("case", [SIMPLEST, "a trigger under a trigger"])
def test_an_old_route_that_is_edited_counts_as_new(older, newer, case):
    pair = Pair(TAKING[case], older, newer)
    taking = pair.overlap.newer
    outlive_its_second(pair.create(newer, replace(taking, path="/elsewhere"), {}))
    pair.create(older, pair.overlap.older, {})
    sync(older)
    pair.await_wanted("older")
    spec = taking.manifest(pair.name, pair.domain, newer.name)["spec"]
    newer.objects.patch(PLURALS[taking.kind], pair.name, {"spec": spec})
    sync(newer)
    pair.assert_refused()
    by_kubeconfig = {"FISSILE_URL": "", "FISSILE_TOKEN": ""}
    checked = newer.run("check", **by_kubeconfig, FISSION_DEFAULT_NAMESPACE="")
    assert f"{newer.namespace}/{pair.name}: it would take requests" in checked.stdout
    if taking.kind == TRIGGER:
        words = "route", "update", "--name", pair.name, "--function", newer.name
        assert "would not be served" in newer.run(*words, **by_kubeconfig).stderr


def test_the_install_can_let_all_namespaces_share(older, newer, pairs):
    router = older.own_router("--share-routes", f"--watch-namespace={newer.namespace}")
    found = {case: pairs[case, "nobody"].wanted([router]) for case in PUBLIC}
    assert found == {case: {"newer"} for case in PUBLIC}


def test_a_default_back_end_holds_all_paths_of_its_host(older, newer):
    closed, shared = (Pair(TAKING[DEFAULTED], older, newer) for _ in range(2))
    private = {"ingressClassName": PRIVATE_CLASS}
    closed.create(older, closed.overlap.older, {}, **private)
    outlive_its_second(shared.create(older, shared.overlap.older, {SHARE_WITH: "*"}, **private))
    for pair in (closed, shared):
        pair.create(newer, pair.overlap.newer, {}, **private)
    routers = [older.own_router(f"--watch-namespace={newer.namespace}")]
    assert [pair.wanted(routers) for pair in (closed, shared)] == [{"older"}, {"newer"}]


def test_the_checks_list_each_case_in_the_cluster_with_both_settings(older, newer, pairs):
    def run(*words):
        return newer.run(*words, FISSILE_URL="", FISSILE_TOKEN="", FISSION_DEFAULT_NAMESPACE="")

    reports = json.loads(run("ingress", "check", "-o", "json").stdout)
    findings = [
        f"{report['namespace']}/{report['name']}: {finding['message']}"
        for report in reports
        for finding in report["findings"]
    ]
    findings += run("check").stdout.split("\N{MULTIPLICATION SIGN}")
    listed = [text for text in findings if SHARE_WITH in text and "--share-routes" in text]

    def is_listed(pair):
        return any(f"{newer.namespace}/{pair.name}" in text for text in listed)

    lasting = {key: pair for key, pair in pairs.items() if key[1] in ("nobody", "listed")}
    assert {key for key, pair in lasting.items() if is_listed(pair)} == {
        (case, "nobody") for case in PUBLIC
    }


def test_a_triggers_own_ingress_is_of_the_triggers_namespace(older, newer):
    def exposed(edge, host, where):
        name, config = new_name(), {"host": host, "path": where}
        spec = {"relativeurl": f"{where}/{name}", "createingress": True, "ingressconfig": config}
        edge.objects.create("httptriggers", trigger(name, functionref=reference(edge.name), **spec))
        made = wait_until(lambda: edge.release.objects.find("ingresses", name), "its Ingress", 30)
        return made, spec["relativeurl"]

    theirs, ours, where = older.expose(), older.host(), f"/{new_name()}"
    first, target = exposed(older, ours, where)
    outlive_its_second(first)
    _, intruding = exposed(newer, theirs, f"/{new_name()}")
    _, below = exposed(newer, ours, f"{where}/below")
    older.publish(ingress(new_name(), rule(ours, path(f"{where}/own", "b"))))
    newer.publish(ingress(rival := new_name(), rule(ours, path(target, "newer"))))
    sync(newer)
    asked = [(theirs, intruding), (ours, below), (ours, f"{where}/own"), (ours, target)]
    assert [older.reached(*each) for each in asked] == ["a", 404, "b", "older"]
    newer.await_warning(rival, "RouteConflict", SHARE_WITH)


@pytest.mark.parametrize("listed", [OWN, WILDCARD])
def test_a_namespace_without_a_route_on_a_host_cannot_give_it_a_certificate(older, newer, listed):
    domain = older.host(name := new_name())
    host, listed = OWN.format(domain), listed.format(domain)
    older.publish(ingress(name, rule(host)))
    certificate = newer.certify(name, listed)
    newer.publish(ingress(name, rule(newer.host()), tls=tls(name, listed)))
    for router in older.routers:
        assert presented(router, host) != certificate.der
        assert older.reached(host, router=router) == "a"
