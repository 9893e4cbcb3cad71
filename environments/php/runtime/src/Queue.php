<?php

// Calls that wait for a worker, in order.

declare(strict_types=1);

namespace Fissile;

final class Queue
{
    /** What a worker does not begin in time is sent again, so a batch stays small. */
    private const BATCH_BYTES = 128 * 1024;

    /** @var list<Job> */
    private array $jobs = [];

    public function add(Job $job): void
    {
        $this->jobs[] = $job;
    }

    /** @param list<Job> $jobs */
    public function putBack(array $jobs): void
    {
        $this->jobs = [...$jobs, ...$this->jobs];
    }

    /** The next call to run. Cancelled ones before it end here. */
    public function first(): ?Job
    {
        while ($this->jobs && $this->jobs[0]->isCancelled) {
            $job = array_shift($this->jobs);
            $job->link->abandon($job, Frame::RESET);
        }
        return $this->jobs[0] ?? null;
    }

    /**
     * Up to `$size` calls from the first on, between which nothing has to be written to a link.
     *
     * @return list<Job>
     */
    public function take(int $size): array
    {
        $count = $bytes = 0;
        foreach ($this->jobs as $job) {
            $flags = $job->call->flags;
            $bytes += strlen($job->call->payload);
            $mustBeFirst = $bytes > self::BATCH_BYTES || $flags & Frame::ANNOUNCE;
            if ($count > 0 && ($mustBeFirst || $job->isCancelled)) {
                break;
            }
            if (++$count === $size || $flags & Frame::UNREPEATABLE) {
                break;
            }
        }
        return array_splice($this->jobs, 0, $count);
    }

    public function hasReturnable(): bool
    {
        return count($this->jobs) > (int) ($this->jobs[0]->isAnnounced ?? false);
    }

    /** Gives the calls back to their routers, but for one that has been announced. */
    public function returnAll(): void
    {
        foreach (array_splice($this->jobs, (int) ($this->jobs[0]->isAnnounced ?? false)) as $job) {
            $job->link->abandon($job, Frame::RETURN);
        }
    }

    public function failAll(): void
    {
        foreach (array_splice($this->jobs, 0) as $job) {
            $job->answer(Answer::failure());
        }
    }
}
