"""What PHP code does during a call, and the answer that comes of it."""

import pytest
from python_instance import wait_until

WRITE = "$response->getBody()->write"
# Code, and the status and the body that it gives both as a function and as a script.
OUTCOMES = [
    (f"{WRITE}('a');", 200, "a"),
    (f"echo 'chatter'; {WRITE}('a');", 200, "a"),
    ("echo 'a'; print 'b';", 200, "ab"),
    ("echo $undefined, 'a';", 200, "a"),
    ("echo 'a'; ob_start(); echo 'b';", 200, "ab"),
    ("ob_start(); echo 'a'; while (ob_get_level()) ob_end_clean(); echo 'b';", 200, "b"),
    ("while (@ob_end_flush()); echo 'a'; flush(); echo 'b';", 200, "ab"),
    (f"{WRITE}('a'); exit;", 200, "a"),
    ("http_response_code(403); die('no');", 403, "no"),
    ("header('HTTP/1.1 404 Not Found'); echo 'a';", 404, "a"),
    ("header('Location: /a'); exit(1);", 302, ""),
    ("register_shutdown_function(fn () => print 'b'); die('a');", 200, "ab"),
    ("$GLOBALS['o'] = new class { function __destruct() { echo 'b'; } }; die('a');", 200, "ab"),
    ("if (!pcntl_fork()) die('child'); pcntl_wait($status); echo 'parent';", 200, "parent"),
    ('echo "\\u{feff}a,b";', 200, "\ufeffa,b"),
    ("", 200, ""),
]
# Code, and what the log says of it.
FAILURES = [
    ("echo 'half'; throw new LogicException('on purpose');", "LogicException: on purpose"),
    ("absent();", "undefined function absent"),
    ("trigger_error('given up', E_USER_ERROR);", "given up"),
    ("eval('class A {} class A {}');", "Cannot declare class A"),
    ("ini_set('memory_limit', '8M'); for (;;) $a[] = str_repeat('a', 999);", "memory size"),
    ("exec('sleep 600 >/dev/null &'); posix_kill(getmypid(), SIGKILL);", "killed by signal 9"),
    ('header("A: b\\r\\nC: d");', "line break"),
    ("http_response_code(42);", "status 42"),
]


@pytest.fixture(params=["http", "link"])
def php(start, request):
    return start(linked=request.param == "link")


def load_cases(php, mode, cases):
    branches = "".join(f"case {index}: {case[0]} break;" for index, case in enumerate(cases))
    code = f"switch ($_GET['case']) {{ {branches} default: echo 'alive'; }}"
    if mode == "function":
        php.load_handler(code)
    else:
        php.load(f"<?php extract($context); {code}")


@pytest.mark.parametrize("mode", ["function", "script"])
def test_the_answer_survives_what_code_does(php, mode):
    load_cases(php, mode, OUTCOMES)
    for index, (code, status, body) in enumerate(OUTCOMES):
        answer = php.request(f"/?case={index}")
        assert (answer.status, answer.text) == (status, body), (code, php.log)
    assert "chatter" in php.log and "Undefined variable $undefined" in php.log


@pytest.mark.parametrize("mode", ["function", "script"])
def test_a_failure_gives_500_and_is_logged_and_the_next_call_works(php, mode):
    load_cases(php, mode, FAILURES)
    for index, (code, cause) in enumerate(FAILURES):
        answer = php.request(f"/?case={index}")
        assert (answer.status, answer.text) == (500, "Internal server error\n"), code
        assert cause in php.log
        assert php.request("/?case=-1").text == "alive"


def test_a_returned_response_sets_the_status_and_headers(php):
    php.load_handler(
        f"""{WRITE}('made'); setcookie('a', 'b c', ['path' => '/', 'httponly' => true]);
        return $response->withStatus(201)->withHeader('Set-Cookie', ['c=1', 'd=2'])
            ->withHeader('Content-Length', '99');"""
    )
    for _ in range(2):
        answer = php.request()
        assert (answer.status, answer.text) == (201, "made")
        assert answer.headers.get_all("Set-Cookie") == ["a=b%20c; path=/; HttpOnly", "c=1", "d=2"]


