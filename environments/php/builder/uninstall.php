<?php

// Removes what an earlier run of Composer has put in the project, which is the working directory.
// That is less than the vendor folder, which may be one that holds the user's files too.

declare(strict_types=1);

namespace Fissile;

foreach (['Interpreter', 'Package', 'Refusal', 'SourceText'] as $class) {
    require __DIR__ . "/../runtime/src/$class.php";
}

function remove(string $path): void
{
    $isFolder = is_dir($path) && !is_link($path);
    foreach ($isFolder ? array_diff(scandir($path), ['.', '..']) : [] as $name) {
        remove("$path/$name");
    }
    if ($isFolder ? !rmdir($path) : (is_link($path) || is_file($path)) && !unlink($path)) {
        Interpreter::fail("$path cannot be removed.");
    }
}

$project = getcwd();
$vendor = Package::vendorFolder($project);
$record = "$vendor/composer/installed.json";
if (is_file($record)) {
    $installed = json_decode(file_get_contents($record), true);
    $libraries = array_column((array) ($installed['packages'] ?? $installed), 'name');
    foreach ([...preg_grep('~^\w[\w.-]*/\w[\w.-]*$~D', $libraries), 'composer'] as $name) {
        if (str_starts_with(realpath(dirname("$vendor/$name")) . '/', "$project/")) {
            remove("$vendor/$name");
        }
    }
}
