<?php

// What PHP has no function for. Without the FFI extension, these do nothing.

declare(strict_types=1);

namespace Fissile;

final class Native
{
    /** Its number is the same on all processors, and older C libraries have no function for it. */
    private const CLOSE_RANGE = 436;
    private const CLOSE_RANGE_CLOEXEC = 4;

    public static string $sapi = PHP_SAPI;
    private static ?\FFI $library = null;

    public static function close(int $descriptor): void
    {
        self::library()?->close($descriptor);
    }

    /** Keeps all that is open now from the programs that this process starts, or becomes. */
    public static function closeAllOnExec(): void
    {
        self::library()?->syscall(self::CLOSE_RANGE, 3, 0xffffffff, self::CLOSE_RANGE_CLOEXEC);
    }

    /** Frameworks that find `cli` in `PHP_SAPI` take a request for a console command. */
    public static function leaveCommandLine(): void
    {
        if (self::replaceConstant('PHP_SAPI', 'cgi-fcgi')) {
            self::$sapi = 'cgi-fcgi';
        }
    }

    /** @param string|resource $value Of the constant's type. A string must be a literal. */
    public static function replaceConstant(string $name, mixed $value): bool
    {
        $declaration = 'uintptr_t *zend_get_constant_str(const char *, size_t);';
        try {
            $engine = self::library() ? \FFI::cdef($declaration) : null;
        } catch (\FFI\Exception) {
            return false;
        }
        define("FISSILE_$name", $value);
        $find = fn (string $name) => $engine?->zend_get_constant_str($name, strlen($name));
        if (!$constant = $find($name)) {
            return false;
        }
        // A constant begins with the address of its value. A swap leaves each value one owner.
        $spare = $find("FISSILE_$name");
        [$constant[0], $spare[0]] = [$spare[0], $constant[0]];
        return true;
    }

    private static function library(): ?\FFI
    {
        return self::$library ??= extension_loaded('ffi') && ini_get('ffi.enable')
            ? \FFI::cdef('int close(int); long syscall(long, long, long, long);')
            : null;
    }
}
