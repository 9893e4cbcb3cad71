<?php

// The status and the headers that user code has set for the answer in progress.

declare(strict_types=1);

namespace Fissile;

final class Headers
{
    public static int $status = 200;
    /** Of `header_register_callback`. */
    public static ?\Closure $callback = null;
    /** @var array<string, list<array{string, string}>> By the name in lower case. */
    private static array $fields = [];

    public static function reset(): void
    {
        [self::$status, self::$fields, self::$callback] = [200, [], null];
    }

    public static function set(string $name, string $value, bool $replace = true): void
    {
        Answer::checkHeader($name, $value);
        if ($replace) {
            self::remove($name);
        }
        self::$fields[strtolower($name)][] = [$name, $value];
    }

    public static function remove(?string $name): void
    {
        if ($name === null) {
            self::$fields = [];
        } else {
            unset(self::$fields[strtolower($name)]);
        }
    }

    /** Sets the content type unless user code has. It is the runtime's own, and needs no check. */
    public static function defaultType(string $type): void
    {
        self::$fields['content-type'] ??= [['Content-Type', $type]];
    }

    /** @return list<array{string, string}> */
    public static function all(): array
    {
        return array_merge(...array_values(self::$fields));
    }

    /** @param array<string, mixed> $options As those of `setcookie`. */
    public static function addCookie(string $name, string $value, array $options): void
    {
        $options = array_change_key_case($options);
        $expires = (int) ($options['expires'] ?? 0);
        if ($name === '' || strpbrk($name, '=') || strpbrk($name . $value, ",; \t\r\n\v\f")) {
            throw new \ValueError("The name or the value of the cookie \"$name\" is not valid");
        }
        [$value, $expires] = $value === '' ? ['deleted', 1] : [$value, $expires];
        $cookie = "$name=$value";
        if ($expires > 0) {
            $age = max(0, $expires - time());
            $cookie .= '; expires=' . gmdate('D, d M Y H:i:s', $expires) . " GMT; Max-Age=$age";
        }
        foreach (['path', 'domain', 'SameSite'] as $attribute) {
            $text = (string) ($options[strtolower($attribute)] ?? '');
            if (str_contains($text, ';')) {
                throw new \ValueError("The $attribute of the cookie \"$name\" holds a semicolon");
            }
            $cookie .= $text === '' ? '' : "; $attribute=$text";
        }
        foreach (['secure', 'HttpOnly'] as $flag) {
            $cookie .= empty($options[strtolower($flag)]) ? '' : "; $flag";
        }
        self::set('Set-Cookie', $cookie, replace: false);
    }
}
