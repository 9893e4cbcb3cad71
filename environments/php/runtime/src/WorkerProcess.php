<?php

// The server's side of one worker: its batch of calls, and the frames that it sends.
//
// A worker cannot be interrupted, so it gets a batch on a lease. It writes each answer, then looks
// at the clock, and begins no further call once the lease has run out. The server looks at the
// clock and then reads. So after the lease, only the first call without an answer can be running,
// and the server can take back the others without asking.

declare(strict_types=1);

namespace Fissile;

final class WorkerProcess
{
    /** A call that still runs then has run for at least the difference between these two. */
    public const SLOW_NANOSECONDS = 4_000_000;
    private const LEASE_NANOSECONDS = 1_500_000;

    public bool $isLoading = true;
    /** Its call has outlasted the lease by far. */
    public bool $isSlow = false;
    /** Its answers gather in the socket, and wake the server only when it rings the bell. */
    public bool $isQuiet = false;
    /** @var list<Job> The batch, less what has been taken back. Empty while it is idle. */
    public array $jobs = [];
    public int $slowAt = PHP_INT_MAX;
    private int $sent = 0;
    private int $answered = 0;
    private int $microseconds = 0;
    private bool $isWarm = false;
    private bool $isReleased = false;
    private string $origin = '';

    public function __construct(
        public readonly int $id,
        public readonly Socket $socket,
        private readonly Supervisor $supervisor,
    ) {
    }

    /** @param non-empty-list<Job> $jobs */
    public function run(array $jobs): void
    {
        // The worker may take the processor, so the answers that are ready leave first.
        $jobs[0]->link?->socket->flush();
        $bytes = '';
        foreach ($jobs as $job) {
            if ($job->origin !== $this->origin) {
                $this->origin = $job->origin;
                $bytes .= (new Frame(Frame::ORIGIN, 0, $job->origin))->encode();
            }
            $bytes .= $job->call->encode();
        }
        $this->jobs = $jobs;
        $this->sent = count($jobs);
        $this->isQuiet = $this->sent > 1;
        $now = hrtime(true);
        $this->slowAt = $now + self::SLOW_NANOSECONDS;
        $leaseEnd = pack('P', $now + self::LEASE_NANOSECONDS);
        $bytes .= (new Frame(Frame::LEASE, 0, $leaseEnd, $this->sent))->encode();
        $this->socket->send($bytes);
    }

    /** @param int $now By `hrtime`, taken before anything is read. */
    public function advance(bool $hasSent, int $now): void
    {
        if ($hasSent) {
            $this->receive();
        }
        if ($now >= $this->slowAt) {
            $this->takeBack();
        }
        if ($this->socket->ended && !$this->isReleased) {
            // One that has only closed its end is of no use, and the wait must not block.
            posix_kill($this->id, SIGKILL);
            pcntl_waitpid($this->id, $status);
            $this->reaped($status);
        }
    }

    /** Acts on what the worker has sent. Returns whether there was anything. */
    private function receive(): bool
    {
        $this->isQuiet = false;
        if ($this->isReleased) {
            return false;
        }
        $hasRead = $this->socket->receive();
        foreach (Frame::take($this->socket->input) as $frame) {
            match ($frame->type) {
                Frame::ANSWER => $this->answer($frame),
                Frame::EXPIRED => $this->endBatch(),
                Frame::LOADED => $this->loaded(),
                Frame::LOAD_FAILED => $this->failLoad($frame->payload),
            };
            if ($frame->flags & Frame::LAST) {
                $this->release();
                $this->supervisor->forkAhead = true;
            }
            if ($this->isReleased) {
                return false;
            }
        }
        return $hasRead;
    }

    /** Takes back the calls that wait behind a slow one. */
    private function takeBack(): void
    {
        $this->receiveAll();
        if ($this->jobs) {
            [$this->isSlow, $this->slowAt] = [true, PHP_INT_MAX];
            $this->supervisor->putBack(array_splice($this->jobs, $this->answered + 1));
            if (!$this->isLoading) {
                $this->supervisor->pace->recordSlow();
            }
        }
    }

    /** The socket alone does not tell: a program that the worker started may hold it open. */
    public function reaped(int $status): void
    {
        $this->receiveAll();
        if ($this->isReleased) {
            return;
        }
        $error = "The function's process " . (pcntl_wifsignaled($status)
            ? 'was killed by signal ' . pcntl_wtermsig($status) . '.'
            : 'ended unexpectedly, with status ' . pcntl_wexitstatus($status) . '.');
        Log::error($error);
        if ($this->isLoading) {
            $this->failLoad($error);
            return;
        }
        ($this->jobs[$this->answered++] ?? null)?->answer(Answer::failure());
        $this->release();
    }

    /** Lets go of the worker, which ends when it sees that. */
    public function release(): void
    {
        $this->isReleased = true;
        $this->socket->close();
        $this->endBatch();
        $this->supervisor->remove($this);
    }

    private function receiveAll(): void
    {
        do {
            $hasRead = $this->receive();
        } while ($hasRead);
    }

    private function answer(Frame $frame): void
    {
        $this->jobs[$this->answered++]->answer(Answer::ofFrame($frame));
        $this->microseconds = $frame->number;
        // If calls have been taken back, EXPIRED is still to come.
        if ($this->answered === $this->sent) {
            $this->endBatch();
        }
    }

    private function endBatch(): void
    {
        if ($this->answered > 0) {
            $mean = intdiv($this->microseconds, $this->answered);
            $this->supervisor->pace->record($mean, $this->isWarm);
            $this->isWarm = true;
        }
        $this->supervisor->putBack(array_slice($this->jobs, $this->answered));
        $this->supervisor->turn->leave($this);
        $this->jobs = [];
        $this->answered = 0;
        $this->isSlow = false;
        $this->slowAt = PHP_INT_MAX;
    }

    private function loaded(): void
    {
        $this->isLoading = false;
        $this->supervisor->loaded(null);
    }

    private function failLoad(string $error): void
    {
        $this->release();
        $this->supervisor->loaded($error);
    }
}
