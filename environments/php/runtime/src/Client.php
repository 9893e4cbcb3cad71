<?php

// What the event loop needs of an accepted socket, whichever protocol it speaks.

declare(strict_types=1);

namespace Fissile;

abstract class Client
{
    protected bool $draining = false;

    public function __construct(public readonly Socket $socket, protected readonly string $peer)
    {
    }

    /** Acts on what has arrived. Returns who has the socket from now on. */
    abstract public function advance(): self;

    abstract public function wantsInput(): bool;

    /** Whether it may be closed to make room for another. */
    abstract public function isIdle(): bool;

    abstract public function isOver(): bool;

    /** Makes the calls in flight the last ones. */
    public function drain(): void
    {
        $this->draining = true;
    }

    public function close(): void
    {
        $this->socket->close();
    }
}
