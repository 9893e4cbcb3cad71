"""Specializing the PHP runtime: entry points, load errors and the control paths."""

import http.client
import os
import subprocess
from pathlib import Path

import pytest
from python_instance import EXAMPLES, check_both_families

BOM = b"\xef\xbb\xbf"
RUNTIME = Path(__file__).parents[1] / "runtime"


def writes(text, name="handler", before=""):
    return f"<?php {before} function {name}($c) {{ $c['response']->getBody()->write('{text}'); }}"


STRICT = writes("yes", before="declare(strict_types=1);\r\nnamespace App;\r\n")
ENTRY_POINTS = [
    (writes("yes"), ""),
    (writes("yes", "other"), "other"),
    (writes("yes", "other"), "any.php::other"),
    (BOM + STRICT.encode(), ""),
    (STRICT.encode("utf-16"), "App\\handler"),
    (b"\xef\xbb\xbf<?php echo 'yes';", ""),
    ("<?php if (!function_exists('handler')) { function handler() { return 'yes'; } }", ""),
    ("<?php $a = A::class; { function handler() { return 'yes'; } }", ""),
    ("<?php class A { function handler() {} } /* function handler() */ echo 'yes';", ""),
    ("<?php class A { static function b() { return 'yes'; } }", "a.php::A::b"),
    ({"-é 'a\".php": writes("yes"), "README": ""}, ""),
    ({"index.php": writes("yes"), "a.php": writes("no")}, ""),
    ({"main.php": "<?= 'yes';", "a.php": writes("no")}, ""),
    ({"app/index.php": writes("yes"), "__MACOSX/app/._index.php": ""}, ""),
    ({"app/lib/a.php": writes("yes", "f")}, "lib/a.php::f"),
    ({"app/lib/a.php": writes("yes", "f")}, "app/lib/a.php::f"),
    ({"a.php": writes("no") + " echo 'yes';", "index.php": ""}, "a.php"),
    ({"a.php": "<?php require 'b.inc';", "b.inc": BOM + writes("yes", "f").encode()}, "a::f"),
    ({"a.php": BOM + b"<?php require __DIR__ . '/b';", "b": BOM + b"<?php\necho 'yes';"}, ""),
]


def test_entry_points_find_the_function_or_the_script(start):
    php = start(FISSILE_SHARED="1")
    for index, (code, entry) in enumerate(ENTRY_POINTS):
        php.load(code, entry, uid=str(index))
        answer = php.request(headers={"X-Fission-Function-Uid": str(index)})
        assert (answer.status, answer.text) == (200, "yes"), (code, entry, php.log)


LOAD_ERRORS = [
    ("<?php\nfunction handler() {\n  1 +;\n}", "", "hello.php:3: Parse error: syntax error"),
    ("<?php\necho 1\necho 2;", "", "hello.php:3: Parse error: syntax error"),
    ("<?php\n\nbreak;", "", "hello.php:3: Fatal error: 'break' not in"),
    (writes("") + "\nthrow new Exception('no database');", "", "no database in hello.php:2"),
    (writes("") + "die('no key');", "", "hello.php called exit while it loaded. no key"),
    (writes("") + "posix_kill(getmypid(), SIGKILL);", "", "killed by signal 9"),
    (writes("") + "ini_set('memory_limit', '8M'); str_repeat('a', 1 << 25);", "", "memory size"),
    (writes("", "a"), "b", "hello.php does not define the function b. It defines: a."),
    (writes(""), "a.php::", "names no function"),
    ("def main(): pass", "", 'has no "<?php" tag'),
    ({"a.php": writes("") + "require 'b/c.php';", "b/c.php": "<?php\n)"}, "", "b/c.php:2: Parse"),
    ({"a.php": writes("") + "require 'b';", "b": BOM + STRICT.encode()}, "", "byte order mark"),
    (BOM + b"<?php\nbreak;", "", "hello.php:2: Fatal error"),
    ({"a.php": "", "b.php": ""}, "", "has a.php, b.php."),
    ({"index.php": "", "main.php": ""}, "", "Give an entry point"),
    ({"a.php": ""}, "b.php::f", "The package has no file b.php"),
    ({"a.php": "", "../b.php": ""}, "../b.php", "outside the package"),
]


