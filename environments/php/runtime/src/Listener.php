<?php

// Opens the listening socket: the inherited one, or else a port.

declare(strict_types=1);

namespace Fissile;

final class Listener
{
    /** @return resource */
    public static function open(): mixed
    {
        $descriptor = Interpreter::takeVariable('FISSILE_LISTEN_FD');
        $listener = $descriptor === ''
            ? self::bind(getenv('RUNTIME_PORT') ?: '8888')
            : self::inherit($descriptor);
        stream_context_set_option($listener, 'socket', 'tcp_nodelay', true);
        stream_set_blocking($listener, false);
        return $listener;
    }

    /** The IP address in the name of a peer. One on a Unix socket is on this machine. */
    public static function address(string $peer): string
    {
        $isIp = preg_match('/^(?|\[::ffff:([\d.]+)\]|\[(.+)\]|([\d.]+)):\d+$/D', $peer, $match);
        return $isIp ? $match[1] : '127.0.0.1';
    }

    /** @return resource */
    private static function bind(string $port): mixed
    {
        if (!preg_match('/^\d{1,5}$/D', $port) || (int) $port > 65535) {
            Interpreter::fail("RUNTIME_PORT is \"$port\", which is not a port.");
        }
        $context = stream_context_create(['socket' => ['backlog' => 4096, 'ipv6_v6only' => false]]);
        $flags = STREAM_SERVER_BIND | STREAM_SERVER_LISTEN;
        return @stream_socket_server("tcp://[::]:$port", $code, $reason, $flags, $context)
            ?: @stream_socket_server("tcp://0.0.0.0:$port", $code, $reason, $flags, $context)
            ?: Interpreter::fail("Cannot listen on port $port: $reason");
    }

    /** @return resource */
    private static function inherit(string $descriptor): mixed
    {
        $listener = @fopen("php://fd/$descriptor", 'r+');
        if (!$listener || stream_socket_get_name($listener, false) === false) {
            Interpreter::fail("FISSILE_LISTEN_FD is \"$descriptor\", which is not a socket.");
        }
        // PHP made a duplicate. The original would keep the port open in every worker, and only
        // the C library can close it.
        Native::close((int) $descriptor);
        return $listener;
    }
}
