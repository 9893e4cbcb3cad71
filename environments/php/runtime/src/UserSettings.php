<?php

// Applies a package's .user.ini files, which PHP itself reads only under CGI.

declare(strict_types=1);

namespace Fissile;

final class UserSettings
{
    /**
     * Those from the package's top down to the entry point's folder, where the nearest wins.
     *
     * @return array<string, string>
     */
    public static function read(Package $package, string $file): array
    {
        $settings = [];
        for ($folder = dirname($file); $package->singleFile === null; $folder = dirname($folder)) {
            if (is_file($path = "$folder/.user.ini")) {
                $parsed = @parse_ini_string(SourceText::read($path));
                if ($parsed === false) {
                    $cause = str_replace(' in Unknown', '', trim(error_get_last()['message']));
                    throw new Refusal(500, $package->withUserNames("$path: $cause"));
                }
                $settings += array_filter($parsed, is_string(...));
            }
            if (strlen($folder) <= strlen($package->root)) {
                break;
            }
        }
        $known = $settings ? ini_get_all() : [];
        foreach (array_keys($settings) as $name) {
            if (!(($known[$name]['access'] ?? 0) & INI_USER)) {
                Log::write("$name in .user.ini has no effect: ini_set cannot set it.");
                unset($settings[$name]);
            }
        }
        return $settings;
    }
}
