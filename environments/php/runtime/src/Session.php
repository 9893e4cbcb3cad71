<?php

// Ties PHP's sessions to a call: on the command line they last as long as the process.

declare(strict_types=1);

namespace Fissile;

final class Session
{
    private static bool $wasUsed = false;

    /** Forgets the session of the call before, which may be another client's. */
    public static function reset(): void
    {
        if (!function_exists('session_id')) {
            return;
        }
        if (session_status() === PHP_SESSION_ACTIVE) {
            session_abort();
        }
        // Once it has had an ID, PHP does not look at the cookie again.
        self::$wasUsed = self::$wasUsed || session_id() !== '';
        if (self::$wasUsed) {
            $offered = $_COOKIE[session_name()] ?? '';
            session_id(is_string($offered) ? $offered : '');
        }
        unset($_SESSION);
    }

    /** Saves the session, and sends its cookie if the client does not have it. */
    public static function close(): void
    {
        if (!isset($_SESSION) || !function_exists('session_id')) {
            return;
        }
        session_write_close();
        $id = session_id();
        // Symfony sends the cookie itself.
        $sent = '/^(?i:Set-Cookie): ' . preg_quote(session_name() . "=$id", '/') . '(;|$)/';
        $isKnown = $id === ($_COOKIE[session_name()] ?? '') || preg_grep($sent, headers_list());
        if ($id && !$isKnown && ini_get('session.use_cookies')) {
            $options = session_get_cookie_params();
            $options['expires'] = $options['lifetime'] ? time() + $options['lifetime'] : 0;
            Headers::addCookie(session_name(), rawurlencode($id), $options);
        }
    }
}