def test_other_returned_values_count_only_if_nothing_was_written(php):
    cases = [("return 'a';",), ("return ['é' => 1];",), (f"{WRITE}('a'); return 'b';",)]
    load_cases(php, "function", cases)
    answers = [php.request(f"/?case={index}") for index in range(3)]
    assert [answer.text for answer in answers] == ["a", '{"é":1}', "a"]
    assert answers[1].headers["Content-Type"] == "application/json"


def test_a_function_keeps_its_globals_until_it_exits(php):
    php.load_handler("global $n; echo ++$n; if ($n == 12) exit;", before="$n = 10;")
    assert [php.request().text for _ in range(3)] == ["11", "12", "11"]


def test_a_function_that_cannot_load_again_fails_until_it_can(php):
    php.load_handler("die('a');", before="if (is_file(getenv('TMPDIR') . '/down')) die('down');")
    (php.folder / "down").touch()
    assert [php.request().status for _ in range(3)] == [200, 500, 500]
    (php.folder / "down").unlink()
    assert php.request().text == "a"


def test_a_script_starts_afresh_for_each_request(php):
    script = """<?php const A = 1; class B {} $n = ($n ?? 0) + 1;
        function n() { global $n; return $n; }
        ?><?= n(), file_get_contents('data'), ' ', mt_rand() ?>"""
    php.load({"web/page.php": script, "web/data": "!"}, "web/page.php")
    answers = [php.request() for _ in range(3)]
    assert {answer.text.split()[0] for answer in answers} == {"1!"}
    assert len({answer.text for answer in answers}) == 3
    assert answers[0].headers["Content-Type"] == "text/html; charset=UTF-8"


def test_a_script_reads_php_input_and_its_other_streams_work(php):
    php.load(
        """<?php $copy = fopen('php://temp', 'w+');
        stream_copy_to_stream(fopen('php://input', 'r'), $copy); rewind($copy);
        file_put_contents('php://stderr', 'noted'); $context['logger']->info('logged');
        file_put_contents('php://output', stream_get_contents($copy));
        echo file_get_contents('php://input');"""
    )
    body = bytes(range(256)) * 100
    assert php.request("/", "PUT", body).body == body * 2
    assert php.log == "noted\nINFO: logged  \n"


@pytest.mark.parametrize("mode", ["function", "script"])
def test_filters_read_the_request_as_it_came(php, mode):
    cases = [
        ("filter_input(INPUT_GET, 'n', FILTER_VALIDATE_INT)", 7),
        ("filter_input(INPUT_POST, 'word')", "thé"),
        ("filter_input(INPUT_POST, 'word', FILTER_VALIDATE_INT)", False),
        ("filter_input(INPUT_COOKIE, 'c')", "d"),
        ("filter_input(INPUT_SERVER, 'REQUEST_METHOD')", "POST"),
        ("filter_input(INPUT_GET, 'list')", False),
        ("filter_input(INPUT_GET, 'list', FILTER_VALIDATE_INT, FILTER_REQUIRE_ARRAY)", [1, 2]),
        ("filter_input(INPUT_GET, 'absent')", None),
        ("filter_input(INPUT_GET, 'absent', FILTER_DEFAULT, FILTER_NULL_ON_FAILURE)", False),
        ("filter_input(INPUT_GET, 'absent', FILTER_DEFAULT, ['options' => ['default' => 3]])", 3),
        ("[filter_has_var(INPUT_GET, 'n'), filter_has_var(INPUT_POST, 'n')]", [True, False]),
        ("filter_input_array(INPUT_POST)", {"word": "thé"}),
        ("filter_input_array(INPUT_GET, ['n' => FILTER_VALIDATE_INT], false)", {"n": 7}),
    ]
    load_cases(php, mode, [(f"$_GET['n'] = 0; echo json_encode({code});",) for code, _ in cases])
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": "c=d"}
    for index, (code, value) in enumerate(cases):
        target = f"/?case={index}&n=7&list[]=1&list[]=2"
        assert php.request(target, "POST", "word=th%C3%A9", headers).json == value, code
    assert php.request("/?case=11").json is None


