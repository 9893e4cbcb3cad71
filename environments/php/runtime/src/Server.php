<?php

// The event loop: connections, workers and signals. It runs no user code.

declare(strict_types=1);

namespace Fissile;

final class Server
{
    /** `select` takes descriptors below 1024, and workers need some. */
    private const MAX_CONNECTIONS = 800;
    /** Bounds the delay of a signal that comes just as `select` begins, and of idle timeouts. */
    private const WAKE_SECONDS = 5;

    /** @var array<int, Connection> */
    private array $connections = [];
    private bool $stopping = false;
    private readonly Socket $signalled;
    private readonly Socket $signaller;

    /** @param ?resource $listener */
    private function __construct(private mixed $listener, private readonly Runtime $runtime)
    {
        [$this->signalled, $this->signaller] = array_map(
            fn ($end) => new Socket($end),
            stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0),
        );
        pcntl_async_signals(true);
        foreach ([SIGTERM, SIGINT, SIGCHLD] as $signal) {
            pcntl_signal($signal, function (int $signal): void {
                $this->stopping = $this->stopping || $signal !== SIGCHLD;
                @fwrite($this->signaller->stream, '!');
            });
        }
    }

    public static function fromEnvironment(): self
    {
        $runtime = new Runtime(
            getenv('USERFUNCVOL') ?: '/userfunc',
            Interpreter::takeVariable('FISSILE_SPECIALIZE_KEY'),
            getenv('FISSILE_SHARED') === '1',
        );
        // A rehearsal gains nothing for a load that is waiting already.
        if (Interpreter::takeVariable('FISSILE_AWAITED') === '') {
            $runtime->rehearse();
        }
        return new self(Listener::open(), $runtime);
    }

    /** Returns only in a worker that has just been forked. */
    public function run(): Assignment
    {
        while (true) {
            $this->advance();
            if (!$this->listener && !$this->connections) {
                $this->runtime->stop();
                exit(0);
            }
            $isFull = count($this->connections) >= self::MAX_CONNECTIONS;
            $patience = $isFull ? 1 : self::WAKE_SECONDS;
            foreach ($this->runtime->supervisors() as $supervisor) {
                if ($supervisor->needsWorker()) {
                    if ($assignment = $supervisor->fork()) {
                        $this->leaveToParent();
                        return $assignment;
                    }
                    // A fork that failed has answered requests, and more may be behind those.
                    $patience = 0;
                }
            }
            $this->wait($patience);
        }
    }

    private function advance(): void
    {
        if ($this->stopping && $this->listener) {
            $this->accept();
            fclose($this->listener);
            $this->listener = null;
            foreach ($this->connections as $connection) {
                $connection->socket->receive();
                $connection->drain();
            }
        }
        foreach ($this->connections as $id => $connection) {
            $connection->advance();
            if ($connection->isOver()) {
                $this->drop($id);
            }
        }
    }

    private function wait(int $seconds): void
    {
        $read = ['signal' => $this->signalled->stream];
        $write = $sockets = [];
        if ($this->listener && $this->runtime->isWarm && $this->makeRoom()) {
            $read['listener'] = $this->listener;
        }
        foreach ($this->connections as $id => $connection) {
            $sockets[$id] = $connection->socket;
            if ($connection->wantsInput()) {
                $read[$id] = $connection->socket->stream;
            }
        }
        foreach ($this->runtime->supervisors() as $id => $supervisor) {
            if ($supervisor->socket) {
                $sockets["worker $id"] = $supervisor->socket;
                $read["worker $id"] = $supervisor->socket->stream;
            }
        }
        foreach ($sockets as $id => $socket) {
            if ($socket->isSending()) {
                $write[$id] = $socket->stream;
            }
        }
        if (!@stream_select($read, $write, $none, $seconds)) {
            return;
        }
        foreach (array_intersect_key($sockets, $write) as $socket) {
            $socket->flush();
        }
        foreach (array_intersect_key($sockets, $read) as $socket) {
            $socket->receive();
        }
        foreach ($this->runtime->supervisors() as $supervisor) {
            $supervisor->advance();
        }
        if (isset($read['signal'])) {
            $this->reap();
        }
        if (isset($read['listener'])) {
            $this->accept();
        }
    }

    private function accept(): void
    {
        while (count($this->connections) < self::MAX_CONNECTIONS
            && $stream = @stream_socket_accept($this->listener, 0, $peer)) {
            $address = Listener::address((string) $peer);
            $socket = new Socket($stream);
            $socket->receive();
            $this->connections[(int) $stream] = new Connection($socket, $address, $this->runtime);
        }
    }

    /** Whether another connection fits, if need be in place of one that has been idle a while. */
    private function makeRoom(): bool
    {
        if (count($this->connections) < self::MAX_CONNECTIONS) {
            return true;
        }
        foreach ($this->connections as $id => $connection) {
            if ($connection->isIdle() && $connection->socket->lastActive < time() - 1) {
                $this->drop($id);
                return true;
            }
        }
        return false;
    }

    private function drop(int $id): void
    {
        $this->connections[$id]->socket->close();
        unset($this->connections[$id]);
    }

    /** As process 1, this also collects the orphans of the function's child processes. */
    private function reap(): void
    {
        $this->signalled->receive();
        $this->signalled->input = '';
        while (($process = pcntl_waitpid(-1, $status, WNOHANG)) > 0) {
            foreach ($this->runtime->supervisors() as $supervisor) {
                $supervisor->reaped($process, $status);
            }
        }
    }

    private function leaveToParent(): void
    {
        pcntl_signal(SIGCHLD, SIG_DFL);
        // A signal to the whole group must not end a call. Unlike SIG_IGN, a handler is not
        // passed on to the programs that the function starts.
        foreach ([SIGTERM, SIGINT] as $signal) {
            pcntl_signal($signal, static fn () => null);
        }
        if ($this->listener) {
            fclose($this->listener);
        }
        array_map($this->drop(...), array_keys($this->connections));
        $this->signalled->close();
        $this->signaller->close();
        foreach ($this->runtime->supervisors() as $supervisor) {
            $supervisor->socket?->close();
        }
    }
}
