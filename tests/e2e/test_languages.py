"""Each language from its source to an answer, with the builder that its environment implies."""

import io
import json
import zipfile

import pytest

from tests.e2e.building import folder_of, publish, text_of
from tests.e2e.confining import confined_by
from tests.e2e.fixtures import running
from tests.e2e.install import EXAMPLES, assert_refused

# The image, the example, and a change that breaks it with the compiler's words for that.
HELLOS = {
    "go": ("go/hello.go", "fmt.Fprintln", "fmt.Absent", ["hello.go:10", "undefined: fmt.Absent"]),
    "rust": ("rust/hello.rs", '"Hello, world!\\n"', "absent", ["hello.rs:4", "E0425"]),
    "dotnet": ("csharp/hello.cs", '"Hello, world!\\n"', "absent", ["hello.cs(6,", "CS0103"]),
    "php": ("php/hello.php", "->write(", "->write((", ["hello.php", "syntax error"]),
}
RUST_SERVER = """
use std::io::{BufRead, BufReader, Write};

fn main() {
    let port = std::env::var("PORT").unwrap();
    for stream in std::net::TcpListener::bind(format!("127.0.0.1:{port}")).unwrap().incoming() {
        let mut stream = stream.unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        let head = "HTTP/1.1 200 OK\\r\\nConnection: close\\r\\nContent-Length: 3\\r\\n\\r\\n";
        let _ = write!(stream, "{head}{}", env!("CARGO_BIN_NAME"));
    }
}
"""
MANIFEST = '[package]\nname = "one"\nversion = "0.1.0"\nedition = "2021"\n'


@pytest.fixture(scope="module")
def language(server):
    """Gives the flags for a language's environment. Its name is fixed, and so is its cache."""
    made = {"python"}

    def flags(image):
        if image not in made:
            server.add_environment(image, "--poolsize", "1", image=image)
            made.add(image)
        return ["--env", image]

    return flags


@pytest.mark.parametrize("image", HELLOS)
def test_one_file_starts_from_the_pool_and_only_a_good_update_replaces_it(
    server, name, language, image
):
    path, good, bad, words = HELLOS[image]
    example = EXAMPLES / path
    language(image)
    warm = server.await_pool(image, 1)
    publish(server, name, "--code", example)
    assert text_of(server, f"/{name}") == "Hello, world!\n"
    assert server.instances(name) == warm
    if server.on_cluster:
        # That has tried both images. Two more builds would take a minute, and show nothing of them.
        return
    broken = server.write(example.name, example.read_text().replace(good, bad))
    assert_refused(server.try_update(name, code=broken), *words)
    assert text_of(server, f"/{name}") == "Hello, world!\n"
    server.update(name, code=server.write(example.name, example.read_text().replace("Hello", "Hi")))
    assert text_of(server, f"/{name}") == "Hi, world!\n"


@pytest.mark.parametrize(
    ("image", "files", "words"),
    [
        ("python", {"main.py": "\nx = ("}, ["main.py", "line 2"]),
        ("nodejs", {"index.js": "\n1 +;"}, ["index.js:2"]),
    ],
    ids=["python", "nodejs"],
)
def test_a_syntax_error_in_a_source_fails_the_upload(server, name, language, image, files, words):
    flags = [*language(image), "--src", server.zip(files)]
    assert_refused(server.run("fn", "create", "--name", name, *flags), *words)


def wheel(module):
    content, about = io.BytesIO(), "tea-1.0.dist-info"
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("tea.py", module)
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1.0\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    return content.getvalue()


def test_pip_installs_what_requirements_txt_lists(server, name):
    files = {
        "main.py": "import tea\ndef main(): return tea.KIND",
        "requirements.txt": "./wheels/tea-1.0-py3-none-any.whl\n",
        "wheels/tea-1.0-py3-none-any.whl": wheel("KIND = 'green'"),
    }
    publish(server, name, "--code", folder_of(server, files))
    assert text_of(server, f"/{name}") == "green"


def test_npm_installs_what_package_json_lists(server, name, language):
    files = {
        "index.js": "module.exports = async () => ({ status: 200, body: require('tea') });",
        "package.json": json.dumps({"dependencies": {"tea": "file:libraries/tea"}}),
        "libraries/tea/package.json": json.dumps({"name": "tea", "version": "1.0.0"}),
        "libraries/tea/index.js": "module.exports = 'green';",
    }
    publish(server, name, *language("nodejs"), "--code", folder_of(server, files))
    assert text_of(server, f"/{name}") == "green"


@pytest.mark.one_machine("it is about the variables of `serve`")
def test_npm_has_the_builds_cache_whatever_cache_the_servers_user_has(start, tmp_path):
    server = start(python=False, env={"NPM_CONFIG_CACHE": str(tmp_path)})
    server.add_environment("nodejs", "--poolsize", "0", image="nodejs")
    publish(server, "duration", "--code", EXAMPLES / "nodejs/duration", "--env", "nodejs")


