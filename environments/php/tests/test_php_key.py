"""The PHP runtime on a Unix socket, and the key that only routers have."""

import json
import socket

from mux_client import load, request

KEY = "only-routers-know"
KEYED = {"X-Fissile-Key": KEY}


def test_on_a_unix_socket_the_peer_is_loopback(launch_php, tmp_path):
    code, address = tmp_path / "a.php", str(tmp_path / "s")
    code.write_text("<?php function handler() { return $_SERVER; }")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        with launch_php(tmp_path, listener):
            assert "key" in load(address, KEY, 1, "", filepath=str(code), fileName="a.php")
            _, _, body = request(address, "GET", "/", headers=KEYED)
    assert json.loads(body)["REMOTE_ADDR"] == "127.0.0.1"


def test_the_key_is_needed_and_the_function_does_not_get_it(php):
    code = "<?php function handler($c) { return [$_SERVER, $c['request']->getHeaders(), `env`]; }"
    php.load(code, key=KEY)
    for headers in [{}, {"X-Fissile-Key": KEY[:-1]}, {"X-Fissile-Key": ""}]:
        assert php.request(headers=headers).status == 403
    assert php.request("/healthz").text == "OK\n"
    assert php.request("/healthz", "POST").status == 403
    answer = php.request("/healthz", headers={"x-fissile-KEY": KEY})
    assert answer.json[0]["REQUEST_URI"] == "/healthz" and KEY not in answer.text


def test_a_load_that_fails_or_has_no_key_offers_nothing(php):
    assert "X-Fissile-Offers" not in php.specialize("<?php )", key=KEY).headers
    assert "X-Fissile-Offers" not in php.specialize("<?php echo 'open';", key="").headers
    assert php.request().text == "open"
