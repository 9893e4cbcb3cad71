<?php

// Which file to load and which function to call, decided without running anything.

declare(strict_types=1);

namespace Fissile;

final class EntryPoint
{
    public readonly ?Site $site;
    /** @var array<string, string> Of PHP. */
    public readonly array $settings;
    /** A framework has no use for it, and must not meet another version of its libraries. */
    public readonly bool $wantsContext;

    /** @param ?string $function Null for a script. */
    private function __construct(
        public readonly Package $package,
        public readonly string $file,
        public readonly ?string $function,
        bool $isNamed,
    ) {
        $this->site = $function === null ? Site::of($package, $file) : null;
        $this->settings = UserSettings::read($package, $file);
        $this->wantsContext = $isNamed || $this->site === null;
    }

    public static function find(Package $package, string $text): self
    {
        [$name, $function] = match (true) {
            str_contains($text, '::') => explode('::', $text, 2),
            $text === '', strpbrk($text, './') !== false => [$text, null],
            default => ['', $text],
        };
        if ($function === '') {
            throw new Refusal(500, "The entry point \"$text\" names no function after \"::\".");
        }
        $file = $package->singleFile
            ?? ($name === '' ? self::defaultFile($package) : self::namedFile($package, $name));
        $shown = $package->withUserNames($file);
        if (!is_readable($file)) {
            throw new Refusal(500, "$shown cannot be read.");
        }
        if ($text === '') {
            $outline = Outline::of(SourceText::read($file));
            if (!$outline->hasCode) {
                throw new Refusal(500, "$shown holds no PHP code: it has no \"<?php\" tag.");
            }
            $function = in_array('handler', $outline->functions, true) ? 'handler' : null;
        }
        return new self($package, $file, $function, $text !== '');
    }

    /** Once the file has been included. A name may leave out the namespace of that file. */
    public function callable(): callable
    {
        if (is_callable($this->function)) {
            return $this->function;
        }
        $names = [];
        foreach (get_defined_functions()['user'] as $name) {
            $function = new \ReflectionFunction($name);
            if ($function->getFileName() === $this->file) {
                if (strcasecmp($function->getShortName(), $this->function) === 0) {
                    return $name;
                }
                $names[] = $function->getName();
            }
        }
        $others = $names ? ' It defines: ' . implode(', ', $names) . '.' : '';
        throw new Refusal(500, "$this->file does not define the function $this->function.$others");
    }

    private static function defaultFile(Package $package): string
    {
        $names = self::topLevelFiles($package);
        $usual = array_intersect(['index.php', 'main.php'], $names);
        $choices = count($names) === 1 ? $names : $usual;
        $file = count($choices) === 1 ? realpath("$package->project/" . reset($choices)) : null;
        // Beside a front controller, a lone file such as server.php or rector.php is a tool's.
        $front = $file && $usual ? null : self::frontController($package);
        if ($front && !($file && self::declaresHandler($file))) {
            return $front;
        }
        return $file ?? throw new Refusal(
            500,
            'Give an entry point, as "file.php::function" or "file.php", or add an index.php, a '
                . 'public/index.php or a Procfile. ' . self::listing($package),
        );
    }

    private static function declaresHandler(string $file): bool
    {
        return is_readable($file)
            && in_array('handler', Outline::of(SourceText::read($file))->functions, true);
    }

    private static function frontController(Package $package): ?string
    {
        foreach (Site::FOLDERS as $folder) {
            if (is_file($file = "$package->project/$folder/index.php")) {
                return realpath($file);
            }
        }
        return null;
    }

    private static function namedFile(Package $package, string $name): string
    {
        foreach ([$package->root, $package->project] as $folder) {
            foreach (array_filter(["$folder/$name", "$folder/$name.php"], is_file(...)) as $path) {
                $file = realpath($path);
                return str_starts_with($file, "$package->root/")
                    ? $file
                    : throw new Refusal(500, "The entry point $name is outside the package.");
            }
        }
        throw new Refusal(500, "The package has no file $name. " . self::listing($package));
    }

    /** @return list<string> */
    private static function topLevelFiles(Package $package): array
    {
        $wanted = fn (string $name) => Package::isPhp($name) && is_file("$package->project/$name");
        return array_values(array_filter(Package::entries($package->project), $wanted));
    }

    private static function listing(Package $package): string
    {
        $names = implode(', ', self::topLevelFiles($package));
        return 'The top level of the package has ' . ($names ?: 'no .php file') . '.';
    }
}
