<?php

// One call over a link of the server's own, so that a function's first finds the code compiled.

declare(strict_types=1);

namespace Fissile;

final class Rehearsal
{
    public readonly Supervisor $supervisor;
    private readonly Socket $router;
    private readonly Link $link;

    public function __construct()
    {
        $package = Package::open(dirname(__DIR__) . '/rehearsal.php', '');
        $this->supervisor = new Supervisor(EntryPoint::find($package, 'rehearse'), [], 1, null);
        [$this->router, $socket] = Socket::pair();
        $call = fn (string $uid, Job $job) => $this->supervisor->call($job);
        $this->link = new Link($socket, '127.0.0.1', $call);
        $head = "POST /\r\nHost: localhost\r\n";
        $socket->input = (new Frame(Frame::CONSTANTS))->encode()
            . (new Frame(Frame::CALL, 0, $head, strlen($head)))->encode();
        $this->link->advance();
        $this->supervisor->retire();
    }

    /** Ends the process if the call has failed. */
    public function isOver(): bool
    {
        if (!$this->supervisor->isOver()) {
            return false;
        }
        $this->link->socket->flush();
        $this->router->receive();
        return (Frame::take($this->router->input)[0] ?? null)?->status === 200
            || Interpreter::fail('The runtime cannot start: its rehearsal failed.');
    }
}
