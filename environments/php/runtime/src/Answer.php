<?php

// A complete response, and its form on the wire.

declare(strict_types=1);

namespace Fissile;

final class Answer
{
    /** The framing is the server's, whatever the function says. */
    private const FRAMING = ['connection', 'content-length', 'keep-alive', 'transfer-encoding'];

    /**
     * @param string $bytes As in an ANSWER frame, so that a body is passed on without copies: the
     *     reason phrase and the headers, each with its CRLF, and then the body.
     */
    private function __construct(
        public readonly int $status,
        public readonly string $bytes,
        public readonly int $headLength,
    ) {
    }

    /**
     * @param list<array{string, string}> $headers Each has passed `checkHeader`.
     * @param bool $isHead An answer to HEAD may state the length of a body that it has not made.
     */
    public static function of(
        int $status,
        array $headers,
        string $body,
        string $reason,
        bool $isHead,
    ): self {
        if ($status < 200 || $status > 599) {
            throw new \ValueError("The status $status is not between 200 and 599");
        }
        if ($reason !== 'OK') {
            self::checkHeader('Status', $reason);
        }
        $head = "$reason\r\n";
        $length = strlen($body);
        foreach ($headers as [$name, $value]) {
            $lower = strtolower($name);
            if (!in_array($lower, self::FRAMING, true)) {
                $head .= "$name: $value\r\n";
            } elseif ($lower === 'content-length' && $isHead && $body === '') {
                $length = max(0, (int) $value);
            }
        }
        if ($status === 204 || $status === 304) {
            return new self($status, $head, strlen($head));
        }
        $head .= "Content-Length: $length\r\n";
        return new self($status, $head . $body, strlen($head));
    }

    public static function ofFrame(Frame $frame): self
    {
        return new self($frame->status, $frame->payload, $frame->count);
    }

    public static function checkHeader(string $name, string $value): void
    {
        if (!preg_match('~^' . Request::TOKEN . '$~D', $name)) {
            throw new \ValueError("\"$name\" is not a valid header name");
        }
        if (preg_match('/[\x00-\x08\x0a-\x1f\x7f]/', $value)) {
            throw new \ValueError("The header $name holds a line break or a control character");
        }
    }

    /** @param list<array{string, string}> $headers */
    public static function text(int $status, string $text, array $headers = []): self
    {
        $type = ['Content-Type', 'text/plain; charset=utf-8'];
        return self::of($status, [$type, ...$headers], "$text\n", '', isHead: false);
    }

    /** The cause is for the log, and not for whoever calls the function. */
    public static function failure(): self
    {
        return self::text(500, 'Internal server error');
    }

    public function frame(int $number, int $flags, bool $headOnly = false): Frame
    {
        $count = $this->headLength;
        $bytes = $headOnly ? substr($this->bytes, 0, $count) : $this->bytes;
        return new Frame(Frame::ANSWER, $number, $bytes, $count, $flags, $this->status);
    }

    public function encode(bool $headOnly, bool $keepAlive): string
    {
        $head = substr($this->bytes, 0, $this->headLength);
        $body = $headOnly ? '' : substr($this->bytes, $this->headLength);
        $connection = $keepAlive ? 'keep-alive' : 'close';
        return "HTTP/1.1 $this->status {$head}Connection: $connection\r\n\r\n$body";
    }
}
