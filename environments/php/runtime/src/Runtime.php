<?php

// What the executor talks to: health, specialization, and then the function.

declare(strict_types=1);

namespace Fissile;

final class Runtime
{
    private const SPECIALIZE_VERSIONS = ['/specialize' => 1, '/v2/specialize' => 2];
    private const STOP_SECONDS = 2;

    /** @var ?array{Command, \Closure(): void} What is to replace the runtime, and its reply. */
    public ?array $successor = null;
    private ?Rehearsal $rehearsal = null;
    private readonly ?string $authorization;
    private ?CallKey $key = null;
    /** @var array<string, Supervisor> By UID when shared. Otherwise the only one is under "". */
    private array $functions = [];
    /** @var array<int, Supervisor> Also those that are loading, or finishing their last calls. */
    private array $supervisors = [];
    /** @var list<array{Specialization, \Closure}> The first is being loaded. */
    private array $loads = [];

    public function __construct(
        private readonly string $codeFolder,
        string $key,
        private readonly bool $shared,
    ) {
        $this->authorization = $key === '' ? null : hash('sha256', "Bearer $key");
    }

    public function rehearse(): void
    {
        $this->rehearsal = new Rehearsal();
        $this->supervisors[] = $this->rehearsal->supervisor;
    }

    public function isWarm(): bool
    {
        if ($this->rehearsal?->isOver()) {
            $this->rehearsal = null;
        }
        return $this->rehearsal === null;
    }

    public function opensLink(Request $request): bool
    {
        return $this->key?->isIn($request, 'X-Fissile-Mux') ?? false;
    }

    /** @param \Closure(Answer): void $reply */
    public function handle(Request $request, \Closure $reply): void
    {
        $path = $request->path;
        $uid = $this->shared ? $request->header('X-Fission-Function-Uid') ?? '' : '';
        if ($version = self::SPECIALIZE_VERSIONS[$path] ?? 0) {
            $this->specialize($request, $version, $reply);
        } elseif ($this->key && !$this->key->isIn($request, 'X-Fissile-Key')) {
            $reply($path === '/healthz' && $request->method === 'GET'
                ? Answer::text(200, 'OK')
                : Answer::text(403, 'Only a router may call this instance.'));
        } elseif ($path === '/healthz' && $uid === '' && !isset($this->functions[''])) {
            $reply(Answer::text(200, 'OK'));
        } else {
            CallKey::removeFrom($request);
            $this->call($uid, Job::of($request, $reply));
        }
    }

    public function call(string $uid, Job $job): void
    {
        if ($supervisor = $this->functions[$this->shared ? $uid : ''] ?? null) {
            $supervisor->call($job);
        } else {
            $which = $this->shared ? " with the UID \"$uid\" (X-Fission-Function-Uid)" : '';
            $job->answer(Answer::text(503, "No function$which is loaded."));
        }
    }

    /** @return array<int, Supervisor> */
    public function supervisors(): array
    {
        foreach ($this->supervisors as $index => $supervisor) {
            if ($supervisor->isOver()) {
                unset($this->supervisors[$index]);
            }
        }
        return $this->supervisors;
    }

    /** @return array<int, WorkerProcess> By process. */
    public function workers(): array
    {
        $workers = [];
        foreach ($this->supervisors as $supervisor) {
            $workers += $supervisor->workers;
        }
        return $workers;
    }

    /** Gives the workers a moment for their destructors and shutdown functions. */
    public function stop(): void
    {
        $processes = array_keys($this->workers());
        array_map(fn (WorkerProcess $worker) => $worker->release(), $this->workers());
        $deadline = microtime(true) + self::STOP_SECONDS;
        while (($process = pcntl_waitpid(-1, $status, WNOHANG)) >= 0) {
            $processes = array_diff($processes, [$process]);
            if (microtime(true) > $deadline) {
                array_map(fn (int $process) => posix_kill($process, SIGKILL), $processes);
                return;
            }
            usleep(1000);
        }
    }

    private function specialize(Request $request, int $version, \Closure $reply): void
    {
        try {
            $this->authorize($request);
            $specialization = Specialization::parse($request->body, $version, $this->codeFolder);
        } catch (Refusal $refusal) {
            $reply($refusal->answer());
            return;
        }
        if (array_push($this->loads, [$specialization, $reply]) === 1) {
            $this->startLoad();
        }
    }

    private function authorize(Request $request): void
    {
        $offered = hash('sha256', $request->header('Authorization') ?? '');
        if ($this->authorization !== null && !hash_equals($this->authorization, $offered)) {
            throw new Refusal(401, "Specializing needs the instance's key as a bearer token.");
        }
        if ($this->authorization === null && !in_array($request->peer, ['127.0.0.1', '::1'], true)) {
            throw new Refusal(403, "Without a key, only the pod's own fetcher may specialize.");
        }
        if ($request->method !== 'POST') {
            throw new Refusal(405, 'Specializing needs POST.');
        }
    }

    private function startLoad(): void
    {
        [$specialization] = $this->loads[0];
        try {
            if ($this->functions && !$this->shared) {
                throw new Refusal(400, 'A function is already loaded.');
            }
            if ($this->shared && $specialization->uid === '') {
                throw new Refusal(400, 'A shared runtime needs "FunctionMetadata.uid".');
            }
            if ($specialization->command) {
                $this->giveWay($specialization->command);
                return;
            }
            if ($specialization->logMarks) {
                Log::mark();
            }
            $package = Package::open($specialization->location, $specialization->fileName);
            $entryPoint = EntryPoint::find($package, $specialization->entryPoint);
        } catch (Refusal $refusal) {
            $this->endLoad($refusal->answer());
            return;
        }
        $package->forgetCompiled();
        $widens = $entryPoint->site && $specialization->slotsDefault && !$this->shared;
        $this->supervisors[] = new Supervisor(
            $entryPoint,
            $specialization->variables,
            $this->shared ? 1 : ($widens ? Site::WORKERS : $specialization->slots),
            fn (Supervisor $loading, ?string $error) => $this->loaded($loading, $error, $widens),
        );
    }

    private function giveWay(Command $command): void
    {
        if ($this->shared) {
            throw new Refusal(400, "A Procfile's server needs an instance to itself, so its "
                . 'environment cannot be infinite.');
        }
        [, $reply] = $this->loads[0];
        $headers = [['X-Fissile-Variables', 'set'], ['X-Fissile-Offers', 'command']];
        $this->successor = [$command, fn () => $reply(Answer::text(200, 'Loaded.', $headers))];
    }

    private function loaded(Supervisor $supervisor, ?string $error, bool $widens): void
    {
        if ($error !== null) {
            $supervisor->retire();
            $this->endLoad(Answer::text(500, $error));
            return;
        }
        [$specialization] = $this->loads[0];
        $uid = $this->shared ? $specialization->uid : '';
        ($this->functions[$uid] ?? null)?->retire();
        $this->functions[$uid] = $supervisor;
        $headers = [['X-Fissile-Variables', 'set']];
        if ($specialization->key) {
            $this->key = $specialization->key;
            $headers[] = ['X-Fissile-Offers', 'key, mux'];
        }
        if ($widens) {
            $headers[] = ['X-Fissile-Slots', (string) Site::SLOTS];
        }
        $this->endLoad(Answer::text(200, 'Loaded.', $headers));
    }

    private function endLoad(Answer $answer): void
    {
        [, $reply] = array_shift($this->loads);
        $reply($answer);
        if ($this->loads) {
            $this->startLoad();
        }
    }
}