@pytest.mark.parametrize("mode", ["function", "script"])
def test_a_header_callback_has_the_last_word_in_its_own_call(php, mode):
    code = """header_register_callback(function () {
            header_remove('X-Private'); header('X-Frame-Options: DENY'); http_response_code(202);
            echo 'late';
        });
        header('X-Private: a');"""
    load_cases(php, mode, [(code,), (code + "exit;",)])
    for index in range(2):
        answer = php.request(f"/?case={index}")
        assert (answer.status, answer.headers["X-Frame-Options"]) == (202, "DENY")
        assert "X-Private" not in answer.headers
        following = php.request("/?case=-1")
        assert (following.text, following.headers["X-Frame-Options"]) == ("alive", None)


def test_the_request_is_the_one_that_guzzle_would_make(php):
    php.load_handler(
        """$made = new GuzzleHttp\\Psr7\\ServerRequest('PURGE', $request->getUri(),
            $request->getHeaders(), null, '1.1', $_SERVER);
        return [$request == $made->withQueryParams($_GET), (string) $request->getUri(),
            $request->getHeader('X-A'), $_SERVER['HTTP_X_A']];"""
    )
    for host, target in [("a.test", "/b?c=d"), ("a.test", "/b"), ("a.test", "/"), ("e:81", "/")]:
        answer = php.request(target, "purge", headers={"Host": host, "x-a": "1: 2", "X-A": ""})
        assert answer.json == [True, f"http://{host}{target}", ["1: 2", ""], "1: 2, "]


def test_a_guzzle_with_other_properties_is_used_through_its_methods(php):
    guzzle = """namespace GuzzleHttp\\Psr7;
        class ServerRequest {
            public $given;
            function __construct(...$given) { $this->given = $given; }
            function withQueryParams($query) { $this->given[] = $query; return $this; }
        }"""
    php.load_handler("return [$request->given[2]['A'], $request->given[6]];", before=guzzle)
    assert php.request("/?b=c", headers={"A": "1"}).json == [["1"], {"b": "c"}]


def test_a_script_has_the_request_and_the_logger_as_variables(php):
    php.load("<?php $logger->notice('seen'); echo $request->getMethod();")
    assert php.request("/", "DELETE").text == "DELETE"
    assert "NOTICE: seen" in php.log


def test_a_script_that_only_defines_a_handler_gets_a_hint(php):
    php.load("<?php function handler() {}", "hello.php")
    assert php.request().text == ""
    assert "use the entry point hello.php::handler" in php.log


def test_the_logger_writes_to_the_log(php):
    php.load_handler("$logger->warning('careful', ['n' => 1]);")
    php.request()
    assert 'WARNING: careful {"n":1}' in php.log


@pytest.mark.parametrize("mode", ["function", "script"])
def test_sessions_belong_to_their_clients(php, mode):
    code = "session_save_path(getenv('TMPDIR')); session_start(); echo $_SESSION['n'] .= 'x';"
    load_cases(php, mode, [(code,)])
    cookie = php.request("/?case=0").headers["Set-Cookie"].split(";")[0]
    assert php.request("/?case=0").text == "x"
    for expected in ["xx", "xxx"]:
        assert php.request("/?case=-1").text == "alive"
        assert php.request("/?case=0", headers={"Cookie": cookie}).text == expected


def test_a_worker_that_dies_between_calls_is_replaced(php):
    php.load_handler("echo getmypid(); exec('(sleep 0.05; kill -9 ' . getmypid() . ') >&2 &');")
    first = php.request().text
    wait_until(lambda: "killed by signal 9" in php.log)
    assert php.request().text not in (first, "Internal server error\n")
