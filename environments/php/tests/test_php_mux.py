"""The PHP runtime's side of the link."""

import contextlib

import pytest
from mux_client import call, load
from mux_conformance import Conformance

FUNCTION = """<?php
function until(bool $sleeps): void {
    while (!file_exists($_GET['until'])) { $sleeps && usleep(2000); }
}
function handler($context) {
    $request = $context['request'];
    isset($_GET['mark']) && touch($_GET['mark']);
    switch ($_GET['do'] ?? 'echo') {
        case 'echo':
            $headers = [];
            foreach ($request->getHeaders() as $name => $values) {
                $headers[strtolower($name)] = iconv('latin1', 'utf-8', implode(', ', $values));
            }
            return ['method' => $request->getMethod(), 'q' => $_GET['q'] ?? null,
                'headers' => $headers, 'body' => bin2hex((string) $request->getBody())];
        case 'bytes': return str_repeat('x', $_GET['size']);
        case 'stream':
            for ($n = 0; $n < $_GET['pieces']; $n++) {
                echo str_repeat('x', $_GET['size']);
                isset($_GET['until']) && until(true);
            }
            return;
        case 'wait': case 'spin': until($_GET['do'] === 'wait'); return 'done';
        case 'overlap':
            // Workers share no memory, but they share the folder.
            $isAlone = @mkdir('running');
            usleep(1);
            @rmdir('running');
            return $isAlone ? '1' : '2';
        case 'status':
            setcookie('a', '1'); setcookie('b', '2'); http_response_code($_GET['code']);
            return;
        case 'break': echo 'x';
        case 'fail': throw new Exception('on purpose');
        case 'die': posix_kill(0, SIGKILL);
    }
}
"""


class TestConformance(Conformance):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _launcher(cls, launch_php):
        cls.launch_php = staticmethod(launch_php)

    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        (folder / "f.php").write_text(FUNCTION)
        with self.launch_php(folder, listener, FISSILE_SPECIALIZE_KEY="b") as process:
            code = {"filepath": str(folder / "f.php"), "fileName": "f.php"}
            assert load(listener.getsockname(), key, slots, "b", **code) == "key, mux"
            yield process

    # A PHP function cannot stream, so these two hold what it gets instead.

    def test_a_piece_is_sent_when_it_is_made(self, either, gate):
        link = either.link(call(1, "stream", pieces=3, size=2, until=gate))
        gate.touch()
        assert link.read_until(1, lambda answer: answer.body).body == b"x" * 6

    def test_a_failure_is_a_500_and_after_the_head_it_is_a_reset(self, either):
        link = either.link()
        assert [link.ask(do).status for do in ("fail", "break", "echo")] == [500, 500, 200]
