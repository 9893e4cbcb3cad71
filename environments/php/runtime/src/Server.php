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

    /** @var array<int, Client> */
    private array $connections = [];
    private bool $stopping = false;
    private bool $hasChildEnded = false;
    /** Signals and workers write to the bell, which ends the wait. */
    private readonly Socket $bell;
    private readonly Socket $rung;

    /** @param ?resource $listener */
    private function __construct(private mixed $listener, private readonly Runtime $runtime)
    {
        [$this->bell, $this->rung] = Socket::pair();
        pcntl_async_signals(true);
        foreach ([SIGTERM, SIGINT, SIGCHLD] as $signal) {
            pcntl_signal($signal, function (int $signal): void {
                $this->stopping = $this->stopping || $signal !== SIGCHLD;
                $this->hasChildEnded = $this->hasChildEnded || $signal === SIGCHLD;
                @fwrite($this->bell->stream, '!');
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
            if ($this->runtime->successor) {
                $this->giveWay(...$this->runtime->successor);
            }
            $isFull = count($this->connections) >= self::MAX_CONNECTIONS;
            $deadline = hrtime(true) + ($isFull ? 1 : self::WAKE_SECONDS) * 1_000_000_000;
            foreach ($this->runtime->supervisors() as $supervisor) {
                if ($supervisor->dispatch()) {
                    if ($assignment = $supervisor->fork($this->bell)) {
                        $this->leaveToParent();
                        return $assignment;
                    }
                    // The worker needs its calls. Or else they have failed, and more may be behind.
                    $deadline = 0;
                }
                $deadline = min($deadline, $supervisor->deadline());
            }
            foreach ($this->connections as $id => $connection) {
                $connection->socket->flush();
                if ($connection->isOver()) {
                    $this->drop($id);
                    // A call in turn may have waited for it.
                    $deadline = 0;
                }
            }
            if (!$this->listener && !$this->connections) {
                $this->runtime->stop();
                exit(0);
            }
            $this->wait($deadline);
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
            $this->connections[$id] = $connection->advance();
        }
    }

    /** The listener closes before the reply, or the platform could take it for the command's. */
    private function giveWay(Command $command, \Closure $reply): never
    {
        if ($this->listener) {
            fclose($this->listener);
        }
        $reply();
        array_map($this->drop(...), array_keys($this->connections));
        $command->run();
    }

    /** In the sets, a worker's key is its process ID negated, so that no connection has it. */
    private function wait(int $deadline): void
    {
        $read = ['bell' => $this->rung->stream];
        $write = $sockets = [];
        if ($this->listener && $this->runtime->isWarm() && $this->makeRoom()) {
            $read['listener'] = $this->listener;
        }
        foreach ($this->connections as $id => $connection) {
            $sockets[$id] = $connection->socket;
            if ($connection->wantsInput()) {
                $read[$id] = $connection->socket->stream;
            }
        }
        $workers = $this->runtime->workers();
        foreach ($workers as $process => $worker) {
            $sockets[-$process] = $worker->socket;
            if (!$worker->isQuiet) {
                $read[-$process] = $worker->socket->stream;
            }
        }
        foreach ($sockets as $id => $socket) {
            if ($socket->isSending()) {
                $write[$id] = $socket->stream;
            }
        }
        $microseconds = max(0, intdiv($deadline - hrtime(true), 1000) + 1);
        if (@stream_select($read, $write, $none, 0, $microseconds) === false) {
            return;
        }
        foreach ($write as $id => $_) {
            $sockets[$id]->resume();
        }
        foreach ($read as $id => $_) {
            ($this->connections[$id] ?? null)?->socket->receive();
        }
        if ($hasRung = isset($read['bell'])) {
            $this->rung->receive();
            $this->rung->input = '';
        }
        $now = hrtime(true);
        foreach ($workers as $process => $worker) {
            $worker->advance(isset($read[-$process]) || ($hasRung && $worker->isQuiet), $now);
        }
        if ($this->hasChildEnded) {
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
        $this->connections[$id]->close();
        unset($this->connections[$id]);
    }

    /** As process 1, this also collects the orphans of the function's child processes. */
    private function reap(): void
    {
        $this->hasChildEnded = false;
        while (($process = pcntl_waitpid(-1, $status, WNOHANG)) > 0) {
            ($this->runtime->workers()[$process] ?? null)?->reaped($status);
        }
    }

    private function leaveToParent(): void
    {
        pcntl_signal(SIGCHLD, SIG_DFL);
        // A signal to the whole group must not end a call. Unlike SIG_IGN, a handler is not
        // passed on to the programs that the function starts.
        $worker = posix_getpid();
        $spareWorker = static function (int $signal) use ($worker): void {
            // A process that the function has forked ends as any other would.
            if (posix_getpid() !== $worker && $signal !== SIGPIPE) {
                pcntl_signal($signal, SIG_DFL);
                posix_kill(posix_getpid(), $signal);
            }
        };
        foreach ([SIGTERM, SIGINT, SIGPIPE] as $signal) {
            pcntl_signal($signal, $spareWorker);
        }
        Native::closeAllOnExec();
        if ($this->listener) {
            fclose($this->listener);
        }
        array_map($this->drop(...), array_keys($this->connections));
        $this->rung->close();
        foreach ($this->runtime->workers() as $worker) {
            $worker->socket->close();
        }
    }
}
