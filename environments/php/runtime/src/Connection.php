<?php

// One client's HTTP connection: its requests in order, and when it is over.

declare(strict_types=1);

namespace Fissile;

final class Connection extends Client
{
    private const IDLE_SECONDS = 300;
    private const LINGER_SECONDS = 2;

    private readonly RequestParser $parser;
    private bool $waiting = false;
    private bool $closing = false;
    private bool $refused = false;

    public function __construct(Socket $socket, string $peer, private readonly Runtime $runtime)
    {
        parent::__construct($socket, $peer);
        $this->parser = new RequestParser($socket);
    }

    /** Hands over the requests that have arrived, each when the one before has been answered. */
    public function advance(): Client
    {
        while (!$this->waiting && !$this->closing && !$this->socket->isSending()
            && $this->socket->input !== '') {
            try {
                $request = $this->parser->next();
            } catch (Refusal $refusal) {
                $this->socket->send($refusal->answer()->encode(false, false));
                $this->closing = $this->refused = true;
                break;
            }
            if ($request === null) {
                return $this;
            }
            if ($this->runtime->opensLink($request)) {
                $this->socket->send(Link::ACCEPTED);
                $link = new Link($this->socket, $this->peer, $this->runtime->call(...));
                $link->draining = $this->draining;
                return $link->advance();
            }
            $request->peer = $this->peer;
            $this->waiting = true;
            $this->runtime->handle($request, fn (Answer $answer) => $this->send($request, $answer));
        }
        if ($this->refused && !$this->socket->isSending()) {
            // Closing with unread input resets the connection, and the client may lose the answer.
            $this->socket->input = '';
            @stream_socket_shutdown($this->socket->stream, STREAM_SHUT_WR);
        }
        return $this;
    }

    public function wantsInput(): bool
    {
        return !$this->socket->ended && !$this->waiting && !$this->socket->isSending();
    }

    public function isIdle(): bool
    {
        return !$this->waiting && !$this->socket->isSending() && $this->socket->input === ''
            && !$this->parser->isInBody;
    }

    public function isOver(): bool
    {
        if ($this->waiting) {
            return false;
        }
        $silence = time() - $this->socket->lastActive;
        return match (true) {
            $silence > self::IDLE_SECONDS => true,
            $this->socket->isSending() => false,
            $this->socket->ended, $this->draining && $this->isIdle() => true,
            $this->refused => $silence > self::LINGER_SECONDS,
            default => $this->closing,
        };
    }

    private function send(Request $request, Answer $answer): void
    {
        $this->waiting = false;
        $this->closing = $this->draining || !$request->keepsAlive();
        $this->socket->send($answer->encode($request->method === 'HEAD', !$this->closing));
    }
}
