<?php

// A request as it came off the wire, with its whole body.

declare(strict_types=1);

namespace Fissile;

final class Request
{
    /** The pattern of a method or a header name. */
    public const TOKEN = '[-!#$%&\'*+.^_`|\x7e0-9A-Za-z]+';

    public string $body = '';
    public string $peer = '';

    /** @param array<string, list<string>> $headers By the name's first spelling. */
    public function __construct(
        public readonly string $method,
        public readonly string $target,
        public readonly string $version,
        public array $headers,
    ) {
    }

    public function header(string $name): ?string
    {
        foreach ($this->headers as $candidate => $values) {
            if (strcasecmp((string) $candidate, $name) === 0) {
                return implode(strcasecmp($name, 'Cookie') === 0 ? '; ' : ', ', $values);
            }
        }
        return null;
    }

    public function removeHeader(string $name): void
    {
        $isOther = fn (int|string $candidate) => strcasecmp((string) $candidate, $name) !== 0;
        $this->headers = array_filter($this->headers, $isOther, ARRAY_FILTER_USE_KEY);
    }

    public function path(): string
    {
        return explode('?', $this->target, 2)[0];
    }

    public function query(): string
    {
        return explode('?', $this->target, 2)[1] ?? '';
    }

    public function mediaType(): string
    {
        return strtolower(trim(explode(';', $this->header('Content-Type') ?? '')[0]));
    }

    public function keepsAlive(): bool
    {
        $options = $this->header('Connection') ?? '';
        return $this->version === '1.1'
            ? stripos($options, 'close') === false
            : stripos($options, 'keep-alive') !== false;
    }
}
