<?php

// An app with a front controller, such as public/index.php, and what a web server would tell it.

declare(strict_types=1);

namespace Fissile;

final class Site
{
    public const FOLDERS = ['public', 'web', 'webroot', 'public_html', 'htdocs', 'www'];
    /** Calls beyond the workers wait in the instance, which has the sessions' files. */
    public const SLOTS = 100;
    public const WORKERS = 16;

    private const PREFIX_VARIABLE = 'FISSILE_PHP_PREFIX';
    /** In a vendor folder, the marks of frameworks that find their base path in `SCRIPT_NAME`. */
    private const PREFIX_READERS = [
        'cakephp/cakephp',
        'codeigniter4/framework',
        'laminas/laminas-mvc',
        'nette/application',
        'slim/slim/Slim/Http/Environment.php',
        'symfony/http-kernel',
        'yiisoft/yii2',
    ];
    private const PREFIX_WORDS = '/SCRIPT_NAME|PHP_SELF|setBasePath|HttpFoundation|Illuminate/';

    /** @param array<string, string> $defaults For the variables that the user has not set. */
    private function __construct(
        public readonly string $folder,
        private readonly bool $readsPrefix,
        public readonly array $defaults,
    ) {
    }

    /** Null unless the script is a front controller. */
    public static function of(Package $package, string $script): ?self
    {
        $folder = dirname($script);
        if (basename($script) !== 'index.php' || $folder === $package->root
            || !in_array(basename($folder), self::FOLDERS, true)) {
            return null;
        }
        $vendor = $package->vendorFolderFor($script);
        $has = fn (string $path) => $vendor !== null && file_exists("$vendor/$path");
        return new self(
            $folder,
            array_filter(self::PREFIX_READERS, $has)
                || preg_match(self::PREFIX_WORDS, SourceText::read($script)),
            // Symfony's own default needs bundles that `composer install --no-dev` leaves out.
            $has('symfony/framework-bundle') ? ['APP_ENV' => 'prod'] : [],
        );
    }

    /**
     * An app that compares `REQUEST_URI` with its routes, as Slim 4 does, would match none under a
     * prefix. It gets the path without, and the router mends its redirects and links.
     *
     * @return array<string, string> Members of `$_SERVER`.
     */
    public function paths(Request $request): array
    {
        $wanted = match (getenv(self::PREFIX_VARIABLE)) {
            'keep' => true,
            'strip' => false,
            default => $this->readsPrefix,
        };
        $prefix = $wanted ? $request->header('x-forwarded-prefix') ?? '' : '';
        $script = rawurldecode($prefix) . '/index.php';
        $paths = ['REQUEST_URI' => $prefix . $request->target, 'SCRIPT_NAME' => $script];
        if (str_starts_with($request->path, '/index.php/')) {
            $paths['PATH_INFO'] = rawurldecode(substr($request->path, strlen('/index.php')));
        }
        return $paths + ['PHP_SELF' => $script . ($paths['PATH_INFO'] ?? '')];
    }
}
