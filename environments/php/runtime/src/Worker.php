<?php

// The process that runs user code: every call of a function, or one run of a script.

declare(strict_types=1);

namespace Fissile;

final class Worker
{
    public static self $current;

    private readonly EntryPoint $entryPoint;
    private readonly Output $output;
    private readonly Context $context;
    private readonly Channel $channel;
    private bool $isLoading = true;
    private ?Call $call = null;
    /** The setting, while `uncaught` has turned it off. */
    private string|false $logErrors = false;

    private function __construct(private readonly Assignment $assignment)
    {
        $this->entryPoint = $assignment->entryPoint;
        $this->channel = $assignment->channel;
        foreach ($assignment->variables as $name => $value) {
            putenv("$name=$value");
        }
        $site = $this->entryPoint->site;
        foreach (array_diff_key($site->defaults ?? [], getenv()) as $name => $value) {
            putenv("$name=$value");
        }
        if ($site) {
            Native::leaveCommandLine();
        }
        foreach ($this->entryPoint->settings as $name => $value) {
            ini_set($name, $value);
        }
        $_ENV = getenv();
        $_SERVER = ['SCRIPT_FILENAME' => $this->entryPoint->file] + ($site ? [] : ['argv' => []])
            + $_ENV;
        $this->context = new Context($_SERVER, $this->entryPoint);
        $this->output = new Output($this->ended(...));
        register_shutdown_function($this->ending(...));
        error_clear_last();
    }

    public static function start(Assignment $assignment): void
    {
        self::$current = new self($assignment);
    }

    /** Does all that comes before the user's file is included, and returns what to include. */
    public function prepare(): string
    {
        $file = $this->entryPoint->file;
        $isScript = $this->entryPoint->function === null;
        @chdir($isScript ? dirname($file) : $this->entryPoint->package->project);
        Dependencies::register($this->entryPoint);
        $included = SourceText::includePath($file);
        if ($this->assignment->checkOnly) {
            Syntax::check($included);
            $this->loaded(isLast: true);
            exit(0);
        }
        if ($isScript) {
            $this->loaded();
            $call = $this->nextForScript();
            if ($context = $this->begin($call, isLast: true) ?? exit(0)) {
                $GLOBALS['context'] = $context;
                // Scripts written for Fission use these two by name.
                $GLOBALS['request'] = $context['request'];
                $GLOBALS['logger'] = $context['logger'];
            }
            PhpWrapper::install(substr($call->payload, $call->count));
        }
        return $included;
    }

    /** After the user's file has been included. A script is answered as its process ends. */
    public function serve(): void
    {
        if ($this->entryPoint->function === null) {
            return;
        }
        try {
            $function = $this->entryPoint->callable();
        } catch (Refusal $refusal) {
            $this->fail($refusal->getMessage());
            exit(1);
        }
        $this->loaded();
        while (true) {
            $context = $this->begin($this->channel->next(), isLast: false);
            if ($context !== null) {
                $this->invoke($function, $context);
            }
        }
    }

    /** An exception is leaving the user's file. `reportFatalError` logs it, so PHP need not. */
    public function uncaught(): void
    {
        $handler = set_exception_handler(null);
        restore_exception_handler();
        if (Log::$isMarked && $this->call && !$handler && !ini_get('error_log')) {
            $this->logErrors = ini_set('log_errors', '0');
        }
    }

    /** A static file runs none of the user's code, so the process is still fresh after it. */
    private function nextForScript(): Frame
    {
        $site = $this->entryPoint->site;
        while (true) {
            $call = $this->channel->next();
            $request = $site ? Request::ofCall($call, $this->channel->origin) : null;
            if (!$request || !$answer = StaticFile::answer($site->folder, $request)) {
                return $call;
            }
            $this->answer($answer, isLast: false);
        }
    }

