<?php

// Whether a function's calls are quick enough to share one worker, or each needs its own.

declare(strict_types=1);

namespace Fissile;

final class Pace
{
    private const QUICK_MICROSECONDS = 250;
    /** The first call of a process loads classes and copies pages. */
    private const FIRST_QUICK_MICROSECONDS = 2500;
    /** It takes four slow batches, so that a pause of the machine starts no crowd of workers. */
    private const WEIGHT_OF_SLOW = 4;
    private const SLOW_SCORE = 16;
    private const HIGHEST_SCORE = 64;

    public bool $isQuick = true;
    private int $score = 0;

    /** @param int $microseconds The mean for a call of one batch. */
    public function record(int $microseconds, bool $isWarm): void
    {
        $limit = $isWarm ? self::QUICK_MICROSECONDS : self::FIRST_QUICK_MICROSECONDS;
        $this->add($microseconds > $limit ? self::WEIGHT_OF_SLOW : -1);
    }

    public function recordSlow(): void
    {
        $this->add(self::WEIGHT_OF_SLOW);
    }

    private function add(int $points): void
    {
        $this->score = max(0, min(self::HIGHEST_SCORE, $this->score + $points));
        $this->isQuick = $this->score < self::SLOW_SCORE;
    }
}
