<?php

// The calls that routers have sent ahead, of which one runs at a time.

declare(strict_types=1);

namespace Fissile;

final class Turn
{
    public readonly Queue $waiting;
    /** The worker that has a batch of these calls. */
    private ?WorkerProcess $worker = null;
    /** A call whose answer must be written before the next begins. */
    private ?Job $unrepeatable = null;
    /** Since when the next call has waited for a link, by `hrtime`. */
    private ?int $blockedSince = null;

    public function __construct()
    {
        $this->waiting = new Queue();
    }

    public function needsWorker(): bool
    {
        return !$this->worker && $this->waiting->first();
    }

    /** Gives an idle worker the next batch, once the links have been told what they must know. */
    public function dispatch(WorkerProcess $worker, int $size): void
    {
        if (!$this->mayBegin($this->waiting->first())) {
            $this->blockedSince ??= hrtime(true);
            return;
        }
        $batch = $this->waiting->take($size);
        $last = $batch[count($batch) - 1];
        $this->unrepeatable = $last->call->flags & Frame::UNREPEATABLE ? $last : null;
        [$this->worker, $this->blockedSince] = [$worker, null];
        $worker->run($batch);
    }

    /** @param list<Job> $jobs The end of a batch, which has not begun. */
    public function putBack(array $jobs): void
    {
        $this->unrepeatable = null;
        $this->waiting->putBack($jobs);
    }

    /** The worker has ended its batch, or is gone. */
    public function leave(WorkerProcess $worker): void
    {
        $this->blockedSince = null;
        if ($this->worker === $worker) {
            $this->worker = null;
        }
    }

    /** When the calls that wait for a link are due to be returned. */
    public function deadline(): int
    {
        return $this->blockedSince !== null && $this->waiting->hasReturnable()
            ? $this->blockedSince + WorkerProcess::SLOW_NANOSECONDS
            : PHP_INT_MAX;
    }

    public function returnIfSlow(): void
    {
        $isStuck = $this->blockedSince !== null && $this->deadline() <= hrtime(true);
        if ($isStuck || $this->worker?->isSlow) {
            $this->waiting->returnAll();
        }
    }

    private function mayBegin(Job $next): bool
    {
        $before = $this->unrepeatable;
        if ($before && !$before->link->hasEnded($before)) {
            return false;
        }
        if (!($next->call->flags & Frame::ANNOUNCE)) {
            return $before?->link->socket->flush() ?? true;
        }
        // On the same link, one write takes both the answer and BEGIN.
        if ($before && $before->link !== $next->link && !$before->link->socket->flush()) {
            return false;
        }
        if (!$next->isAnnounced) {
            $next->link->announce($next);
        }
        return $next->link->socket->flush() && !$next->link->socket->ended;
    }
}
