<?php

// The request's variables for `filter_input`, which does not see changes to the superglobals.

declare(strict_types=1);

namespace Fissile;

final class Input
{
    /** @var array{get?: array<mixed>, post?: array<mixed>, cookie?: array<mixed>} */
    private static array $sent = [];
    /** @var ?array<string, mixed> */
    private static ?array $server = null;

    public static function record(): void
    {
        self::$sent = ['get' => $_GET, 'post' => $_POST, 'cookie' => $_COOKIE];
        self::$server = $_SERVER;
    }

    /** @return array<mixed> */
    public static function of(int $type): array
    {
        return match ($type) {
            INPUT_GET => self::$sent['get'] ?? [],
            INPUT_POST => self::$sent['post'] ?? [],
            INPUT_COOKIE => self::$sent['cookie'] ?? [],
            INPUT_SERVER => self::$server ?? $_SERVER,
            INPUT_ENV => getenv(),
            default => throw new \ValueError('The type must be an INPUT_* constant'),
        };
    }
}