def test_a_load_error_gives_its_cause_and_leaves_the_instance_free(php):
    for code, entry, cause in LOAD_ERRORS:
        answer = php.specialize(code, entry, env={"LEFT": "over"})
        assert answer.status == 500 and cause in answer.text, (code, answer.text)
        assert "deployarchive" not in answer.text
    assert "does not exist" in php.specialize(php.folder / "absent").text
    php.load_handler("return [getenv('LEFT')];")
    assert php.request().json == [False]


def test_code_that_is_corrected_in_place_is_read_again(php):
    file = php.write(writes("old", "misnamed"))
    written = file.stat().st_mtime
    assert php.specialize(file, "handler").status == 500
    file.write_text(writes("new"))
    os.utime(file, (written, written))
    php.load(file, "handler")
    assert php.request().text == "new"


def test_loading_a_script_does_not_run_it(php):
    php.load("<?php file_put_contents(getenv('TMPDIR') . '/runs', 'x', FILE_APPEND);")
    assert php.request().status == 200
    assert (php.folder / "runs").read_text() == "x"


def test_version_1_loads_the_example(php):
    (php.folder / "user").write_bytes((EXAMPLES / "php/hello.php").read_bytes())
    assert php.request("/healthz").status == 200
    assert php.request().status == 503
    assert php.request("/specialize", "POST").status == 200
    assert php.request().text == php.request("/healthz").text == "Hello, world!\n"
    assert php.specialize(writes("")).status == 400
    assert php.log == ""


def test_the_key_is_needed_and_hidden_and_variables_are_set(start):
    php = start(FISSILE_SPECIALIZE_KEY="sesame", FISSILE_AWAITED="1")
    code = """<?php $early = getenv('A');
        function handler() { return [$GLOBALS['early'], $_ENV, $_SERVER, getenv(), `env`]; }"""
    assert php.specialize(code, headers={"Authorization": "Bearer wrong"}).status == 401
    answer = php.specialize(code, headers={"Authorization": "Bearer sesame"}, env={"A": "é=1"})
    assert answer.headers["X-Fissile-Variables"] == "set"
    answer = php.request()
    early, *tables, _ = answer.json
    assert [early] + [table["A"] for table in tables] == ["é=1"] * 4
    assert "sesame" not in answer.text


def test_without_a_key_only_the_fetchers_address_may_specialize(php):
    client = http.client.HTTPConnection("127.0.0.1", php.port, source_address=("127.0.0.2", 0))
    client.request("POST", "/specialize")
    assert client.getresponse().status == 403
    client.close()


def test_malformed_specializations_are_refused(php):
    members = ['"functionName": 1', '"env": []', '"env": {"a=b": ""}', '"env": {"a": 1}']
    bodies = ["", "[]", "{}", '{"filepath": "\\u0000"}']
    for body in bodies + [f'{{"filepath": "a", {member}}}' for member in members]:
        assert php.request("/v2/specialize", "POST", body).status == 400, body
    assert php.request("/v2/specialize").status == 405


def test_a_shared_instance_keeps_functions_apart_and_replaces_them(start):
    php = start(FISSILE_SHARED="1")
    assert php.specialize(writes("")).status == 400
    for uid, text in [("a", "first"), ("b", "second"), ("a", "third")]:
        php.load(writes(text), uid=uid)
    answers = [php.request(headers={"X-Fission-Function-Uid": uid}) for uid in "abc"]
    assert [answer.text for answer in answers[:2]] == ["third", "second"]
    assert answers[2].status == 503


def test_its_own_port_has_both_families_and_only_loopback_may_specialize(start):
    php = check_both_families(start)
    php.load(writes("yes"))
    assert php.request().text == "yes"


@pytest.mark.parametrize("command", [[RUNTIME / "prepare"], ["php", RUNTIME / "main.php"]])
def test_missing_debian_packages_are_named(command, tmp_path):
    (tmp_path / "bare.ini").write_text(f"include_path={tmp_path}")
    variables = {"PATH": os.environ["PATH"], "PHP_INI_SCAN_DIR": str(tmp_path)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt-get install php-cli php-guzzlehttp-psr7 php-monolog" in done.stderr


def test_prepare_passes_when_all_is_there():
    assert subprocess.run([RUNTIME / "prepare"], cwd=RUNTIME).returncode == 0
