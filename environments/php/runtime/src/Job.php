<?php

// A call as the server holds it: unparsed, with where its answer goes.

declare(strict_types=1);

namespace Fissile;

final class Job
{
    /** Nobody wants the answer, so it need not begin. */
    public bool $isCancelled = false;
    public bool $isAnnounced = false;

    /** @param \Closure(Answer, self): void $reply */
    public function __construct(
        public readonly Frame $call,
        public readonly string $origin,
        private readonly \Closure $reply,
        public readonly ?Link $link = null,
    ) {
    }

    /** @param \Closure(Answer): void $reply */
    public static function of(Request $request, \Closure $reply): self
    {
        $head = "$request->method $request->target\r\n$request->lines";
        $call = new Frame(Frame::CALL, 0, $head . $request->body, strlen($head));
        return new self($call, self::origin($request->peer, $request->version), $reply);
    }

    /** What the calls of one connection share. `Request::ofCall` reads it. */
    public static function origin(string $peer, string $version, string $constants = ''): string
    {
        return "$peer $version $constants";
    }

    public function answer(Answer $answer): void
    {
        ($this->reply)($answer, $this);
    }
}
