<?php

// The function of `call-php`.

function handler(array $context): array|string
{
    $request = $context['request'];
    $task = $request->getQueryParams()['task'];
    $answer = ['task' => $task, 'caller' => $request->getHeaderLine('X-Caller')];
    if ($task === 'upload') {
        $answer['received'] = strlen((string) $request->getBody());
    } elseif ($task === 'download') {
        return str_repeat('x', 102_400);
    } elseif ($task === 'wait') {
        usleep(10_000);
    }
    return $answer;
}
