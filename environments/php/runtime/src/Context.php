<?php

// Presents a request to user code: as the context, and in the superglobals.

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\Response;
use GuzzleHttp\Psr7\ServerRequest;
use Monolog\Formatter\LineFormatter;
use Monolog\Handler\ErrorLogHandler;
use Monolog\Logger;

final class Context
{
    private const REMEMBERED_NAMES = 1000;

    /** Made at the first call, when the function has had its chance to bring its own Guzzle. */
    public ?Psr7 $psr7 = null;
    private bool $hasStarted = false;
    private ?Logger $logger = null;
    /** @var array<string, string> The key in `$_SERVER` for a header, or "" if it has none. */
    private array $keys = [];

    /** @param array<string, mixed> $variables What `$_SERVER` holds at first. */
    public function __construct(private array $variables, private readonly EntryPoint $entryPoint)
    {
    }

    /** @return array{request: ServerRequest, response: Response, logger: Logger}|array{} */
    public function for(Request $request): array
    {
        if (!$this->hasStarted) {
            $this->start();
        }
        $_SERVER = $this->serverVariables($request);
        $_GET = Form::parse($request->query);
        $cookies = $request->header('cookie');
        $_COOKIE = $cookies === null ? [] : self::cookies($cookies);
        $_POST = $_FILES = [];
        $parsed = self::parseBody($request);
        $_REQUEST = $_POST ? array_replace_recursive($_GET, $_POST) : $_GET;
        Input::record();
        Headers::reset();
        Session::reset();
        return $this->psr7 === null ? [] : [
            'request' => $this->psr7->request($request, $this->psr7->uri($request), $parsed),
            'response' => new Response(),
            'logger' => $this->logger,
        ];
    }

    private function start(): void
    {
        $script = '/' . basename($this->entryPoint->file);
        // Loaders of .env files add to `$_SERVER` while the function loads.
        $this->variables = [
            'DOCUMENT_ROOT' => dirname($this->entryPoint->file),
            'SCRIPT_NAME' => $script,
            'PHP_SELF' => $script,
        ] + $_SERVER + $this->variables;
        if ($this->entryPoint->wantsContext) {
            $this->psr7 = new Psr7();
            $this->logger = self::logger();
        }
        $this->hasStarted = true;
    }

    /** Uses only what Monolog 1 to 3 have in common, since a package may bring any of them. */
    private static function logger(): Logger
    {
        $handler = new ErrorLogHandler(ErrorLogHandler::SAPI);
        $format = '%level_name%: %message% %context% %extra%';
        $handler->setFormatter(new LineFormatter($format, null, true, true));
        return new Logger('function', [$handler]);
    }

    /** @return array<string, mixed> */
    private function serverVariables(Request $request): array
    {
        $now = microtime(true);
        $server = $this->variables;
        $server['REQUEST_METHOD'] = $request->method;
        $server['REQUEST_URI'] = $request->target;
        $server['QUERY_STRING'] = $request->query;
        $server['REQUEST_TIME'] = (int) $now;
        $server['REQUEST_TIME_FLOAT'] = $now;
        $server['REMOTE_ADDR'] = $request->peer;
        $server['SERVER_PROTOCOL'] = "HTTP/$request->version";
        foreach ($request->headers as $name => $values) {
            $key = $this->keys[$name] ?? $this->learnKey((string) $name);
            if ($key !== '') {
                $server[$key] = isset($values[1]) ? implode(', ', $values) : $values[0];
            }
        }
        if ($request->body !== '') {
            $server['CONTENT_LENGTH'] = (string) strlen($request->body);
        }
        if (isset($request->names['content-type'])) {
            $server['CONTENT_TYPE'] = $server['HTTP_CONTENT_TYPE'];
        }
        if (isset($request->names['cookie'])) {
            $server['HTTP_COOKIE'] = $request->header('cookie');
        }
        if (isset($request->names['authorization'])) {
            $server = self::credentials($server['HTTP_AUTHORIZATION']) + $server;
        }
        self::addAddresses($server);
        $site = $this->entryPoint->site;
        return $site ? $site->paths($request) + $server : $server;
    }

    /**
     * The router stands where a web server would, so these are what it saw.
     *
     * @param array<string, mixed> $server
     */
    private static function addAddresses(array &$server): void
    {
        $isSecure = ($server['HTTP_X_FORWARDED_PROTO'] ?? '') === 'https';
        $server['REQUEST_SCHEME'] = $isSecure ? 'https' : 'http';
        if ($isSecure) {
            $server['HTTPS'] = 'on';
        }
        $host = parse_url('http://' . (($server['HTTP_HOST'] ?? '') ?: 'localhost'))
            ?: throw new Refusal(400, 'The Host header is malformed.');
        $server['SERVER_NAME'] = strtolower($host['host']);
        $server['SERVER_PORT'] = (string) ($host['port'] ?? ($isSecure ? 443 : 80));
        if (isset($server['HTTP_X_FORWARDED_FOR'])) {
            $server['REMOTE_ADDR'] = trim(strrchr(",{$server['HTTP_X_FORWARDED_FOR']}", ','), ', ');
        }
    }

    /** @return array<string, string> */
    private static function credentials(string $header): array
    {
        $pair = strncasecmp($header, 'Basic ', 6) ? '' : (string) base64_decode(substr($header, 6));
        return str_contains($pair, ':')
            ? array_combine(['PHP_AUTH_USER', 'PHP_AUTH_PW'], explode(':', $pair, 2))
            : [];
    }

    private function learnKey(string $name): string
    {
        // As in web servers: X_A could pose as X-A, and clients take HTTP_PROXY for a setting.
        $isLeftOut = str_contains($name, '_') || strcasecmp($name, 'Proxy') === 0;
        $key = $isLeftOut ? '' : 'HTTP_' . strtoupper(strtr($name, '-', '_'));
        if (count($this->keys) < self::REMEMBERED_NAMES && strlen($name) < 100) {
            $this->keys[$name] = $key;
        }
        return $key;
    }

    /** @return array<string, string> */
    private static function cookies(string $header): array
    {
        $cookies = [];
        foreach (explode(';', $header) as $pair) {
            [$name, $value] = explode('=', trim($pair), 2) + [1 => ''];
            if ($name !== '') {
                $cookies[$name] ??= rawurldecode($value);
            }
        }
        return $cookies;
    }

    /** @return ?array<mixed> */
    private static function parseBody(Request $request): ?array
    {
        $type = $request->mediaType();
        if ($type === 'application/x-www-form-urlencoded') {
            return $_POST = Form::parse($request->body);
        }
        if ($type === 'multipart/form-data' && $request->body !== '') {
            [$_POST, $_FILES] = Multipart::parse($request->header('Content-Type'), $request->body);
            return $_POST;
        }
        $isJson = $type === 'application/json' || str_ends_with($type, '+json');
        $value = $isJson ? json_decode($request->body, true) : null;
        return is_array($value) ? $value : null;
    }
}
