<?php

// What the function does, as a script for php-fpm.

$task = $_GET['task'];
$answer = ['task' => $task, 'caller' => $_SERVER['HTTP_X_CALLER']];
if ($task === 'upload') {
    $answer['received'] = strlen(file_get_contents('php://input'));
} elseif ($task === 'download') {
    header('Content-Length: 102400');
    echo str_repeat('x', 102_400);
    return;
} elseif ($task === 'wait') {
    usleep(10_000);
}
$body = json_encode($answer);
header('Content-Type: application/json');
header('Content-Length: ' . strlen($body));
echo $body;
