<?php

// The server's side of one function: the calls that wait, and the workers that take them.

declare(strict_types=1);

namespace Fissile;

final class Supervisor
{
    /** `select` takes descriptors below 1024, and most are for connections. */
    private const MAX_WORKERS = 128;
    /** So many small answers fit in a socket that nobody reads. */
    private const BATCH_CALLS = 64;
    private const IDLE_SECONDS = 60;
    private const RETRY_SECONDS = 5;

    /** @var array<int, WorkerProcess> By process, the oldest first. */
    public array $workers = [];
    /** Fork without waiting for a call, so that the call need not wait for the load. */
    public bool $forkAhead = true;
    public readonly Turn $turn;
    public readonly Pace $pace;
    private readonly Queue $queue;
    private readonly int $maxWorkers;
    private bool $isRetired = false;
    /** No worker is added before this time, because one has failed to load. */
    private int $retryAt = 0;

    /**
     * @param array<string, string> $variables
     * @param int $slots Without a limit there is one worker, or a burst could use all memory.
     * @param ?\Closure(self, ?string): void $onLoad Hears the error of the first load, or null.
     */
    public function __construct(
        private readonly EntryPoint $entryPoint,
        private readonly array $variables,
        int $slots,
        private ?\Closure $onLoad,
    ) {
        [$this->turn, $this->pace, $this->queue] = [new Turn(), new Pace(), new Queue()];
        $this->maxWorkers = max(1, min($slots, self::MAX_WORKERS));
    }

    public function call(Job $job): void
    {
        ($job->call->flags & Frame::IN_TURN ? $this->turn->waiting : $this->queue)->add($job);
    }

    /** @param list<Job> $jobs The end of a batch, which has not begun. */
    public function putBack(array $jobs): void
    {
        if ($jobs) {
            ($jobs[0]->call->flags & Frame::IN_TURN ? $this->turn : $this->queue)->putBack($jobs);
        }
    }

    /** Ends the workers once the calls that are waiting have been answered. */
    public function retire(): void
    {
        $this->isRetired = true;
    }

    public function isOver(): bool
    {
        return $this->isRetired && !$this->workers && !$this->hasWaiting();
    }

    /** Gives the calls that wait to idle workers. Returns whether to fork another. */
    public function dispatch(): bool
    {
        $size = $this->entryPoint->function === null ? 1 : self::BATCH_CALLS;
        $hasIdle = false;
        foreach ($this->workers as $worker) {
            if (!$worker->jobs && $this->turn->needsWorker()) {
                $this->turn->dispatch($worker, $size);
            }
            if (!$worker->jobs && $this->queueNeedsWorker()) {
                $worker->run($this->queue->take($this->pace->isQuick ? $size : 1));
            }
            if (!$worker->jobs) {
                $isSpare = $hasIdle && $worker->socket->lastActive < time() - self::IDLE_SECONDS;
                $hasIdle = true;
                if ($isSpare || ($this->isRetired && !$this->hasWaiting())) {
                    $worker->release();
                }
            }
        }
        $this->turn->returnIfSlow();
        return !$hasIdle && count($this->workers) < $this->maxWorkers
            && (!$this->workers || time() >= $this->retryAt)
            && (($this->forkAhead && !$this->isRetired)
                || $this->turn->needsWorker() || $this->queueNeedsWorker());
    }

    /** When to look again although nothing has arrived, by `hrtime`. */
    public function deadline(): int
    {
        $deadline = $this->turn->deadline();
        foreach ($this->workers as $worker) {
            if ($worker->slowAt < $deadline && (count($worker->jobs) > 1 || $this->hasWaiting())) {
                $deadline = $worker->slowAt;
            }
        }
        return $deadline;
    }

    /** Returns the assignment in the worker, and null in the server. */
    public function fork(Socket $bell): ?Assignment
    {
        $this->forkAhead = false;
        $ends = @stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        $process = $ends ? @pcntl_fork() : -1;
        if ($process < 0) {
            $error = 'Cannot start a worker: ' . (error_get_last()['message'] ?? 'no cause given');
            Log::error($error);
            $this->loaded($error);
            return null;
        }
        if ($process === 0) {
            fclose($ends[0]);
            $checkOnly = $this->onLoad && $this->entryPoint->function === null;
            $channel = new Channel($ends[1], $bell->stream);
            return new Assignment($this->entryPoint, $this->variables, $checkOnly, $channel);
        }
        fclose($ends[1]);
        $this->workers[$process] = new WorkerProcess($process, new Socket($ends[0]), $this);
        return null;
    }

    public function remove(WorkerProcess $worker): void
    {
        unset($this->workers[$worker->id]);
    }

    /** If a worker cannot load, the calls go to the others, and fail only if there are none. */
    public function loaded(?string $error): void
    {
        [$onLoad, $this->onLoad] = [$this->onLoad, null];
        $onLoad?->__invoke($this, $error);
        if ($error !== null) {
            $this->retryAt = time() + self::RETRY_SECONDS;
        }
        if ($error !== null && !$this->workers) {
            $this->queue->failAll();
            $this->turn->waiting->failAll();
        }
    }

    private function hasWaiting(): bool
    {
        return $this->queue->first() || $this->turn->waiting->first();
    }

    /** Quick calls wait for the worker that is at work, which is cheaper than waking another. */
    private function queueNeedsWorker(): bool
    {
        if (!$this->queue->first()) {
            return false;
        }
        foreach ($this->pace->isQuick ? $this->workers : [] as $worker) {
            if ($worker->jobs && !$worker->isSlow) {
                return false;
            }
        }
        return true;
    }
}
