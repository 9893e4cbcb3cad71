"""The IngressClass, and the flags for Ingresses, HTTPRoutes and canaries."""

import pytest

from tests.chart.rendering import COMPONENTS, EVERYTHING, NAMESPACE, Release

IS_DEFAULT = "ingressclass.kubernetes.io/is-default-class"
# For each flag: who is given it, and its values with every switch on.
FLAGS = {
    "--ingress-class": (["router", "storagesvc"], ["fissile", "nginx"]),
    "--allow-external-name": (["router", "storagesvc"], [""]),
    "--read-secrets": (["router", "storagesvc"], [""]),
    "--default-certificate": (["router"], [f"{NAMESPACE}/wildcard"]),
    "--proxy-protocol-from": (["router"], ["10.0.0.0/8", "fd00::/8"]),
    "--hsts": (["router"], ["max-age=31536000; includeSubDomains"]),
    "--auth-ca": (["router"], ["/auth-ca/bundle.pem"]),
    "--share-routes": (["router", "storagesvc"], [""]),
    "--shared-secret": (["storagesvc"], ["wildcard"]),
    "--shared-annotation": (["storagesvc"], ["a.test/*", "*"]),
    "--ingress-address": (["storagesvc"], ["192.0.2.1", "2001:db8::", "edge.example.test"]),
    "--gateway-routes": (["storagesvc"], [""]),
    "--prometheus-url": (["storagesvc"], ["http://prometheus.monitoring:9090"]),
}


def test_each_flag_goes_to_those_that_know_it():
    release = Release(EVERYTHING)
    for flag, (components, values) in FLAGS.items():
        given = {name: release.flags(name, flag) for name in COMPONENTS}
        assert given == {name: values if name in components else [] for name in COMPONENTS}, flag


@pytest.mark.parametrize("values", [{}, {"ingress": {**EVERYTHING["ingress"], "enabled": False}}])
def test_until_it_is_enabled_nothing_of_the_controller_is_there(values):
    release = Release(values)
    assert not release.all("IngressClass", "ClusterRole")
    assert not [flag for flag in FLAGS for name in COMPONENTS if release.flags(name, flag)]


@pytest.mark.parametrize(
    ("values", "name", "annotations"),
    [
        ({}, "fissile", None),
        ({"className": "edge", "extraClasses": ["nginx"]}, "edge", None),
        ({"isDefaultClass": True}, "fissile", {IS_DEFAULT: "true"}),
    ],
)
def test_one_class_is_made_and_is_the_default_only_if_asked(values, name, annotations):
    (made,) = Release({"ingress": {"enabled": True, **values}}).all("IngressClass")
    assert made["spec"] == {"controller": "fission.io/fissile"}
    assert (made["metadata"]["name"], made["metadata"].get("annotations")) == (name, annotations)


def test_a_class_that_exists_is_served_and_left_alone():
    values = {"createClass": False, "className": "nginx", "extraClasses": ["nginx"]}
    release = Release({"ingress": {"enabled": True, **values}})
    assert not release.all("IngressClass")
    assert release.flags("router", "--ingress-class") == ["nginx"]


@pytest.mark.parametrize(("value", "given"), [("max-age=60", "max-age=60"), ("", ""), (None, "")])
def test_hsts_can_be_changed_or_turned_off(value, given):
    release = Release({"ingress": {"enabled": True, "hsts": value}})
    assert release.flags("router", "--hsts") == [given]


def test_the_auth_services_authorities_are_mounted_where_the_router_is_told_to_look():
    release = Release({"router.authCa.configMap": "authorities"})
    (volume,), (mount,) = (
        release.pod("router")["volumes"],
        release.container("router")["volumeMounts"],
    )
    assert volume == {"name": mount["name"], "configMap": {"name": "authorities"}}
    assert release.flags("router", "--auth-ca") == [f"{mount['mountPath']}/ca.crt"]
