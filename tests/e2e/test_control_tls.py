"""The API over TLS."""

import pytest

from tests.e2e.install import assert_refused
from tests.e2e.logs import say
from tests.harness.certificates import Authority
from tests.harness.ports import HOST, free_ports

pytestmark = pytest.mark.one_machine("it is about the flags of `serve`")


def flags(port, identity):
    files = ["--control-tls-cert", identity.certificate, "--control-tls-key", identity.key]
    return ["--control-tls-addr", f"{HOST}:{port}", *map(str, files)]


def test_the_cli_works_over_tls_with_an_authority_that_it_trusts(start, tmp_path):
    authority, stranger = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    (port,) = free_ports(1)
    server = start(*flags(port, authority.issue(HOST)))
    over_tls = {
        "FISSILE_URL": f"https://{HOST}:{port}",
        "SSL_CERT_FILE": str(authority.certificate),
    }

    def cli(*words):
        done = server.run(*words, **over_tls)
        assert done.returncode == 0, done.stderr
        return done.stdout

    code = server.large_zip(server.probe().read_text())
    cli("fn", "create", "--name", "hello", "--env", "python", "--deploy", code, "--url", "/hello")
    say(server, "hello", "over TLS")
    assert cli("fn", "log", "--name", "hello") == "over TLS\n"
    assert '"version"' in cli("fn", "test", "--name", "hello")
    for change, cause in [
        ({"SSL_CERT_FILE": str(stranger.certificate)}, "certificate"),
        ({"FISSILE_URL": f"https://localhost:{port}"}, "certificate"),
        ({"FISSILE_TOKEN": "wrong"}, "token"),
    ]:
        assert_refused(server.run("fn", "list", **over_tls | change), cause)


@pytest.mark.slow
def test_a_reload_takes_up_a_new_certificate(start, tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    (port,), served, renewed = free_ports(1), old.issue(HOST), new.issue(HOST)
    server = start(*flags(port, served), python=False)
    renewed.certificate.replace(served.certificate)
    renewed.key.replace(served.key)
    server.reload()
    env = {"FISSILE_URL": f"https://{HOST}:{port}", "SSL_CERT_FILE": str(new.certificate)}
    assert server.run("fn", "list", **env).returncode == 0


def test_a_key_of_another_certificate_or_none_stops_the_start(start, tmp_path):
    authority = Authority(tmp_path / "ours")
    given = flags(0, authority.issue(HOST))
    with pytest.raises(RuntimeError, match=r"Error: .*key"):
        start(*given[:-1], str(authority.issue(HOST).key))
    with pytest.raises(RuntimeError, match="--control-tls-key"):
        start(*given[:-2])
