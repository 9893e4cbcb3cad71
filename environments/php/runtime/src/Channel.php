<?php

// A worker's side of its socket to the server. WorkerProcess has the other, and explains leases.

declare(strict_types=1);

namespace Fissile;

final class Channel
{
    /** More than this may not fit in the socket, unless the server reads. */
    private const QUIET_BYTES = 32 * 1024;

    /** Of the call that `next` has returned. */
    public string $origin = '';
    private readonly int $process;
    private string $input = '';
    /** @var list<Frame> The rest of the batch, the next frame last. */
    private array $batch = [];
    private int $leaseEnd = 0;
    private int $begunAt = 0;
    /** How much may be written before the server has to be woken. Null while it listens. */
    private ?int $quietBytes = null;

    /**
     * @param resource $stream
     * @param resource $bell Wakes the server.
     */
    public function __construct(private readonly mixed $stream, private readonly mixed $bell)
    {
        $this->process = posix_getpid();
        stream_set_timeout($stream, -1);
    }

    /** A process that the function has forked must not answer in its parent's place. */
    public function isOurs(): bool
    {
        return posix_getpid() === $this->process;
    }

    /** The next CALL. Ends the process when the server has no more. */
    public function next(): Frame
    {
        if ($this->batch && hrtime(true) >= $this->leaseEnd) {
            $this->dropBatch();
            $this->send(new Frame(Frame::EXPIRED));
        }
        if (!$this->batch) {
            $this->receiveBatch();
        }
        while (($frame = array_pop($this->batch))->type === Frame::ORIGIN) {
            $this->origin = $frame->payload;
        }
        return $frame;
    }

    public function answer(Answer $answer, bool $isLast): void
    {
        $microseconds = intdiv(hrtime(true) - $this->begunAt, 1000);
        $this->send($answer->frame($microseconds, $isLast ? Frame::LAST : 0));
    }

    public function send(Frame $frame): void
    {
        $length = strlen($frame->payload);
        if ($this->quietBytes !== null && ($this->quietBytes -= $length) < 0) {
            $this->ring();
        }
        if ($length < Frame::LARGE) {
            @fwrite($this->stream, $frame->encode());
        } else {
            @fwrite($this->stream, $frame->header());
            @fwrite($this->stream, $frame->payload);
        }
        if ($this->quietBytes !== null && (!$this->batch || $frame->flags & Frame::LAST)) {
            $this->ring();
        }
    }

    private function ring(): void
    {
        $this->quietBytes = null;
        @fwrite($this->bell, '!');
    }

    /** The server does not send an origin again, so the last one counts even without its calls. */
    private function dropBatch(): void
    {
        while ($frame = array_pop($this->batch)) {
            if ($frame->type === Frame::ORIGIN) {
                $this->origin = $frame->payload;
            }
        }
    }

    private function receiveBatch(): void
    {
        $frames = [];
        while (!$frames || $frames[count($frames) - 1]->type !== Frame::LEASE) {
            // Unlike `fread`, this makes one system call.
            $bytes = (string) @stream_socket_recvfrom($this->stream, 256 * 1024);
            if ($bytes === '' && feof($this->stream)) {
                exit(0);
            }
            $this->input .= $bytes;
            array_push($frames, ...Frame::take($this->input));
        }
        $lease = array_pop($frames);
        $this->leaseEnd = unpack('P', $lease->payload)[1];
        $this->quietBytes = $lease->count > 1 ? self::QUIET_BYTES : null;
        $this->batch = array_reverse($frames);
        $this->begunAt = hrtime(true);
    }
}
