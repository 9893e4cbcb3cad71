"""Apps with a front controller, servers from a Procfile, and a package's own settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from python_instance import PATIENCE_SECONDS

SERVER = "<?php echo json_encode($_SERVER);"
BEHIND_ROUTER = {
    "Host": "shop.test",
    "X-Forwarded-Prefix": "/caf%C3%A9",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-For": "10.0.0.1, 192.0.2.7",
}
YES, NO = "<?= 'yes';", "<?= 'no';"


@pytest.fixture(params=["http", "link"])
def site(start, request):
    return start(linked=request.param == "link")


def test_the_front_controller_is_found_after_fissions_defaults(start):
    php = start(FISSILE_SHARED="1")
    packages = [
        {"public/index.php": YES},
        {"public/index.php": YES, "server.php": NO},
        {"shop/web/index.php": YES, "shop/a.php": NO, "shop/b.php": NO},
        {"public/index.php": NO, "index.php": YES},
        {"public/index.php": NO, "a.php": "<?php function handler() { return 'yes'; }"},
    ]
    for index, package in enumerate(packages):
        php.load(package, uid=str(index))
        assert php.request("/a/b", headers={"X-Fission-Function-Uid": index}).text == "yes", package


def test_files_beside_it_are_served_but_no_source_and_nothing_hidden(site):
    private = ["a.php", "b.PHP", "index.php.bak", "c.phtml", "d.php~", ".env", ".git/config"]
    public = {"thé vert.css": "text/css", ".well-known/a.txt": "text/plain", "a": "application/"}
    files = {f"public/{name}": "content" for name in [*private, *public]}
    site.load({**files, "public/index.php": "<?= 'app';", "secret.txt": "content"})
    for name, kind in public.items():
        answer = site.request("/" + name.replace("é ", "%C3%A9%20") + "?v=1")
        assert answer.text == "content" and answer.headers["Content-Type"].startswith(kind)
    outside = ["../secret.txt", "%2e%2e%2fsecret.txt", ".well-known/../../secret.txt"]
    for path in [*private, *outside, "", "a.php/", "a.ph%70", "a%00", ".well-known/", "absent"]:
        assert site.request(f"/{path}").text == "app", path
    assert site.request("/a", "POST").text == "app"
    assert site.log == ""


def test_a_static_file_can_be_revalidated_and_read_in_part(site):
    site.load({"public/index.php": NO, "public/a.mp4": "0123456789"})
    head = site.request("/a.mp4", "HEAD")
    assert (head.headers["Content-Length"], head.body) == ("10", b"")
    for headers, expected in [
        ({"If-None-Match": head.headers["ETag"]}, (304, "", None)),
        ({"If-None-Match": '"other"'}, (200, "0123456789", None)),
        ({"Range": "bytes=2-3"}, (206, "23", "bytes 2-3/10")),
        ({"Range": "bytes=8-99"}, (206, "89", "bytes 8-9/10")),
        ({"Range": "bytes=10-"}, (200, "0123456789", None)),
        ({"Range": "bytes=2-", "If-Range": '"other"'}, (200, "0123456789", None)),
    ]:
        answer = site.request("/a.mp4", headers=headers)
        assert (answer.status, answer.text, answer.headers["Content-Range"]) == expected


@pytest.mark.parametrize(
    ("more", "variables", "kept"),
    [
        ({}, {}, False),
        ({}, {"FISSILE_PHP_PREFIX": "keep"}, True),
        ({"public/index.php": SERVER + "// SCRIPT_NAME"}, {}, True),
        ({"vendor/autoload.php": "", "vendor/symfony/http-kernel/a": ""}, {}, True),
        ({"public/index.php": SERVER + "// SCRIPT_NAME"}, {"FISSILE_PHP_PREFIX": "strip"}, False),
    ],
)
def test_the_prefix_goes_to_an_app_that_can_read_it(php, more, variables, kept):
    php.load({"public/index.php": SERVER, **more}, env=variables)
    headers = {**BEHIND_ROUTER, "Authorization": "Basic YTpiOmM="}
    expected = {
        "REQUEST_URI": "/caf%C3%A9" * kept + "/items?a=b",
        "SCRIPT_NAME": "/café" * kept + "/index.php",
        "HTTPS": "on",
        "HTTP_HOST": "shop.test",
        "SERVER_PORT": "443",
        "REMOTE_ADDR": "192.0.2.7",
        "PHP_AUTH_USER": "a",
        "PHP_AUTH_PW": "b:c",
    }
    assert php.request("/items?a=b", headers=headers).json.items() >= expected.items()


def test_each_request_finds_a_web_server_and_nothing_of_the_last(site):
    script = """<?php class Once {} session_start(); $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1;
        echo json_encode([PHP_SAPI, php_sapi_name(), isset($_SERVER['argv']), isset($context),
            class_exists('Monolog\\Logger', false), $n = ($n ?? 0) + 1, $_SESSION['n']]);"""
    site.load({"public/index.php": script})
    cookie = {"Cookie": site.request().headers["Set-Cookie"].split(";")[0]}
    assert site.request(headers=cookie).json == ["cgi-fcgi", "cgi-fcgi", False, False, False, 1, 2]


def test_one_that_is_named_is_still_a_script_with_a_context(php):
    php.load({"public/index.php": "<?= $request->getUri();", "public/a": "a"}, "public/index.php")
    assert php.request("/b", headers=BEHIND_ROUTER).text == "https://shop.test/b"
    assert php.request("/a").text == "a"


@pytest.mark.parametrize(("variables", "expected"), [({}, "prod"), ({"APP_ENV": "dev"}, "dev")])
def test_symfony_runs_in_production_unless_it_is_told_otherwise(php, variables, expected):
    vendor = {"vendor/autoload.php": "", "vendor/symfony/framework-bundle/a": ""}
    php.load({"public/index.php": SERVER, **vendor}, env=variables)
    assert php.request().json["APP_ENV"] == expected


def test_requests_run_side_by_side_unless_the_user_has_set_the_slots(start):
    meet = """<?php $folder = getenv('TMPDIR'); touch("$folder/met" . getmypid());
        while (count(glob("$folder/met*")) < 2) usleep(1000);"""
    php, package = start(), {"public/index.php": meet}
    assert php.specialize(package, slots=1, slotsDefault=True).headers["X-Fissile-Slots"] == "100"
    with ThreadPoolExecutor() as pool:
        assert [answer.status for answer in pool.map(php.request, "//")] == [200, 200]
    assert "X-Fissile-Slots" not in start().specialize(package, slots=1).headers
    assert "X-Fissile-Slots" not in start().specialize(YES, slots=1, slotsDefault=True).headers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_nearest_user_ini_wins(php, encoding):
    nearest = "precision = 5\r\ndefault_mimetype = text/plain\r\nshort_open_tag = On\r\n"
    php.load(
        {
            ".user.ini": "precision=3\nmemory_limit=77M",
            "public/.user.ini": nearest.encode(encoding),
            "public/index.php": "<?= M_PI, ' ', ini_get('memory_limit');",
        }
    )
    answer = php.request()
    assert answer.text == "3.1416 77M"
    assert answer.headers["Content-Type"] == "text/plain; charset=UTF-8"
    assert php.log.count("short_open_tag in .user.ini has no effect") == 1


def test_a_broken_user_ini_fails_the_load(php):
    answer = php.specialize({"index.php": YES, ".user.ini": "\na = (b"})
    assert answer.status == 500 and answer.text.startswith(".user.ini: syntax error")


def test_php_ini_beats_the_runtimes_defaults(start, tmp_path):
    (tmp_path / "own.ini").write_text("max_input_vars=20000\nsession.save_path=/data")
    php = start(PHP_INI_SCAN_DIR=f":{tmp_path}")
    php.load(
        "<?= ini_get('max_input_vars'), ini_get('session.save_path'), ini_get('post_max_size');"
    )
    assert php.request().text == "20000/data64M"


def test_a_command_takes_the_runtimes_place_with_nothing_of_it(start):
    php = start(FISSILE_SPECIALIZE_KEY="sesame")
    package = php.write({"vendor/bin/tool": "#!/bin/sh\necho tool $PORT $PWD"})
    (package / "vendor/bin/tool").chmod(0o755)
    script = "tool; ls /proc/$$/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status; env; exit 7"
    answer = php.specialize(
        package,
        headers={"Authorization": "Bearer sesame"},
        command=["sh", "-c", script],
        directory=str(package),
        env={"PORT": "81"},
    )
    assert (answer.status, answer.headers["X-Fissile-Offers"]) == (200, "command")
    assert php.refuses_connections()
    assert php.process.wait(PATIENCE_SECONDS) == 7
    *lines, blocked, ignored = php.log.splitlines()[:6]
    assert lines == [f"tool 81 {package}", "0", "1", "2"]
    # Signals 32 and 33 are the C library's, which posix_spawn leaves ignored.
    assert [int(mask.split()[1], 16) & 0x7FFFFFFF for mask in (blocked, ignored)] == [0, 0]
    assert "sesame" not in php.log


def test_a_command_that_cannot_run_is_refused(start):
    shared = start(FISSILE_SHARED="1").specialize(YES, uid="a", command=["true"], directory="/")
    assert shared.status == 400 and "infinite" in shared.text
    php = start()
    assert "does not exist" in php.specialize(YES, command=["true"], directory="/absent").text
    assert php.specialize(YES, command=[1]).status == 400
