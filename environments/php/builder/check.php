<?php

// Compiles the user's files without running them, and prints the folder of the project.

declare(strict_types=1);

namespace Fissile;

foreach (['FatalError', 'Interpreter', 'Package', 'Refusal', 'SourceText', 'Syntax'] as $class) {
    require __DIR__ . "/../runtime/src/$class.php";
}

/** @return \Generator<string> The .php files in and below a folder, less the dependencies. */
function ownFiles(string $folder, Package $package): \Generator
{
    $isProject = $folder === $package->project || is_file("$folder/composer.json");
    $vendor = $isProject ? realpath(Package::vendorFolder($folder)) : false;
    foreach (Package::entries($folder) as $name) {
        $path = "$folder/$name";
        if (is_link($path) || $path === $vendor) {
            continue;
        }
        if (is_dir($path)) {
            yield from ownFiles($path, $package);
        } elseif (Package::isPhp($name)) {
            yield $path;
        }
    }
}

/** The runtime can look past a byte order mark only in the entry point's own file. */
function removeMark(string $file, Package $package): void
{
    if (!SourceText::isMarked($file)) {
        return;
    }
    try {
        $text = SourceText::read($file);
    } catch (Refusal $refusal) {
        Interpreter::fail($package->withUserNames($refusal->getMessage()));
    }
    chmod($file, fileperms($file) | 0o200);
    if (file_put_contents($file, $text) === false) {
        Interpreter::fail($package->withUserNames("$file cannot be written."));
    }
}

/** In a process of its own: an error is fatal, and two files may declare the same name. */
function compiles(string $file, Package $package): bool
{
    $process = pcntl_fork();
    if ($process < 0) {
        Interpreter::fail('Cannot check the syntax: ' . pcntl_strerror(pcntl_get_last_error()));
    }
    if ($process === 0) {
        ini_set('log_errors', '0');
        register_shutdown_function(function () use ($package): void {
            if ($error = FatalError::last()) {
                fwrite(STDERR, $package->withUserNames("$error\n"));
            }
        });
        if (!is_readable($file)) {
            Interpreter::fail($package->withUserNames("$file cannot be read."));
        }
        removeMark($file, $package);
        Syntax::check($file);
        exit(0);
    }
    pcntl_waitpid($process, $status);
    return $status === 0;
}

// The runtime's own settings, so that both accept the same files.
Interpreter::configure(__FILE__, false);
try {
    $package = Package::open($_SERVER['argv'][1], '');
} catch (Refusal $refusal) {
    Interpreter::fail($refusal->getMessage());
}
$files = $package->singleFile === null
    ? iterator_to_array(ownFiles($package->root, $package), false)
    : [$package->singleFile];
$manifests = array_intersect(['composer.json', 'Procfile'], Package::entries($package->project));
if (!$files && !$manifests) {
    Interpreter::fail('The source has no .php file, no composer.json and no Procfile.');
}
$failures = count(array_filter($files, fn (string $file) => !compiles($file, $package)));
if ($failures > 0) {
    Interpreter::fail("The syntax check failed for $failures of " . count($files) . ' files.');
}
echo $package->project;
