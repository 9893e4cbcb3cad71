"""The frameworks' own starters, with a route added for a form, deployed under a prefix."""

import json
import os
import re
import subprocess
from urllib.parse import quote, urlsplit

import pytest

from tests.e2e.building import text_of

pytestmark = [pytest.mark.slow, pytest.mark.one_machine("it needs a registry")]

MULTIPART = {"Content-Type": "multipart/form-data; boundary=cut"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
#: Too large for the link, so it comes over a connection of its own.
UPLOAD = "é" * 100_000
STYLE = "body { color: green }"


def multipart(**fields):
    parts = [f'name="{name}"\r\n\r\n{value}' for name, value in fields.items()]
    parts.append(f'name="file"; filename="a.txt"\r\nContent-Type: text/plain\r\n\r\n{UPLOAD}')
    body = "".join(f"--cut\r\nContent-Disposition: form-data; {part}\r\n" for part in parts)
    return f"{body}--cut--\r\n".encode()


def npm(folder, *words):
    variables = os.environ | {"npm_config_yes": "true", "NEXT_TELEMETRY_DISABLED": "1"}
    subprocess.run(["npm", *words], cwd=folder, env=variables, check=True, stdin=subprocess.DEVNULL)


def generate(parent, tool, *words):
    npm(parent, "exec", "--", tool, *words)
    return parent / "app"


def add(folder, files, *libraries):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as file:
            file.write(text)
    if libraries:
        npm(folder, "install", "--package-lock-only", "--no-audit", *libraries)
    return folder


def express(parent):
    routes = """
        router.post("/form", (req, res) => res.redirect(303, "/?word=" + req.body.word));
        router.post("/upload", require("multer")().single("file"),
          (req, res) => res.send(req.file.buffer));"""
    folder = generate(parent, "express-generator@4.16.1", "--view=pug", "app")
    return add(folder, {"routes/index.js": routes, "public/a.css": STYLE}, "multer@2")


FASTIFY_ROUTES = """async function (fastify) {
  fastify.register(import("@fastify/formbody"));
  fastify.register(import("@fastify/multipart"));
  fastify.register(import("@fastify/static"), { root: process.cwd() + "/public" });
  fastify.post("/form", (request, reply) =>
    reply.redirect("/?word=" + encodeURIComponent(request.body.word), 303));
  fastify.post("/upload", async (request) => (await request.file()).toBuffer());
}"""
FASTIFY_PLUGINS = ["@fastify/formbody@8", "@fastify/multipart@9", "@fastify/static@8"]


def fastify(parent):
    folder = generate(parent, "fastify-cli@8.0.2", "generate", "app")
    files = {"routes/shop.js": f"module.exports = {FASTIFY_ROUTES}", "public/a.css": STYLE}
    return add(folder, files, *FASTIFY_PLUGINS)


def fastify_typescript(parent):
    folder = generate(parent, "fastify-cli@8.0.2", "generate", "app", "--lang=ts", "--esm")
    routes = f"// @ts-nocheck\nexport default {FASTIFY_ROUTES}"
    files = {"src/routes/shop.ts": routes, "public/a.css": STYLE}
    # The starter asks for TypeScript 6, which refuses its tsconfig.json, under `npm start` too.
    return add(folder, files, *FASTIFY_PLUGINS, "typescript@5")


def koa(parent):
    """Koa has no generator."""
    code = """new (require("koa"))()
      .use(require("koa-static")("public"))
      .use(require("koa-body").koaBody({ multipart: true }))
      .use((ctx) => {
        if (ctx.path === "/") return (ctx.body = "Hello World");
        const upload = ctx.request.files?.file.filepath;
        if (upload) return (ctx.body = require("fs").createReadStream(upload));
        ctx.status = 303;
        ctx.redirect("/?word=" + ctx.request.body.word);
      })
      .listen(3000);"""
    files = {"package.json": "{}", "app.js": code, "public/a.css": STYLE}
    return add(parent / "app", files, "koa@3", "koa-body@6", "koa-static@5")


def hono(parent):
    """Its generator needs GitHub."""
    code = """import { serve } from "@hono/node-server";
      import { serveStatic } from "@hono/node-server/serve-static";
      import { type Context, Hono } from "hono";

      const app = new Hono()
        .get("/", (c: Context) => c.text("Hello Hono!"))
        .use(serveStatic({ root: "./public" }))
        .post("/form", async (c) =>
          c.redirect("/?word=" + encodeURI((await c.req.parseBody()).word as string), 303))
        .post("/upload", async (c) => new Response((await c.req.parseBody()).file as File));
      serve({ fetch: app.fetch, port: 3000 });"""
    files = {"package.json": '{"type": "module"}', "src/index.ts": code, "public/a.css": STYLE}
    return add(parent / "app", files, "hono@4", "@hono/node-server@1")


def deploy(server, folder, name):
    server.cli("deploy", folder, "--name", name)


def assert_serves(server, name, page):
    assert page in text_of(server, f"/{name}/")
    assert text_of(server, f"/{name}/a.css") == STYLE
    sent = {"method": "POST", "body": b"word=th%C3%A9", "headers": FORM}
    status, headers, _ = server.get(f"/{name}/form", **sent)
    location = urlsplit(headers["Location"])
    assert (status, location.path, location.query) == (303, f"/{name}/", f"word={quote('thé')}")
    assert "localhost" not in location.netloc
    sent = {"method": "POST", "body": multipart(), "headers": MULTIPART}
    assert server.get(f"/{name}/upload", **sent)[::2] == (200, UPLOAD.encode())


@pytest.mark.parametrize(
    ("make", "page"),
    [
        (express, "Welcome to Express"),
        (fastify, '{"root":true}'),
        (fastify_typescript, '{"root":true}'),
        (koa, "Hello World"),
        (hono, "Hello Hono!"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_starter(server, name, tmp_path, make, page):
    deploy(server, make(tmp_path), name)
    assert_serves(server, name, page)


def test_nest(server, name, tmp_path):
    flags = ["--skip-git", "--skip-install", "--package-manager=npm"]
    deploy(server, generate(tmp_path, "@nestjs/cli@11.0.10", "new", "app", *flags), name)
    assert text_of(server, f"/{name}/") == "Hello World!"


NEXT_ROUTES = {
    "public/a.css": STYLE,
    "app/form/route.js": """export async function POST(request) {
      const word = (await request.formData()).get("word");
      return Response.redirect(new URL("/?word=" + word, request.url), 303);
    }""",
    "app/upload/route.js": """export async function POST(request) {
      return new Response((await request.formData()).get("file"));
    }""",
    "app/json/route.js": "export const POST = async (it) => Response.json(await it.json());",
    "app/order/page.js": """import { redirect } from "next/navigation";
    export default function Order() {
      async function order(form) {
        "use server";
        redirect("/?size=" + form?.get("file").size);
      }
      return <form action={order}><input type="file" name="file" /></form>;
    }""",
}


def test_next(server, name, tmp_path):
    flags = ["--yes", "--empty", "--ts", "--app", "--no-tailwind", "--no-eslint"]
    flags += ["--skip-install", "--disable-git", "--use-npm"]
    deploy(
        server, add(generate(tmp_path, "create-next-app@16.4.3", "app", *flags), NEXT_ROUTES), name
    )
    assert_serves(server, name, "Hello world!")
    sent = {"body": '["é"]'.encode(), "headers": {"Content-Type": "application/json"}}
    assert json.loads(server.get(f"/{name}/json", method="POST", **sent)[2]) == ["é"]

    page = text_of(server, f"/{name}/order")
    script = re.search(r'src="(/_next/static/[^"]+)"', page)[1]
    assert server.get(f"/{name}{script}")[0] == 200
    action = re.search(r'name="(\$ACTION_ID_\w+)"', page)[1]
    sent = {"body": multipart(**{action: ""}), "headers": MULTIPART}
    status, headers, _ = server.get(f"/{name}/order", method="POST", **sent)
    assert (status, headers["Location"]) == (303, f"/{name}/?size={len(UPLOAD.encode())}")
    # The same action, as the page's script calls it.
    sent = {"body": b"[]", "headers": {"Next-Action": action.removeprefix("$ACTION_ID_")}}
    headers = server.get(f"/{name}/order", method="POST", **sent)[1]
    assert headers["X-Action-Redirect"].startswith(f"/{name}/?size=")
    assert headers["Content-Type"].startswith("text/x-component")


@pytest.mark.parametrize(
    ("tool", "command", "lock"),
    [
        ("yarn@1.22.22", "yarn", "yarn.lock"),
        ("@yarnpkg/cli-dist@4.9.2", "yarn", "yarn.lock"),
        ("pnpm@10.15.0", "pnpm", "pnpm-lock.yaml"),
    ],
    ids=["classic", "berry", "pnpm"],
)
def test_a_lock_file_decides_while_it_matches(server, name, tmp_path, tool, command, lock):
    code = 'module.exports = (req, res) => res.end(require("ms/package.json").version);'
    folder = add(tmp_path / "app", {"package.json": "{}", "in.js": code, lock: ""})
    (folder / lock).write_text("" if command == "yarn" else "lockfileVersion: '9.0'\n")

    def require(version):
        scripts = {"build": f"{command} run copy", "copy": "cp in.js index.js"}
        manifest = {"name": "app", "dependencies": {"ms": version}, "scripts": scripts}
        (folder / "package.json").write_text(json.dumps(manifest))

    require("2.1.1")
    npm(folder, "exec", f"--package={tool}", "--", command, "install")
    # As if 2.1.1 had been the newest when the lock file was written.
    locked = re.sub(
        r"(specifier: |ms@(?:npm:)?(?=2.1.1\"?:\n +version)|ms: \"npm:)2",
        r"\1^2",
        (folder / lock).read_text(),
    )
    (folder / lock).write_text(locked)
    for wanted, expected in [("^2.1.1", "2.1.1"), ("2.1.2", "2.1.2")]:
        require(wanted)
        deploy(server, folder, name)
        assert text_of(server, f"/{name}/") == expected
