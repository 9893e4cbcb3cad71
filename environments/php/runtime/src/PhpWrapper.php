<?php

// Gives a script the body of its request as php://input, which is empty on the command line,
// and passes what it writes to php://stdout and php://stderr to the log.

declare(strict_types=1);

namespace Fissile;

/** PHP can only replace the whole scheme, so its other streams are passed through. */
final class PhpWrapper
{
    private const LOGS = ['php://stdout' => 'STDOUT', 'php://stderr' => 'STDERR'];

    private static string $body = '';

    /** @var ?resource Set by PHP. */
    public mixed $context;
    /** @var resource|false */
    private mixed $stream;
    private ?string $log = null;

    public static function install(string $body): void
    {
        if ($body !== '' || Log::$isMarked) {
            self::$body = $body;
            stream_wrapper_unregister('php');
            stream_wrapper_register('php', self::class);
        }
    }

    /** @return resource One stream of ours, while the scheme stays PHP's. */
    public static function open(string $path): mixed
    {
        self::install('');
        $stream = fopen($path, 'w');
        stream_wrapper_restore('php');
        return $stream;
    }

    public function stream_open(string $path, string $mode): bool
    {
        $isInput = strcasecmp($path, 'php://input') === 0;
        $this->log = Log::$isMarked ? self::LOGS[strtolower($path)] ?? null : null;
        stream_wrapper_restore('php');
        try {
            $this->stream = $isInput ? fopen('php://memory', 'w+') : fopen($path, $mode);
        } finally {
            self::install(self::$body);
        }
        if ($isInput) {
            fwrite($this->stream, self::$body);
            rewind($this->stream);
        }
        return $this->stream !== false;
    }

    public function stream_read(int $count): string|false
    {
        return fread($this->stream, $count);
    }

    public function stream_write(string $bytes): int
    {
        if ($this->log === null) {
            return (int) fwrite($this->stream, $bytes);
        }
        Log::append($this->log, $bytes);
        return strlen($bytes);
    }

    public function stream_eof(): bool
    {
        return feof($this->stream);
    }

    public function stream_seek(int $offset, int $whence): bool
    {
        return $this->log === null && fseek($this->stream, $offset, $whence) === 0;
    }

    public function stream_tell(): int
    {
        return (int) ftell($this->stream);
    }

    public function stream_flush(): bool
    {
        return !is_resource($this->stream) || fflush($this->stream);
    }

    public function stream_truncate(int $size): bool
    {
        return ftruncate($this->stream, $size);
    }

    public function stream_lock(int $operation): bool
    {
        return $operation === 0 || flock($this->stream, $operation);
    }

    /** @return array<int|string, int>|false */
    public function stream_stat(): array|false
    {
        return fstat($this->stream);
    }

    /** @return resource */
    public function stream_cast(): mixed
    {
        return $this->stream;
    }

    public function stream_set_option(): bool
    {
        return false;
    }

    public function url_stat(): bool
    {
        return false;
    }
}
