<?php

// Answers a request for one of the files beside a front controller.

declare(strict_types=1);

namespace Fissile;

final class StaticFile
{
    /** Hidden names, and source, also as an editor's copy such as index.php.bak. */
    private const PRIVATE = '~/\.(?!well-known/)|\.(php\w?|pht|phtml|phar|inc)([.\~][^/]*)?$|\0~iD';
    private const TYPES = [
        'avif' => 'image/avif',
        'css' => 'text/css; charset=utf-8',
        'csv' => 'text/csv; charset=utf-8',
        'gif' => 'image/gif',
        'htm' => 'text/html; charset=utf-8',
        'html' => 'text/html; charset=utf-8',
        'ico' => 'image/x-icon',
        'jpeg' => 'image/jpeg',
        'jpg' => 'image/jpeg',
        'js' => 'text/javascript; charset=utf-8',
        'json' => 'application/json',
        'map' => 'application/json',
        'mjs' => 'text/javascript; charset=utf-8',
        'mp3' => 'audio/mpeg',
        'mp4' => 'video/mp4',
        'otf' => 'font/otf',
        'pdf' => 'application/pdf',
        'png' => 'image/png',
        'svg' => 'image/svg+xml',
        'ttf' => 'font/ttf',
        'txt' => 'text/plain; charset=utf-8',
        'wasm' => 'application/wasm',
        'webm' => 'video/webm',
        'webmanifest' => 'application/manifest+json',
        'webp' => 'image/webp',
        'woff' => 'font/woff',
        'woff2' => 'font/woff2',
        'xml' => 'application/xml',
        'zip' => 'application/zip',
    ];

    /** Null if the request is the front controller's. */
    public static function answer(string $folder, Request $request): ?Answer
    {
        $path = rawurldecode($request->path);
        clearstatcache();
        if (!in_array($request->method, ['GET', 'HEAD'], true) || !str_starts_with($path, '/')
            || preg_match(self::PRIVATE, $path) !== 0 || !is_file($folder . $path)
            || ($content = @file_get_contents($folder . $path)) === false) {
            return null;
        }
        // By content, since each instance's copy of a file has a time of its own.
        $tag = '"' . hash('xxh128', $content) . '"';
        $type = self::TYPES[strtolower(pathinfo($path, PATHINFO_EXTENSION))] ?? null;
        $headers = [
            ['Content-Type', $type ?? 'application/octet-stream'],
            ['ETag', $tag],
            ['Accept-Ranges', 'bytes'],
        ];
        [$status, $size] = [200, strlen($content)];
        if (str_contains($request->header('if-none-match') ?? '', $tag)) {
            $status = 304;
        } elseif ($range = self::range($request, $tag, $size)) {
            [$status, $content] = [206, substr($content, $range[0], $range[1] - $range[0] + 1)];
            $headers[] = ['Content-Range', "bytes $range[0]-$range[1]/$size"];
        }
        return Answer::of($status, $headers, $content, '', $request->method === 'HEAD');
    }

    /**
     * Safari plays no video without this. Any other kind of range gets the whole file.
     *
     * @return ?array{int, int} The first and the last byte.
     */
    private static function range(Request $request, string $tag, int $size): ?array
    {
        if (!preg_match('/^bytes=(\d+)-(\d*)$/D', $request->header('range') ?? '', $match)
            || ($request->header('if-range') ?? $tag) !== $tag) {
            return null;
        }
        $last = $match[2] === '' ? $size - 1 : min((int) $match[2], $size - 1);
        return (int) $match[1] <= $last ? [(int) $match[1], $last] : null;
    }
}
