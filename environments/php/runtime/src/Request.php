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
    public readonly string $path;
    public readonly string $query;
    /** @var array<string, list<string>> By the name's first spelling. */
    public readonly array $headers;
    /** @var array<string, string> That spelling, by the name in lower case. */
    public readonly array $names;

    /** @param string $lines Checked already: `name: value` and CRLF for each header. */
    public function __construct(
        public readonly string $method,
        public readonly string $target,
        public readonly string $version,
        public string $lines,
    ) {
        $parts = explode('?', $target, 2);
        $this->path = $parts[0];
        $this->query = $parts[1] ?? '';
        // PHP's own loops are faster than one here, which only a repeated name needs.
        $count = preg_match_all('/([^:]++): ([^\r]*+)\r\n/A', $lines, $fields);
        $names = array_change_key_case(array_combine($fields[1], $fields[1]));
        if (count($names) === $count) {
            $headers = array_combine($fields[1], array_chunk($fields[2], 1));
        } else {
            $headers = $names = [];
            foreach ($fields[1] as $index => $name) {
                $headers[$names[strtolower($name)] ??= $name][] = $fields[2][$index];
            }
        }
        $this->headers = $headers;
        $this->names = $names;
    }

    /** @param string $origin Made by `Job::origin`. */
    public static function ofCall(Frame $call, string $origin): self
    {
        [$peer, $version, $constants] = explode(' ', $origin, 3);
        [$start, $lines] = explode("\r\n", substr($call->payload, 0, $call->count), 2);
        [$method, $target] = explode(' ', $start, 2);
        $request = new self($method, $target, $version, $lines . $constants);
        $request->peer = $peer;
        $request->body = substr($call->payload, $call->count);
        return $request;
    }

    public function header(string $name): ?string
    {
        $lower = strtolower($name);
        return isset($this->names[$lower])
            ? implode($lower === 'cookie' ? '; ' : ', ', $this->headers[$this->names[$lower]])
            : null;
    }

    public function mediaType(): string
    {
        $type = $this->header('content-type');
        return $type === null ? '' : strtolower(trim(explode(';', $type)[0]));
    }

    public function keepsAlive(): bool
    {
        $options = $this->header('Connection') ?? '';
        return $this->version === '1.1'
            ? stripos($options, 'close') === false
            : stripos($options, 'keep-alive') !== false;
    }
}
