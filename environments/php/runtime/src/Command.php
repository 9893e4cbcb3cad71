<?php

// A server of the user's own, from a Procfile, which takes the runtime's place.

declare(strict_types=1);

namespace Fissile;

final class Command
{
    /**
     * @param non-empty-list<string> $words
     * @param array<string, string> $variables
     */
    public function __construct(
        private readonly array $words,
        private readonly string $folder,
        private readonly array $variables,
    ) {
        if (!is_dir($folder)) {
            throw new Refusal(500, "The command's folder \"$folder\" does not exist.");
        }
    }

    public function run(): never
    {
        $variables = $this->variables + getenv();
        $variables['PATH'] = implode(':', [
            dirname(PHP_BINARY),
            Package::vendorFolder($this->folder) . '/bin',
            $variables['PATH'] ?? '/usr/bin:/bin',
        ]);
        chdir($this->folder);
        // PHP ignores it, which would outlast the exec.
        pcntl_signal(SIGPIPE, SIG_DFL);
        Native::closeAllOnExec();
        $words = [...str_contains($this->words[0], '/') ? [] : ['/usr/bin/env'], ...$this->words];
        @pcntl_exec($words[0], array_slice($words, 1), $variables);
        Interpreter::fail("Cannot start $words[0]: " . pcntl_strerror(pcntl_get_last_error()));
    }
}