def test_composer_makes_the_php_greeters_autoloader(server, name, language):
    publish(server, name, *language("php"), "--code", EXAMPLES / "php/greeter")
    answer = text_of(server, f"/{name}?name=Ada&language=fr")
    assert json.loads(answer) == {"greeting": "Bonjour, Ada !"}


def test_one_build_of_the_go_greeter_serves_both_its_entry_points(server, name, language):
    server.cli("pkg", "create", "--name", name, *language("go"), "--src", EXAMPLES / "go/greeter")
    publish(server, name, "--pkg", name, "--entrypoint", "Handler")
    assert json.loads(text_of(server, f"/{name}?name=Ada")) == {"greeting": "Hello, Ada!"}
    server.update(name, "--entrypoint", "Page", "--executortype", "newdeploy")
    assert "<h1>Hello, world!</h1>" in text_of(server, f"/{name}")


def test_the_csharp_greeter_is_a_project_with_a_file_of_its_own(server, name, language):
    publish(server, name, *language("dotnet"), "--code", EXAMPLES / "csharp/greeter")
    answer = text_of(server, f"/{name}?language=es", method="POST", body=b"Ada")
    assert "Hola, Ada!" in json.loads(answer).values()


def test_a_rust_handler_has_its_sibling_modules_and_outlives_a_panic(server, name, language):
    shout = 'pub fn loud(text: &str) -> String { assert!(text != "!"); text.to_uppercase() }'
    files = {
        "handler.rs": "pub async fn handler(body: String) -> String { crate::shout::loud(&body) }",
        "shout.rs": shout,
    }
    publish(server, name, *language("rust"), "--code", folder_of(server, files) / "*.rs")
    before = server.instances(name)
    assert server.get(f"/{name}", method="POST", body=b"!")[0] == 500
    assert text_of(server, f"/{name}", method="POST", body=b"tea") == "TEA"
    assert server.instances(name) == before


def test_a_cargo_project_may_be_any_server_that_listens_on_port(server, name, language):
    files = {"Cargo.toml": MANIFEST, "src/main.rs": RUST_SERVER}
    publish(server, name, *language("rust"), "--code", folder_of(server, files))
    assert text_of(server, f"/{name}") == "one"


def test_the_entry_point_chooses_among_a_cargo_projects_binaries(server, name, language):
    files = {
        "Cargo.toml": MANIFEST,
        "src/bin/two.rs": RUST_SERVER,
        "src/bin/bad.rs": 'fn main() { eprintln!("no database") }',
    }
    server.cli("pkg", "create", "--name", name, *language("rust"), "--src", server.zip(files))
    create = ["fn", "create", "--name", name, "--pkg", name]
    assert_refused(server.run(*create), "--entrypoint", "bad, two")
    assert_refused(server.run(*create, "--entrypoint", "bad"), "no database")
    publish(server, name, "--pkg", name, "--entrypoint", "two")
    assert text_of(server, f"/{name}") == "two"


@pytest.fixture(scope="module")
def under_landlock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("landlock")
    with running(None, folder, python=False, prefix=confined_by("landlock")) as install:
        yield install


WITH_LIBRARIES = {
    "python": {
        "main.py": "import tea\ndef main(): return tea.KIND",
        "requirements.txt": "./tea-1.0-py3-none-any.whl\n",
        "tea-1.0-py3-none-any.whl": wheel("KIND = 'Hello, world!'"),
    },
    "nodejs": {
        "index.js": "module.exports = async () => ({ status: 200, body: require('tea') });",
        "package.json": json.dumps({"dependencies": {"tea": "file:tea"}}),
        "tea/package.json": json.dumps({"name": "tea", "version": "1.0.0"}),
        "tea/index.js": "module.exports = 'Hello, world!';",
    },
    "php": EXAMPLES / "php/greeter",
    "binary": {"build.sh": 'printf "#!/bin/sh\\necho Hello, world!" >"$DEPLOY_PKG"'},
}


@pytest.mark.one_machine("a pod is confined by its node")
@pytest.mark.parametrize("image", sorted({*HELLOS, *WITH_LIBRARIES}))
def test_each_language_builds_and_runs_under_landlock(under_landlock, image):
    server = under_landlock
    server.add_environment(image, "--poolsize", "0", image=image)
    if files := WITH_LIBRARIES.get(image):
        code = ["--src", folder_of(server, files) / "*"]
    else:
        code = ["--code", EXAMPLES / HELLOS[image][0]]
    publish(server, image, "--env", image, *code)
    assert "Hello, world!" in text_of(server, f"/{image}")


@pytest.mark.one_machine("it needs a registry")
@pytest.mark.parametrize(
    ("image", "example", "query", "answer"),
    [
        ("python", "python/slug", "title=Green+Tea", '{"slug":"green-tea"}'),
        ("nodejs", "nodejs/duration", "text=2s", '{"milliseconds":2000}'),
        pytest.param("rust", "rust/counter", "", "Call 1", marks=pytest.mark.slow),
    ],
    ids=["python", "nodejs", "rust"],
)
def test_an_example_gets_its_libraries(server, name, language, image, example, query, answer):
    publish(server, name, *language(image), "--code", EXAMPLES / example)
    assert text_of(server, f"/{name}?{query}").strip() == answer
