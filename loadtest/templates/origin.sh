# Usage: origin.sh NGINX FOLDER. nginx cannot read $PORT itself.
echo "listen 127.0.0.1:$PORT backlog=4096 @protocol;" >"$2/listen.conf"
exec "$1" -e stderr -p "$2" -c "$2/origin.conf"
