<?php

// The key that only routers are told, and that a request needs once a load has brought one.

declare(strict_types=1);

namespace Fissile;

final class CallKey
{
    public function __construct(#[\SensitiveParameter] private readonly string $key)
    {
    }

    public function isIn(Request $request, string $header): bool
    {
        return hash_equals($this->key, $request->header($header) ?? '');
    }

    /** Keeps the key from the function. */
    public static function removeFrom(Request $request): void
    {
        $request->lines = preg_replace('/^X-Fissile-Key: .*\n/mi', '', $request->lines);
    }
}
