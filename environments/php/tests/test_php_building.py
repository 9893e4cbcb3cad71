"""The PHP builder, and its output in the runtime."""

import io
import json
import zipfile

import pytest
from python_instance import EXAMPLES

BOM = b"\xef\xbb\xbf"


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def manifest(repository=None, **members):
    repositories = [{"packagist.org": False}] + ([repository] if repository else [])
    return json.dumps({"repositories": repositories, **members})


def test_the_example_builds_the_same_each_time_and_runs(build, php):
    first, second = (build(files_in(EXAMPLES / "php/greeter")) for _ in range(2))
    assert first.status == 0, first.log
    assert files_in(first.output) == files_in(second.output)
    php.load(first.output)
    assert php.request("/?name=Ada&language=es").json == {"greeting": "¡Hola, Ada!"}
    assert php.request("/?language=xx").status == 400


def test_each_error_is_reported_with_its_file_and_line(build):
    done = build(
        {
            "-é 'a\".php": "<?php\n\necho 1 +;",
            "views/vendor/b.PHP": "<?php\nbreak;",
            "one.php": "<?php function same() {} class A extends Absent {} die('ran');",
            "two.php": BOM + b"<?php\r\ndeclare(strict_types=1);\r\nfunction same() {}",
            "vendor/c.php": "<?php )",
            "notes.txt": "<?php )",
        }
    )
    assert done.status == 1 and not done.output.exists()
    assert done.log.splitlines() == [
        '-é \'a".php:3: Parse error: syntax error, unexpected token ";"',
        "views/vendor/b.PHP:2: Fatal error: 'break' not in the 'loop' or 'switch' context",
        "The syntax check failed for 2 of 4 files.",
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("<?php\n)", "function.php:2: Parse error"),
        ({"main.py": ""}, "no .php file"),
        ({"composer.json": "{"}, "does not contain valid JSON"),
        ({"composer.json": manifest(require={"acme/absent": "*"})}, "acme/absent"),
    ],
)
def test_a_bad_source_fails_with_its_cause(build, source, cause):
    done = build(source)
    assert done.status != 0 and cause in done.log, done.log


def test_a_source_that_is_one_file_runs_under_any_name(build, php):
    done = build("<?php function greet() { return 'hi'; }")
    assert (done.status, done.log) == (0, "")
    php.load(done.output, "hello.php::greet")
    assert php.request().text == "hi"


def test_a_windows_project_in_a_folder_gets_a_copy_of_a_path_dependency(build, php):
    project = manifest(
        {"type": "path", "url": "parts/*"},
        require={"acme/word": "*"},
        config={"vendor-dir": "libs"},
    )
    word = {"name": "acme/word", "version": "1.0.0", "autoload": {"files": ["word.php"]}}
    done = build(
        {
            "my app/composer.json": BOM + project.encode() + b"\r\n",
            "my app/index.php": """<?php $loader = require_once 'libs/autoload.php';
                require 'marked.php'; echo word(), ' ', $loader::class;""",
            "my app/marked.php": BOM + b"<?php namespace App;",
            "my app/libs/stale.php": "<?php )",
            "my app/parts/word/composer.json": json.dumps(word),
            "my app/parts/word/word.php": "<?php function word() { return 'bird'; }",
        }
    )
    assert done.status == 0, done.log
    assert not any(path.is_symlink() for path in done.output.rglob("*"))
    php.load(done.output)
    assert php.request().text == "bird Composer\\Autoload\\ClassLoader"


@pytest.mark.parametrize("vendor", ["vendor", "libs"])
def test_libraries_that_the_source_brings_are_installed_anew(build, php, vendor):
    def word(text):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr("word.php", f"<?php function word() {{ return '{text}'; }}")
        return archive.getvalue()

    def project(*names):
        common = {"version": "1.0.0", "dist": {"type": "zip", "url": "word.zip"}}
        packages = [
            {"name": "acme/word", "autoload": {"files": ["word.php"]}, **common},
            {"name": "acme/dropped", **common},
        ]
        return manifest(
            {"type": "package", "package": packages},
            require=dict.fromkeys(names, "*"),
            config={"vendor-dir": vendor},
        )

    source = {"index.php": "<?php echo word();", f"{vendor}/own.txt": "not Composer's"}
    earlier = build(
        {**source, "composer.json": project("acme/word", "acme/dropped"), "word.zip": word("stale")}
    )
    assert earlier.status == 0, earlier.log
    source = {**files_in(earlier.output), "composer.json": project("acme/word")}
    del source["composer.lock"]
    done = build({**source, "word.zip": word("fresh")})
    assert done.status == 0, done.log
    php.load(done.output)
    assert php.request().text == "fresh"
    assert not (done.output / vendor / "acme/dropped").exists()
    assert (done.output / vendor / "own.txt").exists()


def test_a_lock_file_that_lacks_a_dependency_fails_the_build(build):
    earlier = build({"index.php": "", "composer.json": manifest(require={"php": "*"})})
    project = manifest(require={"php": "*", "acme/added": "*"})
    done = build({**files_in(earlier.output), "composer.json": project})
    assert done.status != 0 and '"acme/added" is not present in the lock file' in done.log


def test_a_packages_own_psr_interfaces_win_even_if_it_loads_them_late(build, php):
    # Typed as in later versions, so that a class written for them cannot implement Debian's.
    log = "log($level, string|\\Stringable $message, array $context = []): void"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        package = {"name": "acme/psr", "version": "3.0.0", "autoload": {"classmap": ["psr.php"]}}
        files.writestr("composer.json", json.dumps(package))
        files.writestr(
            "psr.php",
            f"""<?php namespace Psr\\Log {{ interface LoggerInterface {{ function {log}; }} }}
            namespace Psr\\Http\\Message {{
                interface StreamInterface {{ function read(int $length): string; }}
            }}""",
        )
    # Reading an artifact repository needs php-zip, and a package repository only unzip.
    package["dist"] = {"type": "zip", "url": "psr.zip"}
    repository = {"type": "package", "package": package}
    done = build(
        {
            "composer.json": manifest(repository, require={"acme/psr": "*"}),
            "psr.zip": archive.getvalue(),
            "index.php": f"""<?php function handler($context) {{
                require __DIR__ . '/vendor/autoload.php';
                new class implements Psr\\Log\\LoggerInterface {{ function {log} {{}} }};
                $stream = new class implements Psr\\Http\\Message\\StreamInterface {{
                    function read(int $length): string {{ return 'typed'; }}
                }};
                $context['logger']->info('still logs');
                $context['response']->getBody()->write($stream->read(1));
            }}""",
        }
    )
    assert done.status == 0, done.log
    php.load(done.output)
    assert php.request().text == "typed", php.log
    assert "still logs" in php.log
