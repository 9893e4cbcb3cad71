<?php

// PHP's functions for the web, in place of those of its command line, which reach no client.

declare(strict_types=1);

use Fissile\Headers;
use Fissile\Input;
use Fissile\Native;
use Fissile\Uploads;

function header(string $header, bool $replace = true, int $response_code = 0): void
{
    if (preg_match('~^HTTP/\S+ +(\d+)~i', $header, $match)) {
        Headers::$status = (int) $match[1];
    } elseif (!str_contains($header, ':')) {
        trigger_error("header(): \"$header\" has no colon, and is not sent", E_USER_WARNING);
    } else {
        [$name, $value] = array_map(trim(...), explode(':', $header, 2));
        if (strcasecmp($name, 'Status') === 0) {
            Headers::$status = (int) $value;
        } else {
            Headers::set($name, $value, $replace);
        }
        $mayHaveLocation = Headers::$status === 201 || intdiv(Headers::$status, 100) === 3;
        if (strcasecmp($name, 'Location') === 0 && !$mayHaveLocation) {
            Headers::$status = 302;
        }
    }
    Headers::$status = $response_code ?: Headers::$status;
}

function header_remove(?string $name = null): void
{
    Headers::remove($name);
}

function header_register_callback(callable $callback): bool
{
    Headers::$callback = $callback(...);
    return true;
}

/** @return list<string> */
function headers_list(): array
{
    return array_map(fn (array $field) => implode(': ', $field), Headers::all());
}

function http_response_code(int $response_code = 0): int
{
    [$before, Headers::$status] = [Headers::$status, $response_code ?: Headers::$status];
    return $before;
}

// PHP's own take null for a string or a flag, and much code passes it.
function setcookie(
    string $name,
    ?string $value = '',
    array|int|null $expires_or_options = 0,
    ?string $path = '',
    ?string $domain = '',
    ?bool $secure = false,
    ?bool $httponly = false,
): bool {
    $value = rawurlencode($value ?? '');
    return setrawcookie($name, $value, $expires_or_options, $path, $domain, $secure, $httponly);
}

function setrawcookie(
    string $name,
    ?string $value = '',
    array|int|null $expires_or_options = 0,
    ?string $path = '',
    ?string $domain = '',
    ?bool $secure = false,
    ?bool $httponly = false,
): bool {
    Headers::addCookie($name, $value ?? '', is_array($expires_or_options)
        ? $expires_or_options
        : ['expires' => $expires_or_options] + compact('path', 'domain', 'secure', 'httponly'));
    return true;
}

function is_uploaded_file(string $filename): bool
{
    return Uploads::has($filename);
}

function move_uploaded_file(string $from, string $to): bool
{
    return Uploads::has($from) && rename($from, $to);
}

function filter_has_var(int $input_type, string $var_name): bool
{
    return isset(Input::of($input_type)[$var_name]);
}

function filter_input(
    int $type,
    string $var_name,
    ?int $filter = FILTER_DEFAULT,
    array|int|null $options = 0,
): mixed {
    if (filter_has_var($type, $var_name)) {
        return filter_var(Input::of($type)[$var_name], $filter ?? FILTER_DEFAULT, $options ?? 0);
    }
    $flags = is_array($options) ? $options['flags'] ?? 0 : $options;
    $ofFilter = (array) ($options['options'] ?? []);
    if (array_key_exists('default', $ofFilter)) {
        return $ofFilter['default'];
    }
    return $flags & FILTER_NULL_ON_FAILURE ? false : null;
}

function filter_input_array(
    int $type,
    array|int $options = FILTER_DEFAULT,
    bool $add_empty = true,
): array|false|null {
    $values = Input::of($type);
    return $values ? filter_var_array($values, $options, $add_empty) : null;
}

function php_sapi_name(): string
{
    return Native::$sapi;
}

function ob_get_level(): int
{
    return max(0, count(ob_list_handlers()) - 1);
}
