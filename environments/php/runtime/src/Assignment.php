<?php

// What a newly forked worker is to do.

declare(strict_types=1);

namespace Fissile;

final class Assignment
{
    /**
     * @param array<string, string> $variables
     * @param bool $checkOnly Compile the script and end, without running it.
     */
    public function __construct(
        public readonly EntryPoint $entryPoint,
        public readonly array $variables,
        public readonly bool $checkOnly,
        public readonly Channel $channel,
    ) {
    }
}
