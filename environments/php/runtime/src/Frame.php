<?php

// A frame of fissile-mux/1. The server and its workers use them too, with types of their own.

declare(strict_types=1);

namespace Fissile;

final class Frame
{
    public const CONSTANTS = 1;
    public const CALL = 2;
    public const WINDOW = 3;
    public const CANCEL = 4;
    public const ANSWER = 5;
    public const DATA = 6;
    public const RESET = 8;
    public const RETURN = 9;
    public const BEGIN = 10;

    /** To a worker: what the calls that follow have in common. See `Job::origin`. */
    public const ORIGIN = 32;
    /** To a worker: ends a batch of `count` calls. The payload is when its lease runs out. */
    public const LEASE = 33;
    /** From a worker: the lease has run out, and the rest of the batch will not begin. */
    public const EXPIRED = 34;
    public const LOADED = 35;
    /** From a worker, with the cause as the payload. */
    public const LOAD_FAILED = 36;

    public const END = 1;
    public const IN_TURN = 1;
    public const UNREPEATABLE = 2;
    public const ANNOUNCE = 4;
    /** From a worker: it exits after this frame. */
    public const LAST = 128;

    /** From this size on, a second write costs less than copying a payload behind its header. */
    public const LARGE = 32 * 1024;

    private const HEADER_BYTES = 16;

    /** @param int $number In a worker's ANSWER, the microseconds since its batch began. */
    public function __construct(
        public readonly int $type,
        public readonly int $number = 0,
        public readonly string $payload = '',
        public readonly int $count = 0,
        public readonly int $flags = 0,
        public readonly int $status = 0,
    ) {
    }

    public function encode(): string
    {
        return $this->header() . $this->payload;
    }

    public function header(): string
    {
        return pack(
            'VVVCCv',
            strlen($this->payload),
            $this->number,
            $this->count,
            $this->type,
            $this->flags,
            $this->status,
        );
    }

    /**
     * Takes the whole frames out of a buffer.
     *
     * @return list<self>
     * @throws \LengthException If a payload is longer than `$limit`.
     */
    public static function take(string &$buffer, int $limit = PHP_INT_MAX): array
    {
        $frames = [];
        $offset = 0;
        while (($start = $offset + self::HEADER_BYTES) <= strlen($buffer)) {
            // Names of one letter need no allocation.
            $it = unpack('Vl/Vn/Vc/Ct/Cf/vs', $buffer, $offset);
            $length = $it['l'];
            if ($length > $limit) {
                throw new \LengthException("A frame has $length bytes");
            }
            if ($start + $length > strlen($buffer)) {
                break;
            }
            $payload = substr($buffer, $start, $length);
            $frames[] = new self($it['t'], $it['n'], $payload, $it['c'], $it['f'], $it['s']);
            $offset = $start + $length;
        }
        $buffer = substr($buffer, $offset);
        return $frames;
    }
}
