"""Symfony and Slim, as Debian ships them, behind public/index.php and under a prefix."""

import shutil
import subprocess

import pytest

from tests.e2e.building import folder_of, text_of

pytestmark = [pytest.mark.slow, pytest.mark.one_machine("it needs a registry")]

PACKAGES = ["php-slim", "php-symfony-framework-bundle"]
START = "<?php set_include_path(dirname(__DIR__) . '/vendor:' . get_include_path());"
SYMFONY = r"""
require 'Symfony/Bundle/FrameworkBundle/autoload.php';

use Symfony\Component\HttpFoundation\{RedirectResponse, Request, Response};

class Shop extends Symfony\Component\HttpKernel\Kernel {
    use Symfony\Bundle\FrameworkBundle\Kernel\MicroKernelTrait;

    function getProjectDir(): string { return dirname(__DIR__); }
    function registerBundles(): array {
        return [new Symfony\Bundle\FrameworkBundle\FrameworkBundle()];
    }
    function configureContainer(
        Symfony\Component\DependencyInjection\Loader\Configurator\ContainerConfigurator $container
    ) {
        $session = ['storage_factory_id' => 'session.storage.factory.native', 'handler_id' => null];
        $container->extension('framework', ['secret' => 's', 'session' => $session]);
    }
    function configureRoutes(
        Symfony\Component\Routing\Loader\Configurator\RoutingConfigurator $routes
    ) {
        $routes->add('home', '/')->controller('kernel::home');
        $routes->add('order', '/order')->controller('kernel::order')->methods(['POST']);
    }
    function home(Request $request) { return new Response($request->getSession()->get('last')); }
    function order(Request $request) {
        $file = $request->files->get('file')->move(sys_get_temp_dir());
        $request->getSession()->set('last', "{$request->get('word')} {$file->getContent()}");
        return new RedirectResponse($this->container->get('router')->generate('home', [], 0));
    }
}

$kernel = new Shop('prod', false);
$response = $kernel->handle($request = Request::createFromGlobals());
$kernel->terminate($request, $response->send());
"""
SLIM = r"""
require 'Slim/autoload.php';

session_start();
$app = new Slim\App();
$app->get('/', fn ($request, $response) => $response->write($_SESSION['last'] ?? ''));
$app->post('/order', function ($request, $response) {
    $request->getUploadedFiles()['file']->moveTo($file = tempnam(sys_get_temp_dir(), ''));
    $_SESSION['last'] = "{$request->getParam('word')} " . file_get_contents($file);
    return $response->withRedirect($request->getUri()->getBaseUrl() . '/');
});
$app->run();
"""
FORM = (
    '--cut\r\nContent-Disposition: form-data; name="word"\r\n\r\nthé\r\n'
    '--cut\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n'
    "vert\r\n--cut--\r\n"
).encode()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Unpacked and not installed, with all that they need and the machine lacks."""
    folder = tmp_path_factory.mktemp("debian")
    plan = ["apt-get", "install", "--simulate", "--no-install-recommends", *PACKAGES]
    steps = map(str.split, subprocess.check_output(plan, text=True).splitlines())
    names = {*PACKAGES, *(words[1] for words in steps if words[:1] == ["Inst"])}
    subprocess.run(["apt-get", "download", *names], cwd=folder, check=True)
    # Debian's autoloaders find each other by relative paths.
    shutil.copytree("/usr/share/php", folder / "usr/share/php", symlinks=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, folder], check=True)
    return folder / "usr/share/php"


@pytest.mark.parametrize("app", [SYMFONY, SLIM], ids=["symfony", "slim"])
def test_pages_files_a_form_an_upload_a_session_and_a_redirect(server, name, libraries, app):
    files = {"public/index.php": START + app, "public/a.css": "a {}", "vendor/autoload.php": ""}
    if app == SLIM:
        # Where Composer puts it.
        files["vendor/slim/slim/Slim/Http/Environment.php"] = ""
    folder = folder_of(server, files)
    shutil.copytree(libraries, folder / "vendor", dirs_exist_ok=True, ignore_dangling_symlinks=True)
    server.cli("deploy", folder, "--name", name)

    assert text_of(server, f"/{name}/a.css") == "a {}"
    assert text_of(server, f"/{name}/") == ""
    assert server.get(f"/{name}/absent")[0] == 404
    kind = {"Content-Type": "multipart/form-data; boundary=cut"}
    status, headers, body = server.get(f"/{name}/order", method="POST", body=FORM, headers=kind)
    assert (status, headers["Location"]) == (302, f"{server.url}/{name}/"), body
    (cookie,) = headers.get_all("Set-Cookie")
    assert text_of(server, f"/{name}/", headers={"Cookie": cookie.split(";")[0]}) == "thé vert"
