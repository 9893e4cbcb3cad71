<?php

// Makes and reads Guzzle's messages at the least cost.

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\Request as ClientRequest;
use GuzzleHttp\Psr7\Response;
use GuzzleHttp\Psr7\ServerRequest;
use GuzzleHttp\Psr7\Uri;
use Psr\Http\Message\ResponseInterface;

/**
 * Guzzle's constructor checks every header again, and an empty body opens a stream. Together they
 * cost more than the rest of a call, so private properties are used instead. A package may bring
 * a Guzzle that lacks them, and then its public methods do the work.
 */
final class Psr7
{
    private const PROPERTIES = [
        ClientRequest::class => ['method', 'uri', 'headers', 'headerNames', 'protocol'],
        ServerRequest::class => ['serverParams', 'queryParams'],
        Response::class => ['stream'],
    ];

    private readonly ?ServerRequest $blank;
    private readonly \Closure $setHead;
    private readonly \Closure $setParameters;
    private readonly \Closure $hasStream;
    /** @var array{string, string, Uri}|array{} The last origin and path, and their URI. */
    private array $last = [];

    public function __construct()
    {
        $isKnown = true;
        foreach (self::PROPERTIES as $class => $names) {
            foreach ($names as $name) {
                $isKnown = $isKnown && property_exists($class, $name);
            }
        }
        $this->blank = $isKnown ? new ServerRequest('GET', new Uri()) : null;
        $setHead = static function (ServerRequest $message, Request $request, Uri $uri): void {
            $message->method = strtoupper($request->method);
            $message->uri = $uri;
            $message->headers = $request->headers;
            $message->headerNames = $request->names;
            $message->protocol = $request->version;
        };
        $setParameters = static function (ServerRequest $message): void {
            $message->serverParams = $_SERVER;
            $message->queryParams = $_GET;
        };
        $hasStream = static fn (Response $response): bool => isset($response->stream);
        $this->setHead = $setHead->bindTo(null, ClientRequest::class);
        $this->setParameters = $setParameters->bindTo(null, ServerRequest::class);
        $this->hasStream = $hasStream->bindTo(null, Response::class);
    }

    public function uri(Request $request): Uri
    {
        $scheme = $request->header('x-forwarded-proto') === 'https' ? 'https' : 'http';
        $origin = "$scheme://" . ($request->header('host') ?: 'localhost');
        if (!$this->last || $this->last[0] !== $origin || $this->last[1] !== $request->path) {
            $this->last = [$origin, $request->path, $this->base($origin)->withPath(
                $request->target === '*' ? '' : $request->path,
            )];
        }
        return $this->last[2]->withQuery($request->query);
    }

    /**
     * Takes the rest from the superglobals.
     *
     * @param ?array<mixed> $parsed
     */
    public function request(Request $request, Uri $uri, ?array $parsed): ServerRequest
    {
        // Without a Host header, the constructor adds one.
        if ($this->blank && isset($request->names['host'])) {
            $message = clone $this->blank;
            ($this->setHead)($message, $request, $uri);
            ($this->setParameters)($message);
        } else {
            [$method, $headers] = [$request->method, $request->headers];
            $message = (new ServerRequest($method, $uri, $headers, '', $request->version, $_SERVER))
                ->withQueryParams($_GET);
        }
        if ($request->body !== '') {
            $body = $message->getBody();
            $body->write($request->body);
            $body->rewind();
        }
        $message = $_COOKIE ? $message->withCookieParams($_COOKIE) : $message;
        if ($_FILES) {
            $message = $message->withUploadedFiles(ServerRequest::normalizeFiles($_FILES));
        }
        return $parsed === null ? $message : $message->withParsedBody($parsed);
    }

    public function body(ResponseInterface $response): string
    {
        $isEmpty = $this->blank && $response::class === Response::class
            && !($this->hasStream)($response);
        return $isEmpty ? '' : (string) $response->getBody();
    }

    private function base(string $origin): Uri
    {
        if ($this->last && $this->last[0] === $origin) {
            return $this->last[2];
        }
        try {
            return new Uri($origin);
        } catch (\InvalidArgumentException) {
            throw new Refusal(400, 'The Host header is malformed.');
        }
    }
}
