<?php

// The request to load a function, parsed from the body of a specialize call.

declare(strict_types=1);

namespace Fissile;

final class Specialization
{
    /** @param array<string, string> $variables */
    private function __construct(
        public readonly string $location,
        public readonly string $entryPoint,
        public readonly string $fileName,
        public readonly string $uid,
        public readonly array $variables,
        public readonly ?CallKey $key,
        public readonly int $slots,
        public readonly bool $slotsDefault,
        public readonly bool $logMarks,
        public readonly ?Command $command,
    ) {
    }

    public static function parse(string $body, int $version, string $codeFolder): self
    {
        try {
            $json = $version === 1 && trim($body) === '' ? '{}' : $body;
            $fields = json_decode($json, flags: JSON_THROW_ON_ERROR);
        } catch (\JsonException $error) {
            throw new Refusal(400, "The specialize request is not JSON: {$error->getMessage()}.");
        }
        if (!is_object($fields)) {
            throw new Refusal(400, 'The specialize request is not a JSON object.');
        }
        $location = $version > 1 ? self::member($fields, 'filepath', '') : 'user';
        if ($location === '') {
            throw new Refusal(400, 'The specialize request has no "filepath".');
        }
        $variables = (array) self::member($fields, 'env', new \stdClass());
        foreach ($variables as $name => $value) {
            if (!preg_match('/^[^=]+$/D', (string) $name) || !is_string($value)
                || str_contains($name . $value, "\0")) {
                throw new Refusal(400, "\"$name\" in \"env\" is not a valid variable.");
            }
        }
        $key = self::member($fields, 'key', '');
        $words = self::member($fields, 'command', []);
        if ($words !== array_filter($words, is_string(...))) {
            throw new Refusal(400, '"command" in the specialize request is not a list of strings.');
        }
        return new self(
            $location[0] === '/' ? $location : "$codeFolder/$location",
            trim(self::member($fields, 'functionName', '')),
            self::member($fields, 'fileName', ''),
            self::member(self::member($fields, 'FunctionMetadata', new \stdClass()), 'uid', ''),
            $variables,
            $key === '' ? null : new CallKey($key),
            self::member($fields, 'slots', 0),
            self::member($fields, 'slotsDefault', false),
            self::member($fields, 'logMarks', false),
            $words ? new Command($words, self::member($fields, 'directory', ''), $variables) : null,
        );
    }

    /** `$unset` is the value of a missing member, and also gives the type. */
    private static function member(object $fields, string $name, mixed $unset): mixed
    {
        $value = $fields->$name ?? $unset;
        if (gettype($value) !== gettype($unset)) {
            throw new Refusal(400, "\"$name\" in the specialize request has the wrong type.");
        }
        if (is_string($value) && str_contains($value, "\0")) {
            throw new Refusal(400, "\"$name\" in the specialize request holds a NUL character.");
        }
        return $value;
    }
}
