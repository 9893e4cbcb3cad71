"""The chart's dashboard and alerts, and their queries as Grafana would send them."""

import json
import math
import re

import yaml

from tests.harness.clients import ROOT

ALERTS = ROOT / "charts/fissile/monitoring/alerts.yaml"
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
# tests/cluster fills these.
INGRESS_PANELS = [title for title in PANELS if title.startswith("Ingress")]
ONLY_ON_A_CLUSTER = ("fissile_ingress_", "fissile_logger_")


def expand(query, **chosen):
    """A variable that is not chosen is at All."""
    values = {name: v["allValue"] for name, v in VARIABLES.items() if "allValue" in v}
    values |= {"__rate_interval": "5m", **chosen}
    return re.sub(r"\$(\w+)", lambda found: values[found[1]], query)


def lines(prometheus, title, **chosen):
    """What a panel shows now: the value of each line, by its legend. Every query must give some."""
    shown = {}
    for target in PANELS[title]["targets"]:
        found = prometheus.query(expand(target["expr"], **chosen))
        assert found, f"no data for {target['expr']}"
        for labels, value in found:
            form = target.get("legendFormat", title).replace("{{", "{").replace("}}", "}")
            legend = form.format(**labels)
            assert math.isfinite(value), (legend, target["expr"])
            assert legend not in shown
            shown[legend] = value
    return shown


def metrics_of_alerts():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    return {name for rule in group["rules"] for name in re.findall(r"fissi\w+_\w+", rule["expr"])}


def undocumented(scrape):
    page = (ROOT / "docs/metrics.md").read_text()
    return {name for name in scrape.types if f"`{name}`" not in page}
