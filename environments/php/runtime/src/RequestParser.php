<?php

// Takes HTTP/1.1 requests out of the bytes of a connection, as they arrive.

declare(strict_types=1);

namespace Fissile;

final class RequestParser
{
    /** 64 KiB from the client, and room for what the router adds. */
    private const HEAD_LIMIT = 80 * 1024;
    private const BODY_LIMIT = 64 * 1024 * 1024;

    public bool $isInBody = false;
    /** @var \Generator<int, ?Request> */
    private \Generator $steps;
    /** How much of the socket's input has been parsed. */
    private int $offset = 0;

    public function __construct(private readonly Socket $socket)
    {
        $this->steps = $this->requests();
    }

    /** The next request, or null until all of it is there. After a Refusal there are no more. */
    public function next(): ?Request
    {
        $this->steps->next();
        $request = $this->steps->current();
        if ($this->offset > 0) {
            $this->socket->input = substr($this->socket->input, $this->offset);
            $this->offset = 0;
        }
        return $request;
    }

    private function requests(): \Generator
    {
        // The first `next` runs to here before it advances.
        yield null;
        while (true) {
            $request = self::parseHead(yield from $this->until("\r\n\r\n"));
            $length = self::bodyLength($request);
            if ($length !== 0 && $request->version === '1.1'
                && strcasecmp($request->header('Expect') ?? '', '100-continue') === 0) {
                $this->socket->send("HTTP/1.1 100 Continue\r\n\r\n");
            }
            $this->isInBody = true;
            $request->body = yield from ($length === null ? $this->chunks() : $this->take($length));
            $this->isInBody = false;
            yield $request;
            unset($request);
        }
    }

    private static function parseHead(string $head): Request
    {
        $lines = explode("\r\n", ltrim($head, "\r\n"));
        $pattern = '~^(' . Request::TOKEN . ') ([^\x00-\x20\x7f]+) HTTP/(1\.[01])$~D';
        if (!preg_match($pattern, array_shift($lines), $start)) {
            throw new Refusal(400, 'The request line is not HTTP/1.1.');
        }
        $headers = '';
        $pattern = '~^(' . Request::TOKEN . '):([^\x00-\x08\x0a-\x1f\x7f]*+)$~D';
        foreach ($lines as $line) {
            if (!preg_match($pattern, $line, $field)) {
                throw new Refusal(400, 'A header of the request is malformed.');
            }
            $headers .= "$field[1]: " . trim($field[2], " \t") . "\r\n";
        }
        $target = preg_replace('~^https?://[^/?]*/?~i', '/', $start[2]);
        if ($target[0] !== '/' && $target !== '*') {
            throw new Refusal(400, 'The target of the request is not a path.');
        }
        return new Request($start[1], $target, $start[3], $headers);
    }

    /** Null for a chunked body. */
    private static function bodyLength(Request $request): ?int
    {
        $length = $request->header('Content-Length');
        $coding = $request->header('Transfer-Encoding');
        if ($coding !== null && $length !== null) {
            throw new Refusal(400, 'The request has both Content-Length and Transfer-Encoding.');
        }
        if ($coding !== null) {
            return strcasecmp($coding, 'chunked') === 0
                ? null
                : throw new Refusal(501, 'The only transfer coding is "chunked".');
        }
        if (!preg_match('/^\d{1,18}$/D', $length ?? '0')) {
            throw new Refusal(400, 'Content-Length is not a number.');
        }
        self::checkSize((int) $length);
        return (int) $length;
    }

    private static function checkSize(int $bytes): void
    {
        if ($bytes > self::BODY_LIMIT) {
            throw new Refusal(413, 'The body of the request is larger than 64 MiB.');
        }
    }

    private function chunks(): \Generator
    {
        $body = '';
        while (true) {
            $line = yield from $this->until("\r\n");
            if (!preg_match('/^([0-9a-f]{1,15})[ \t]*(;.*)?$/iD', $line, $match)) {
                throw new Refusal(400, 'The size of a chunk is malformed.');
            }
            $size = hexdec($match[1]);
            if ($size === 0) {
                break;
            }
            self::checkSize(strlen($body) + $size);
            $body .= yield from $this->take($size);
            if ((yield from $this->take(2)) !== "\r\n") {
                throw new Refusal(400, 'A chunk is longer than its size.');
            }
        }
        do {
            $trailer = yield from $this->until("\r\n");
        } while ($trailer !== '');
        return $body;
    }

    private function until(string $end): \Generator
    {
        while (true) {
            $found = strpos($this->socket->input, $end, $this->offset);
            $length = ($found === false ? strlen($this->socket->input) : $found) - $this->offset;
            if ($length > self::HEAD_LIMIT) {
                throw new Refusal(431, 'The head of the request is larger than 80 KiB.');
            }
            if ($found !== false) {
                $text = substr($this->socket->input, $this->offset, $length);
                $this->offset = $found + strlen($end);
                return $text;
            }
            yield null;
        }
    }

    private function take(int $length): \Generator
    {
        while (strlen($this->socket->input) - $this->offset < $length) {
            yield null;
        }
        $this->offset += $length;
        return substr($this->socket->input, $this->offset - $length, $length);
    }
}
