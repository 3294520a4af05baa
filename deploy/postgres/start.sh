#!/bin/sh
# Starts PostgreSQL. The first start creates the database `hotplug` with pgvector, and its owner, who is no superuser.
set -eu
data=/var/lib/postgresql/hotplug
secrets=/etc/postgres/secrets
umask 077

sql() { # FOLDER DATABASE, with a statement on each line of the input
    postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic "$2" >/dev/null
}

# It is made under another name, so that an interrupted start leaves no half of a database.
if [ ! -d "$data" ]; then
    rm -rf "$data.new"
    initdb -D "$data.new" --username postgres --auth reject --encoding UTF8 --no-locale --data-checksums >/dev/null
    printf '%s\n' "CREATE ROLE hotplug LOGIN" "CREATE DATABASE hotplug OWNER hotplug" | sql "$data.new" postgres
    echo "CREATE EXTENSION vector" | sql "$data.new" hotplug
    mv "$data.new" "$data"
fi

# A mounted volume may have been opened to its group, and PostgreSQL takes a key only from a private file.
chmod 700 "$data"
cp "$secrets/tls.key" "$data/tls.key"
chmod 600 "$data/tls.key"
echo "ALTER ROLE hotplug PASSWORD '$(cat "$secrets/hotplug-password")'" | sql "$data" postgres

exec postgres -D "$data" -c config_file=/etc/postgres/conf/postgresql.conf
