<?php

// In place of PHP's own, which writes to standard error where no mark can be added.

declare(strict_types=1);

use Fissile\Log;

function error_log(
    string $message,
    int $message_type = 0,
    ?string $destination = null,
    ?string $additional_headers = null,
): bool {
    if ($message_type === 1) {
        $subject = 'PHP error_log message';
        return mail($destination ?? '', $subject, $message, $additional_headers ?? '');
    }
    if ($message_type === 2) {
        throw new ValueError('TCP/IP option is not available for error logging');
    }
    if ($message_type === 3) {
        return file_put_contents($destination ?? '', $message, FILE_APPEND) !== false;
    }
    $file = $message_type === 4 ? '' : (string) ini_get('error_log');
    if ($file === 'syslog') {
        return syslog(LOG_NOTICE, $message);
    }
    // As in PHP, what is not a file that can be written means standard error.
    $isFile = $file !== '' && !str_contains($file, '://');
    $dated = fn () => date('[d-M-Y H:i:s e] ') . "$message\n";
    if (!$isFile || @file_put_contents($file, $dated(), FILE_APPEND) === false) {
        Log::record($message);
    }
    return true;
}
