<?php

// What the runtime needs of PHP: a version, extensions, libraries and settings.

declare(strict_types=1);

namespace Fissile;

// An older PHP has to parse this file to be told that it is too old, so the syntax is plain.
final class Interpreter
{
    /** Each with the Debian package that has it. */
    private const EXTENSIONS = [
        'iconv' => 'php-cli',
        'pcntl' => 'php-cli',
        'posix' => 'php-cli',
        'tokenizer' => 'php-cli',
        'Zend OPcache' => 'php-cli',
    ];
    private const LIBRARIES = [
        'GuzzleHttp/Psr7/autoload.php' => 'php-guzzlehttp-psr7',
        'Monolog/autoload.php' => 'php-monolog',
    ];

    /** PHP lets code define a function that is disabled. These are in the files in lower case. */
    private const REPLACED = 'header,header_remove,headers_list,http_response_code,setcookie,'
        . 'setrawcookie,is_uploaded_file,move_uploaded_file,ob_get_level,header_register_callback,'
        . 'filter_has_var,filter_input,filter_input_array,php_sapi_name,error_log';

    private const SETTINGS = [
        'fissile.configured' => '1',
        'display_errors' => '0',
        'log_errors' => '1',
        'error_log' => '',
        // Forks share the cache, so a file is compiled once however many workers include it.
        'opcache.enable' => '1',
        'opcache.enable_cli' => '1',
        // Both are measured from the start of the process, which is before the code arrives.
        'opcache.file_update_protection' => '0',
        'opcache.revalidate_freq' => '0',
    ];

    /** PHP's own value, and what replaces only that. Frameworks check a body by the last two. */
    private const LIMITS = [
        'max_input_vars' => ['1000', '10000'],
        'post_max_size' => ['8M', '64M'],
        'upload_max_filesize' => ['2M', '64M'],
    ];

    /** Ends the process if something is missing. */
    public static function check(bool $withLibraries = true): void
    {
        if (PHP_VERSION_ID < 80200) {
            self::fail('PHP 8.2 or later is needed, and this is ' . PHP_VERSION . '.');
        }
        $missing = [];
        foreach (self::EXTENSIONS as $name => $package) {
            if (!extension_loaded($name)) {
                $missing["the extension $name"] = $package;
            }
        }
        foreach ($withLibraries ? self::LIBRARIES : [] as $file => $package) {
            if (stream_resolve_include_path($file) === false) {
                $missing['the library ' . dirname($file)] = $package;
            }
        }
        if ($missing) {
            self::fail('PHP lacks ' . implode(', ', array_keys($missing))
                . '. On Debian: apt-get install ' . implode(' ', array_unique($missing)));
        }
        foreach (['pcntl_exec', 'pcntl_fork', 'pcntl_signal', 'posix_kill'] as $function) {
            if (!function_exists($function)) {
                self::fail("$function is needed: take it out of disable_functions in php.ini.");
            }
        }
    }

    /** Starts the script again in this process, with settings that cannot be changed later. */
    public static function configure(string $script, bool $withLibraries = true): void
    {
        if (get_cfg_var('fissile.configured')) {
            return;
        }
        self::check($withLibraries);
        $settings = self::SETTINGS + [
            'disable_functions' => self::REPLACED . ',' . ini_get('disable_functions'),
            'opcache.lockfile_path' => self::writableFolder(),
        ];
        foreach (self::LIMITS as $name => [$stock, $ours]) {
            $settings += ini_get($name) === $stock ? [$name => $ours] : [];
        }
        // Debian's folder for sessions is not part of an instance.
        if (!get_cfg_var('session.save_path')) {
            $settings['session.save_path'] = self::writableFolder();
        }
        $flags = [];
        foreach ($settings as $name => $value) {
            array_push($flags, '-d', $name . '="' . addcslashes($value, '"\\$') . '"');
        }
        pcntl_exec(PHP_BINARY, array_merge($flags, [$script], array_slice($_SERVER['argv'], 1)));
        self::fail('Cannot start ' . PHP_BINARY . ': ' . pcntl_strerror(pcntl_get_last_error()));
    }

    /** No class of a library is loaded here, so that a package can bring its own version. */
    public static function loadRuntime(): void
    {
        // The only parent class, which has to come before its children.
        require_once __DIR__ . '/Client.php';
        foreach (array_diff(scandir(__DIR__), ['.', '..']) as $file) {
            require_once __DIR__ . "/$file";
        }
        foreach (array_keys(self::LIBRARIES) as $file) {
            require_once $file;
        }
    }

    /** Reads a variable that functions and their child processes must not see. */
    public static function takeVariable(string $name): string
    {
        $value = (string) getenv($name);
        putenv($name);
        unset($_SERVER[$name], $_ENV[$name]);
        return $value;
    }

    public static function fail(string $message): never
    {
        fwrite(STDERR, "$message\n");
        exit(1);
    }

    private static function writableFolder(): string
    {
        foreach ([sys_get_temp_dir(), (string) getenv('HOME'), '/dev/shm'] as $folder) {
            if (is_dir($folder) && is_writable($folder)) {
                return $folder;
            }
        }
        self::fail('PHP needs a folder that it can write to: set TMPDIR.');
    }
}
