<?php

// Presents a request to user code: as the context, and in the superglobals.

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\Response;
use GuzzleHttp\Psr7\ServerRequest;
use GuzzleHttp\Psr7\Uri;
use Monolog\Formatter\LineFormatter;
use Monolog\Handler\StreamHandler;
use Monolog\Logger;

final class Context
{
    private ?Logger $logger = null;

    /** @param array<string, mixed> $variables What `$_SERVER` holds at first. */
    public function __construct(private array $variables, private readonly EntryPoint $entryPoint)
    {
    }

    /** @return array{request: ServerRequest, response: Response, logger: Logger} */
    public function for(Request $request): array
    {
        if ($this->logger === null) {
            // Loaders of .env files add to it while the function loads.
            $this->variables = $_SERVER + $this->variables;
            $this->logger = self::logger();
        }
        $uri = self::uri($request);
        $_SERVER = $this->serverVariables($request, $uri);
        $_GET = Form::parse($request->query());
        $_COOKIE = self::cookies($request->header('Cookie') ?? '');
        [$_POST, $_FILES] = [[], []];
        $parsed = self::parseBody($request);
        $_REQUEST = array_replace_recursive($_GET, $_POST);
        Input::record();
        Headers::reset();
        Session::reset();

        $message = new ServerRequest(
            $request->method,
            $uri,
            $request->headers,
            $request->body,
            $request->version,
            $_SERVER,
        );
        $files = ServerRequest::normalizeFiles($_FILES);
        return [
            'request' => $message->withQueryParams($_GET)->withCookieParams($_COOKIE)
                ->withParsedBody($parsed)->withUploadedFiles($files),
            'response' => new Response(),
            'logger' => $this->logger,
        ];
    }

    /** Uses only what Monolog 1 to 3 have in common, since a package may bring any of them. */
    private static function logger(): Logger
    {
        $handler = new StreamHandler(fopen('php://stderr', 'w'));
        $format = "%level_name%: %message% %context% %extra%\n";
        $handler->setFormatter(new LineFormatter($format, null, true, true));
        return new Logger('function', [$handler]);
    }

    private static function uri(Request $request): Uri
    {
        try {
            $uri = new Uri('http://' . ($request->header('Host') ?: 'localhost'));
        } catch (\InvalidArgumentException) {
            throw new Refusal(400, 'The Host header is malformed.');
        }
        return $uri->withPath($request->target === '*' ? '' : $request->path())
            ->withQuery($request->query());
    }

    /** @return array<string, mixed> */
    private function serverVariables(Request $request, Uri $uri): array
    {
        $headers = [];
        foreach (array_map(strval(...), array_keys($request->headers)) as $name) {
            // As in web servers: X_A could pose as X-A, and clients take HTTP_PROXY for a setting.
            if (!str_contains($name, '_') && strcasecmp($name, 'Proxy') !== 0) {
                $values = $request->headers[$name];
                $headers['HTTP_' . strtoupper(strtr($name, '-', '_'))] = implode(', ', $values);
            }
        }
        if ($request->body !== '') {
            $headers['CONTENT_LENGTH'] = (string) strlen($request->body);
        }
        if (isset($headers['HTTP_CONTENT_TYPE'])) {
            $headers['CONTENT_TYPE'] = $headers['HTTP_CONTENT_TYPE'];
        }
        $script = '/' . basename($this->entryPoint->file);
        return [
            'REQUEST_METHOD' => $request->method,
            'REQUEST_URI' => $request->target,
            'QUERY_STRING' => $request->query(),
            'REQUEST_TIME' => time(),
            'REQUEST_TIME_FLOAT' => microtime(true),
            'REMOTE_ADDR' => $request->peer,
            'SERVER_NAME' => $uri->getHost(),
            'SERVER_PORT' => (string) ($uri->getPort() ?? 80),
            'SERVER_PROTOCOL' => "HTTP/$request->version",
            'DOCUMENT_ROOT' => dirname($this->entryPoint->file),
            'SCRIPT_NAME' => $script,
            'PHP_SELF' => $script,
        ] + $headers + $this->variables;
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
