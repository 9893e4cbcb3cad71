<?php

// The instance's log, which is its standard error.

declare(strict_types=1);

namespace Fissile;

final class Log
{
    public static function write(string $text): void
    {
        if ($text !== '' && trim($text) !== '') {
            // A closed log must not become an error of the function.
            @fwrite(STDERR, rtrim($text, "\n") . "\n");
        }
    }
}
