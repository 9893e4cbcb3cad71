<?php

// The instance's log. Each line starts with its request id and level, if the load has asked for
// that. docs/environments.md has the format.

declare(strict_types=1);

namespace Fissile;

final class Log
{
    /** The start of a line waits for its end, so that other workers cannot cut it, up to this. */
    private const MAX_HELD_BYTES = 1024 * 1024;
    /** By the word that Monolog puts first. */
    private const LEVELS = [
        'DEBUG' => 'debug',
        'INFO' => 'info',
        'NOTICE' => 'info',
        'WARNING' => 'warn',
        'ERROR' => 'error',
        'CRITICAL' => 'error',
        'ALERT' => 'error',
        'EMERGENCY' => 'error',
    ];

    public static bool $isMarked = false;
    /** That of the call which this worker is running. */
    public static ?Request $request = null;
    /** @var array<string, resource> PHP's own, by the constants that they had. */
    private static array $streams = [];
    /** @var array<string, string> */
    private static array $held = [];

    public static function mark(): void
    {
        if (!self::$isMarked) {
            self::$isMarked = true;
            self::$streams = ['STDOUT' => STDOUT, 'STDERR' => STDERR];
            foreach (array_keys(self::$streams) as $name) {
                Native::replaceConstant($name, PhpWrapper::open("php://$name"));
            }
        }
    }

    /** Each line is a record. */
    public static function write(string $text): void
    {
        if ($text !== '' && trim($text) !== '') {
            self::send('STDERR', rtrim($text, "\n"));
        }
    }

    public static function error(string $text): void
    {
        self::record(rtrim($text, "\n"), 'error');
    }

    /** One record, whose first word may be its level. */
    public static function record(string $text, ?string $level = null): void
    {
        self::endLines();
        $level ??= self::LEVELS[(string) strstr($text, ': ', true)] ?? '-';
        self::send('STDERR', $text, $level);
    }

    /** Takes what code writes to STDOUT or STDERR. */
    public static function append(string $name, string $bytes): void
    {
        $text = (self::$held[$name] ?? '') . $bytes;
        unset(self::$held[$name]);
        if (($end = strrpos($text, "\n")) !== false) {
            self::send($name, substr($text, 0, $end));
            $text = substr($text, $end + 1);
        }
        if (strlen($text) > self::MAX_HELD_BYTES) {
            self::send($name, $text);
        } elseif ($text !== '') {
            self::$held[$name] = $text;
        }
    }

    public static function endCall(): void
    {
        if (self::$held) {
            self::endLines();
        }
        self::$request = null;
    }

    private static function endLines(): void
    {
        [$held, self::$held] = [self::$held, []];
        foreach ($held as $name => $text) {
            self::send($name, $text);
        }
    }

    /** @param ?string $level With one, the lines are one record. */
    private static function send(string $name, string $text, ?string $level = null): void
    {
        if (self::$isMarked) {
            $id = self::$request?->header('x-fission-request-id') ?? '';
            $id = preg_match('/^[!-~]{1,192}$/D', $id) ? $id : '-';
            $lines = explode("\n", $text);
            foreach ($lines as $index => $line) {
                $lines[$index] = self::marked($line, $id, $level && $index ? '+' : $level ?? '-');
            }
            $text = implode("\n", $lines);
        }
        // A closed log must not become an error of the function.
        if (is_resource($stream = self::$streams[$name] ?? STDERR)) {
            @fwrite($stream, "$text\n");
        }
    }

    private static function marked(string $line, string $id, string $level): string
    {
        if ($id === '-' && $level === '-') {
            return $line;
        }
        return str_starts_with($line, '{"') && strpbrk($id, '"\\') === false
            ? "{\"fissile\":\"$id $level\"," . substr($line, 1)
            : "[fissile $id $level] $line";
    }
}
