"""The CPU of a function call, the whole path, beside nginx before the language's plain server."""

from collections.abc import Callable
from dataclasses import asdict

from .. import functions
from ..calls.cases import CASES, FUNCTION
from ..calls.languages import Language
from ..calls.lineup import Lineup
from ..calls.outcome import Outcome, Result
from ..plan import Plan
from ..report import Report
from ..scope import new_scope

METHOD = (
    "The function reads a query parameter and a header, and returns JSON. All of `serve`, with "
    "its instances, has one core, and the load another. A peer is nginx with kept connections "
    "to {servers} on a Unix socket, both on that same core; the cheapest is judged against. CPU "
    "is that of all processes, those that start or end in a round included. The router's is that "
    "of the whole `serve` process. Instances are counted after the last round. Cases: {cases}."
)


def whole_path(language: Language) -> Callable[[Plan], Report]:
    servers = " or ".join(server.name for server in language.servers)

    def workload(plan: Plan) -> Report:
        cases = "; ".join(f"`{name}`, {CASES[name].description}" for name in plan.cases)
        report = Report(METHOD.format(servers=servers, cases=cases))
        with new_scope() as scope:
            lineup = Lineup(plan, scope, language)
            if plan.quick:
                lineup.keep_the_cheapest_peer()
            for name in plan.cases:
                results = _measure(plan, lineup, name)
                Outcome(name, results, language.limit).add_to(report)
                report.samples[name] = {stack: asdict(each) for stack, each in results.items()}
        return report

    what = f"{language.title}'s own app" if language.app else f"a {language.title} function"
    workload.__doc__ = f"{what}, the whole path, beside nginx and {servers}"
    return workload


def _measure(plan: Plan, lineup: Lineup, name: str) -> dict[str, Result]:
    stacks = [*lineup.fissiles, *lineup.peers(CASES[name])]
    series = lineup.play(CASES[name], stacks, plan)
    return {
        stack.name: Result(
            series[stack.name],
            stack.proxy_pids,
            functions.instances(stack.install, FUNCTION) if stack.install else None,
        )
        for stack in stacks
        if len(series[stack.name].samples) == plan.rounds
    }