    /** @param array<string, mixed> $context */
    private function invoke(callable $function, array $context): void
    {
        try {
            $this->call->collect($function($context));
            Session::close();
            $answer = $this->call->answer($this->output->take());
            // What a header callback has printed would begin the next answer.
            Log::write($this->output->take());
        } catch (\Throwable $error) {
            Log::write($this->output->take());
            $answer = $this->failure($error);
        }
        if (!$this->answer($answer, isLast: false)) {
            exit(0);
        }
    }

    /** @return ?array<string, mixed> The context, or null if the request has been refused. */
    private function begin(Frame $call, bool $isLast): ?array
    {
        // A limit that the function has set is for each call, and not for the life of the worker.
        if ($seconds = (int) ini_get('max_execution_time')) {
            set_time_limit($seconds);
        }
        try {
            $request = Log::$request = Request::ofCall($call, $this->channel->origin);
            $context = $this->context->for($request);
            $this->call = new Call(
                $context['response'] ?? null,
                $this->entryPoint,
                $this->context->psr7,
                $request->method === 'HEAD',
            );
            return $context;
        } catch (Refusal $refusal) {
            $this->answer($refusal->answer(), $isLast);
        } catch (\Throwable $error) {
            $this->answer($this->failure($error), $isLast);
        }
        return null;
    }

    /** The first shutdown function. Destructors come later, and close the response's stream. */
    private function ending(): void
    {
        ini_set('memory_limit', '-1');
        if ($this->logErrors !== false) {
            ini_set('log_errors', $this->logErrors);
        }
        if ($this->reportFatalError()) {
            return;
        }
        $this->call?->collect(null);
        register_shutdown_function(function (): void {
            $this->call?->collect(null);
            Session::close();
        });
    }

    /** The last code to run, after all that the user's shutdown functions and destructors print. */
    private function ended(string $printed): void
    {
        if ($this->reportFatalError() || (!$this->call && !$this->isLoading)) {
            Log::write($printed);
            Log::endCall();
        } elseif ($this->isLoading) {
            $this->fail(trim("{$this->entryPoint->file} called exit while it loaded. $printed"));
        } else {
            try {
                $answer = $this->call->answer($printed);
            } catch (\Throwable $error) {
                $answer = $this->failure($error);
            }
            $this->answer($answer, isLast: true);
        }
    }

    /** PHP's own report of it has no request id. */
    private function reportFatalError(): bool
    {
        $error = FatalError::last();
        if ($error === null) {
            return false;
        }
        if ($this->isLoading) {
            $this->fail($error, isLogged: true);
        } elseif ($this->call) {
            if (Log::$isMarked) {
                Log::error($this->entryPoint->package->withUserNames($error));
            }
            $this->answer(Answer::failure(), isLast: true);
        }
        return true;
    }

    private function failure(\Throwable $error): Answer
    {
        Log::error($this->entryPoint->package->withUserNames("Uncaught $error"));
        return Answer::failure();
    }

    private function loaded(bool $isLast = false): void
    {
        Log::write($this->output->take());
        Log::endCall();
        $this->isLoading = false;
        $this->send(new Frame(Frame::LOADED, flags: $isLast ? Frame::LAST : 0));
        if (!$this->channel->isOurs()) {
            exit(0);
        }
    }

    private function fail(string $cause, bool $isLogged = false): void
    {
        $cause = $this->entryPoint->package->withUserNames($cause);
        if (!$isLogged) {
            Log::error($cause);
        }
        $this->isLoading = false;
        $this->send(new Frame(Frame::LOAD_FAILED, 0, $cause));
    }

    /** False in a process that the function has forked, which does not answer. */
    private function answer(Answer $answer, bool $isLast): bool
    {
        $this->call = null;
        Log::endCall();
        if (!$this->channel->isOurs()) {
            return false;
        }
        Uploads::remove();
        $this->channel->answer($answer, $isLast);
        return true;
    }

    private function send(Frame $frame): void
    {
        if ($this->channel->isOurs()) {
            $this->channel->send($frame);
        }
    }
}
