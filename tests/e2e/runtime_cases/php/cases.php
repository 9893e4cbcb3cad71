<?php

function answer(string $body): string
{
    return (string) match ($_GET['case']) {
        'body' => bin2hex($body),
        'path' => rawurldecode(substr(strtok($_SERVER['REQUEST_URI'], '?'), strlen(base()))),
        'query' => $_GET['word'],
        'header' => $_SERVER['HTTP_X_WORD'],
        'cookie' => $_COOKIE['word'],
        'form' => $_POST['word'],
        'file' => $_FILES['file']['name'],
        'scheme' => isset($_SERVER['HTTPS']) ? 'https' : 'http',
        'host' => $_SERVER['HTTP_HOST'],
        'prefix' => base() ?: $_SERVER['HTTP_X_FORWARDED_PREFIX'],
        'run' => run($body),
        'stop' => stop(),
        'library' => run(PHP_BINARY . " -r 'require \"" . __FILE__ . "\"; echo \"found\";'", ''),
    };
}

function base(): string
{
    return rtrim(dirname($_SERVER['SCRIPT_NAME']), '/');
}

function run(string $command, string $ending = '%d'): string
{
    $child = proc_open(['/bin/sh', '-c', $command], [1 => ['pipe', 'w']], $pipes);
    return stream_get_contents($pipes[1]) . sprintf($ending, proc_close($child));
}

function stop(): int
{
    if (!$child = pcntl_fork()) {
        for ($tenths = 0; $tenths < 600; $tenths++) {
            usleep(100_000);
        }
        exit;
    }
    posix_kill($child, SIGTERM);
    pcntl_waitpid($child, $status);
    return pcntl_wtermsig($status);
}

function cases(array $context): string
{
    return answer((string) $context['request']->getBody());
}
