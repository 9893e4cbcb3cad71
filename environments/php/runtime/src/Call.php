<?php

// Makes one answer of what user code has returned, written and printed.

declare(strict_types=1);

namespace Fissile;

use Psr\Http\Message\ResponseInterface;

final class Call
{
    private const JSON = JSON_THROW_ON_ERROR | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE;

    private ?ResponseInterface $returned = null;
    private string $body = '';
    private ?string $type = null;

    /** A front controller has neither a response nor `$psr7`. */
    public function __construct(
        private readonly ?ResponseInterface $response,
        private readonly EntryPoint $entryPoint,
        private readonly ?Psr7 $psr7,
        private readonly bool $isHead,
    ) {
        if ($entryPoint->function === null) {
            $this->type = (ini_get('default_mimetype') ?: 'text/html')
                . '; charset=' . (ini_get('default_charset') ?: 'UTF-8');
        }
    }

    public function collect(mixed $result): void
    {
        $this->returned = $result instanceof ResponseInterface ? $result : null;
        $this->body = $this->psr7?->body($this->returned ?? $this->response) ?? '';
        if ($this->body !== '' || $this->returned) {
            return;
        }
        if (is_array($result) || $result instanceof \JsonSerializable
            || $result instanceof \stdClass) {
            $this->body = json_encode($result, self::JSON);
            $this->type = 'application/json';
        } elseif (is_string($result)) {
            $this->body = $result;
        } elseif (is_object($result)) {
            $type = get_debug_type($result);
            Log::write("The function wrote nothing and returned a $type, which is not an answer.");
        }
    }

    public function answer(string $printed): Answer
    {
        if ($this->body === '') {
            $this->body = $printed;
        } else {
            Log::write($printed);
        }
        if ($this->body === '' && $this->entryPoint->function === null && !Headers::all()
            && function_exists('handler')) {
            $file = $this->entryPoint->package->withUserNames($this->entryPoint->file);
            Log::write("$file ran as a script and printed nothing. To call its function, use the "
                . "entry point $file::handler.");
        }
        foreach ($this->returned?->getHeaders() ?? [] as $name => $values) {
            foreach (array_values($values) as $index => $value) {
                $replace = $index === 0 && strcasecmp((string) $name, 'Set-Cookie') !== 0;
                Headers::set((string) $name, (string) $value, $replace);
            }
        }
        if ($this->type !== null) {
            Headers::defaultType($this->type);
        }
        $status = $this->returned?->getStatusCode() ?? 200;
        Headers::$status = $status === 200 ? Headers::$status : $status;
        // Taken first: if it exits, the answer is made again.
        [$callback, Headers::$callback] = [Headers::$callback, null];
        $callback?->__invoke();
        $status = Headers::$status;
        $reason = $this->reasonFor($status);
        return Answer::of($status, Headers::all(), $this->body, $reason, $this->isHead);
    }

    private function reasonFor(int $status): string
    {
        $response = $this->returned ?? $this->response;
        if ($response === null) {
            return '';
        }
        if ($response->getStatusCode() !== $status && $status >= 200 && $status <= 599) {
            $response = $response->withStatus($status);
        }
        return $response->getReasonPhrase();
    }
}
