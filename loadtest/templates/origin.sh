# Usage: origin.sh NGINX FOLDER. nginx cannot read $PORT itself, and instances share the folder.
sed "s/:PORT /:$PORT /" "$2/origin.conf" >"$2/origin-$PORT.conf"
exec "$1" -e stderr -p "$2" -c "$2/origin-$PORT.conf"
