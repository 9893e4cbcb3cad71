"""A pytest plugin that spares a cluster the end-to-end tests which show nothing more there.

Every test of `tests/e2e` runs on one machine. On a cluster it costs several pods, so it is kept for
what differs there: pods and their images, the fetcher, the CRDs as the store, NATS as the queue, or
calls between components. `scripts/cluster-test` loads this when it is given no argument, and
`scripts/cluster-test tests/e2e` runs them all.
"""

import pytest

# By module: why the rest is left out, and a part of the name of each test that is kept.
# A module that is not here runs whole.
KEPT = {
    "archives": (
        "the API checks and hands out archives with the same code",
        ["256_kib", "one_byte_more", "kept_while_in_use", "does_not_run_until", "right[given"],
    ),
    "async": (
        "the router builds the call before any queue sees it",
        ["custom_headers_are_kept", "256_kib", "dedup_key"],
    ),
    "async_outcomes": (
        "the delivery core judges an answer the same over either queue",
        ["clients_error_is_final", "pauses_double", "destinations_get"],
    ),
    "bad_input": (
        "the CLI, the validator or the runtime refuses it, wherever that runs",
        ["python_syntax_error", "status 7", "ends_without_listening", "wrong_token"],
    ),
    "binary": (
        "the runtime is the same program in a pod",
        ["the_examples_run", "path_has_the_systems_programs"],
    ),
    "builds": (
        "the control service decides what is built, and tests/cluster has the builders' pods",
        [
            *("made_through_the_api", "gets_its_arguments", "log_reaches_the_cli"),
            *("compilers_words", "at_the_same_time", "at_its_deadline", "a_newer_source"),
        ],
    ),
    "canaries": (
        "a canary's decisions depend on neither the store nor the back end",
        ["a_good_canary", "an_idle_canary"],
    ),
    "cli": (
        "the CLI prints and sends the same, whatever it talks to",
        ["the_life_of", "in_two_namespaces", "traceback", "pods_and_describe", "the_log"],
    ),
    "examples": (
        "the CLI makes the package, and the runtime is the same program in a pod",
        ["version[python-1", "version[nodejs-2", "fastapi", "the_chat_example"],
    ),
    "failed_updates": (
        "the executor chooses the revision before it asks for a pod",
        ["no_request_fails", "outlive_a_kill"],
    ),
    "faults": (
        "the router holds slots and queues the same for any instance",
        ["a_crash", "a_killed_instance", "time_limit"],
    ),
    "garbage": (
        "the collector's grace and batches do not depend on the store",
        ["of_any_namespace", "the_last_good_revision"],
    ),
    "gateway": (
        "the control service passes a call on with the same code, whatever the router's address",
        ["pass_whole", "through_control[whole", "need_only_control"],
    ),
    "languages": (
        "the builder is the same program in a pod, and another test uses its image",
        ["one_file_starts", "pip_installs", "npm_installs", "composer", "may_be_any_server"],
    ),
    "limits": (
        "slots are granted and instances retained the same for any back end",
        ["instances_fill_up", "an_idle_instance_ends", "an_infinite_environment"],
    ),
    "logs": (
        "the control service selects lines the same, wherever the executor has them from",
        ["while_loading", "never_loaded", "last_words", "each_new_line_once", "had_its_name"],
    ),
    "pools": (
        "the router coalesces the same for any back end, and tests/cluster has the pools' pods",
        ["dead_warm", "unasked[newdeploy", "new_one[POST"],
    ),
    "restarts": (
        "tests/cluster/test_availability.py stops the routers' and the executor's pods",
        ["a_killed_router"],
    ),
    "revisions": (
        "what makes a revision does not depend on the back end",
        [
            *("returns[two-routers-newdeploy", "another_environment", "its_executor_type"),
            *("podspec", "secrets-container", "configs-poolmgr", "follow_them", "in_flight"),
        ],
    ),
    "scaling": (
        "the router spreads requests the same over any instances",
        ["updates[two-routers-newdeploy", "finish[two-routers-container"],
    ),
    "steady_load": (
        "tests/cluster has load through updates, rollouts and changes of replicas",
        [],
    ),
    "storage": (
        "the control service checks and stores an upload with the same code",
        ["stores_lists_gives_and_deletes", "the_archive_commands", "10485760"],
    ),
    "timers": (
        "a schedule and its retries do not depend on the queue or the store",
        ["an_empty_post", "can_be_redriven"],
    ),
    "top": (
        "the executor works out the figures, and the CLI draws them, the same for any back end",
        ["of_all_routers"],
    ),
    "trigger_api": (
        "the API validates a trigger before any store sees it",
        ["each_kind_is_created", "never_of_secrets"],
    ),
    "zips": (
        "the fetcher unpacks with the same code in a pod",
        ["link-up", "[expansion", "from_finder-built"],
    ),
}
# The same, but what is kept takes too long for every change, and so is marked `alone`.
KEPT_ALONE = {
    "aliases": (
        "tests/cluster/test_versions.py moves aliases under load, for each kind of pod",
        ["an_alias_moves", "no_call_meets_a_cold_start"],
    ),
    "canary_updates": (
        "a canary's decisions depend on neither the store nor the back end",
        ["a_bad_deploy", "becomes_the_function[poolmgr"],
    ),
    "history": (
        "the executor writes an entry, and the API restores it, the same over any store",
        ["brings_back_code_and_settings", "after_a_kill", "go_back_too"],
    ),
    "provisioning": (
        "the executor works out the target the same for any back end",
        ["all_start_at_once"],
    ),
    "spec_aliases": ("the CLI sends the same, whatever it talks to", ["moves_with_its_file"]),
    "version_collection": (
        "what spares a version does not depend on the store",
        ["whatever_names"],
    ),
    "version_signals": ("routers label their series the same in a pod", ["by_name"]),
    "version_triggers": (
        "the router chooses the version before any queue sees the call",
        ["a_queued_call", "a_timer_follows"],
    ),
    "versions": (
        "the API publishes with the same code, and tests/cluster has the versions' pods",
        ["cannot_be_changed", "as_built", "its_secrets_content"],
    ),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for module, (reason, parts) in (KEPT | KEPT_ALONE).items():
        tests = [item for item in items if item.nodeid.startswith(f"tests/e2e/test_{module}.py::")]
        for part in parts:
            if not any(part in test.name for test in tests):
                raise pytest.UsageError(f"{__name__}: no test of {module} has '{part}' in its name")
        for test in tests:
            if not any(part in test.name for part in parts):
                test.add_marker(pytest.mark.one_machine(reason))
            elif module in KEPT_ALONE:
                test.add_marker(pytest.mark.alone)
