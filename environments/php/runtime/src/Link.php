<?php

// A router's multiplexed link, as docs/mux.md describes it.

declare(strict_types=1);

namespace Fissile;

final class Link extends Client
{
    public const ACCEPTED = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
        . "Upgrade: fissile-mux/1\r\n\r\n";

    private const PAYLOAD_LIMIT = 1024 * 1024;
    private const HEAD_LIMIT = 64 * 1024;
    private const LINE_LIMIT = 128;
    private const WINDOW = 256 * 1024;

    /** @var array<int, Job> The calls that have not ended. */
    private array $jobs = [];
    /** @var array<int, int> All that WINDOW frames have granted to a call. */
    private array $credits = [];
    /** @var array<int, array{string, int}> Bodies that wait for credit, and how much is sent. */
    private array $bodies = [];
    private string $origin;
    private string $uid = '';
    private bool $isBroken = false;
    private readonly \Closure $reply;

    /** @param \Closure(string, Job): void $call Takes a call for the function with that UID. */
    public function __construct(Socket $socket, string $peer, private readonly \Closure $call)
    {
        parent::__construct($socket, $peer);
        $this->origin = Job::origin($peer, '1.1');
        $this->reply = $this->answer(...);
    }

    public function advance(): self
    {
        try {
            foreach (Frame::take($this->socket->input, self::PAYLOAD_LIMIT) as $frame) {
                match ($frame->type) {
                    Frame::CALL => $this->accept($frame),
                    Frame::CONSTANTS => $this->setConstants($frame->payload),
                    Frame::WINDOW => $this->grant($frame->number, $frame->count),
                    Frame::CANCEL => $this->cancel($frame->number),
                    default => throw new \DomainException("A frame has the type $frame->type"),
                };
            }
        } catch (\LengthException | \DomainException $error) {
            Log::write("A router's link is closed. {$error->getMessage()}.");
            $this->isBroken = true;
        }
        if ($this->isBroken || $this->socket->ended) {
            $this->cancelAll();
        }
        return $this;
    }

    public function wantsInput(): bool
    {
        return true;
    }

    public function isIdle(): bool
    {
        return false;
    }

    public function isOver(): bool
    {
        return $this->isBroken || $this->socket->ended
            || ($this->draining && !$this->jobs && !$this->socket->isSending());
    }

    public function close(): void
    {
        $this->cancelAll();
        parent::close();
    }

    public function hasEnded(Job $job): bool
    {
        return ($this->jobs[$job->call->number] ?? null) !== $job;
    }

    public function announce(Job $job): void
    {
        $job->isAnnounced = true;
        $this->socket->queue(new Frame(Frame::BEGIN, $job->call->number));
    }

    /** Ends a call without an answer, by RESET or RETURN. */
    public function abandon(Job $job, int $type): void
    {
        if (!$this->hasEnded($job)) {
            $this->end(new Frame($type, $job->call->number));
        }
    }

    private function accept(Frame $call): void
    {
        if ($call->count > strlen($call->payload) || isset($this->jobs[$call->number])) {
            throw new \DomainException("The call $call->number is malformed or has not ended");
        }
        $job = $this->jobs[$call->number] = new Job($call, $this->origin, $this->reply, $this);
        if ($this->draining) {
            $this->abandon($job, Frame::RETURN);
        } else {
            ($this->call)($this->uid, $job);
        }
    }

    private function setConstants(string $lines): void
    {
        $this->origin = Job::origin($this->peer, '1.1', $lines);
        preg_match('/^X-Fission-Function-Uid: (.*)\r$/mi', $lines, $match);
        $this->uid = $match[1] ?? '';
    }

    private function grant(int $number, int $credit): void
    {
        if (isset($this->jobs[$number])) {
            $this->credits[$number] = ($this->credits[$number] ?? 0) + $credit;
            $this->sendBody($number);
        }
    }

    private function cancel(int $number): void
    {
        if (isset($this->bodies[$number])) {
            $this->end(new Frame(Frame::RESET, $number));
        } elseif (isset($this->jobs[$number])) {
            $this->jobs[$number]->isCancelled = true;
        }
    }

    private function cancelAll(): void
    {
        foreach ($this->jobs as $job) {
            $job->isCancelled = true;
        }
        $this->jobs = $this->bodies = [];
    }

    private function answer(Answer $answer, Job $job): void
    {
        // The first line of the head is the reason phrase.
        if ($answer->headLength > self::HEAD_LIMIT
            || substr_count($answer->bytes, "\n", 0, $answer->headLength) > self::LINE_LIMIT + 1) {
            Log::write('The answer has more than 128 headers, or more than 64 KiB of them.');
            $job->isCancelled = true;
        }
        if ($job->isCancelled) {
            $this->abandon($job, Frame::RESET);
            return;
        }
        $number = $job->call->number;
        $isHead = str_starts_with($job->call->payload, 'HEAD ');
        if ($isHead || strlen($answer->bytes) - $answer->headLength <= self::WINDOW) {
            $this->end($answer->frame($number, Frame::END, $isHead));
            return;
        }
        $this->socket->queue($answer->frame($number, 0, headOnly: true));
        $this->bodies[$number] = [substr($answer->bytes, $answer->headLength), 0];
        $this->sendBody($number);
    }

    private function sendBody(int $number): void
    {
        $allowed = self::WINDOW + ($this->credits[$number] ?? 0);
        while (isset($this->bodies[$number]) && $this->bodies[$number][1] < $allowed) {
            [$body, $sent] = $this->bodies[$number];
            $piece = substr($body, $sent, min($allowed - $sent, self::WINDOW));
            if (($this->bodies[$number][1] += strlen($piece)) < strlen($body)) {
                $this->socket->queue(new Frame(Frame::DATA, $number, $piece));
            } else {
                $this->end(new Frame(Frame::DATA, $number, $piece, 0, Frame::END));
            }
        }
    }

    private function end(Frame $last): void
    {
        $number = $last->number;
        unset($this->jobs[$number], $this->credits[$number], $this->bodies[$number]);
        $this->socket->queue($last);
    }
}
