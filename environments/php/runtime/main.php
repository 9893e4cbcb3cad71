<?php

// Starts the runtime: `php main.php`. This process serves HTTP, and forks workers for user code.

declare(strict_types=1);

namespace Fissile;

require __DIR__ . '/src/Interpreter.php';

Interpreter::configure(__FILE__);
Interpreter::loadRuntime();

// Only a forked worker gets past `run`. The user's file is included from here, outside any
// function, so that its top-level variables are globals.
Worker::start(Server::fromEnvironment()->run());
try {
    require Worker::$current->prepare();
} catch (\Throwable $uncaught) {
    Worker::$current->uncaught();
    throw $uncaught;
}
Worker::$current->serve();
