<?php

// A socket that never blocks, with what it has received and what it has yet to send.

declare(strict_types=1);

namespace Fissile;

final class Socket
{
    private const PIECE = 256 * 1024;

    public string $input = '';
    /** The peer will send no more. */
    public bool $ended = false;
    public int $lastActive;
    private string $output = '';
    private int $sent = 0;
    private bool $isFull = false;

    /** @param resource $stream */
    public function __construct(public readonly mixed $stream)
    {
        stream_set_blocking($stream, false);
        stream_set_read_buffer($stream, 0);
        $this->lastActive = time();
    }

    /** @return array{self, self} */
    public static function pair(): array
    {
        $ends = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        return [new self($ends[0]), new self($ends[1])];
    }

    /** Whether anything came. */
    public function receive(): bool
    {
        $bytes = (string) @fread($this->stream, self::PIECE);
        if ($bytes === '') {
            $this->ended = $this->ended || feof($this->stream);
            return false;
        }
        $this->input .= $bytes;
        $this->lastActive = time();
        return true;
    }

    public function send(string $bytes): void
    {
        $this->output .= $bytes;
        $this->flush();
    }

    /** Keeps a frame for the next flush, unless it is large. */
    public function queue(Frame $frame): void
    {
        if (strlen($frame->payload) < Frame::LARGE) {
            $this->output .= $frame->encode();
        } else {
            $this->send($frame->header());
            $this->send($frame->payload);
        }
    }

    /** For when `select` says that there is room. */
    public function resume(): void
    {
        $this->isFull = false;
        $this->flush();
    }

    /** Whether nothing is left to send. If something is, only `resume` goes on with it. */
    public function flush(): bool
    {
        if ($this->isFull) {
            return false;
        }
        while ($this->sent < strlen($this->output)) {
            $count = @fwrite($this->stream, substr($this->output, $this->sent, self::PIECE));
            if ($count === 0) {
                $this->isFull = true;
                $this->dropSent();
                return false;
            }
            if ($count === false) {
                $this->ended = true;
                break;
            }
            $this->sent += $count;
            $this->lastActive = time();
        }
        $this->output = '';
        $this->sent = 0;
        return true;
    }

    public function isSending(): bool
    {
        return $this->output !== '';
    }

    public function close(): void
    {
        fclose($this->stream);
        [$this->output, $this->isFull] = ['', false];
    }

    /** A busy link may never have sent everything, and its buffer must not grow for that. */
    private function dropSent(): void
    {
        if ($this->sent > strlen($this->output) / 2) {
            [$this->output, $this->sent] = [substr($this->output, $this->sent), 0];
        }
    }
}
