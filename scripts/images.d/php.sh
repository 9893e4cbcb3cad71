# The test cluster's stand-ins for the PHP images. Sourced by scripts/images.
# shellcheck shell=bash disable=SC2154

php=$(php -r 'echo PHP_BINARY;')

# php_with EXTENSION...: the interpreter, with those and the extensions that the runtime uses.
php_with() {
  local extensions settings name
  extensions=$("$php" -r 'echo PHP_EXTENSION_DIR;')
  settings=$("$php" -r 'echo PHP_CONFIG_FILE_SCAN_DIR;')
  userland
  mkdir -p "$root$settings"
  cp "$php" "$root/usr/bin/php"
  libraries_of "$php"
  # Debian's PHP reads the system's time zones.
  cp -L --parents -t "$root" "$("$php" -r 'echo php_ini_loaded_file();')" \
    /usr/share/zoneinfo/{UTC,zone.tab}
  for name in ctype ffi iconv opcache posix tokenizer "$@"; do
    cp -L --parents -t "$root" "$extensions/$name.so" "$settings"/*-"$name.ini"
    libraries_of "$extensions/$name.so"
  done
}

php_env() {
  php_with
  cp -rL --parents -t "$root" /usr/share/php/{GuzzleHttp/Psr7,Monolog,Psr,getallheaders}
  cp -r environments/php/runtime "$root/app"
}

# Without intl, whose data is larger than all the rest, and without git.
php_builder() {
  php_with mbstring phar
  cp -rL --parents -t "$root" /usr/bin/composer \
    /usr/share/php/{Composer,JsonSchema,Psr,React,Seld,Symfony,data}
  builder_files php
}

inputs=(scripts/images.d/php.sh "$php" /usr/share/php environments/php/runtime)
image php-env "${inputs[@]}"
image php-builder "${inputs[@]}" environments/php/builder
