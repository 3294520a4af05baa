#!/bin/sh
# Makes a fleet's passwords, tokens and certificates, and sorts them into a folder for each reader.
#
#   deploy/secrets.sh FOLDER [NAMESPACE]
#
# FOLDER/originals holds each secret once. What is there is kept: to replace a secret, delete it and run this again.
# Namespaces that share servers share a FOLDER, and each gets passwords and tokens of its own.
# With ALLOW_SCAN=1 the namespace's Redis user may list keys, which `hotplug migrate` needs.
set -eu

folder=${1:?Usage: secrets.sh FOLDER [NAMESPACE]}
ns=${2:-hotplug}
case $ns in [!a-z]* | *[!a-z0-9_-]*)
    echo "A namespace starts with a-z, and goes on with a-z, 0-9, '_' or '-'." >&2
    exit 2
    ;;
esac

# The outer folder keeps other users out. The files are readable, as the containers that mount them differ in user.
(umask 077 && mkdir -p "$folder")
umask 022
cd "$folder"
out=$PWD
chmod 700 .
mkdir -p originals nats redis postgres "$ns-service" "$ns-gateway" "$ns-operator" "$ns-caller"
cd originals

for name in service-password operator-password caller-password redis-password postgres-password \
    read-tokens invoke-tokens admin-tokens; do
    [ -s "$ns-$name" ] || openssl rand -hex 24 >"$ns-$name"
done

certificate() { # NAME DAYS [OPTION]...
    name=$1 days=$2
    shift 2
    [ -s "$name.crt" ] && return
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days "$days" \
        -subj "/CN=hotplug-$name" -keyout "$name.key" -out "$name.crt" -addext subjectKeyIdentifier=hash "$@"
}

server() { # NAME USAGE HOSTS
    certificate "$1" 825 -CA ca.crt -CAkey ca.key -addext authorityKeyIdentifier=keyid \
        -addext "extendedKeyUsage=$2" -addext "subjectAltName=$3,DNS:localhost,IP:127.0.0.1"
    install -m 644 "$1.crt" "$out/$1/tls.crt"
    install -m 644 "$1.key" "$out/$1/tls.key"
}

[ -s ca.crt ] || rm -f nats.crt redis.crt postgres.crt
certificate ca 3650 -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
# NATS servers know each other by a client certificate, so no other certificate may be usable as one.
server nats serverAuth,clientAuth "DNS:nats,DNS:nats.hotplug.svc,DNS:nats-0.nats,DNS:nats-1.nats,DNS:nats-2.nats"
server redis serverAuth DNS:redis
server postgres serverAuth DNS:postgres

for reader in nats redis postgres "$ns-service" "$ns-gateway" "$ns-operator" "$ns-caller"; do
    cp ca.crt "$out/$reader/"
done

for user in "$ns-service" "$ns-operator" "$ns-caller"; do
    cp "$user-password" "$out/$user/nats-password"
    echo "password: \"$(cat "$user-password")\"" >"$out/nats/$user.conf"
done

cp "$ns-service-password" "$out/$ns-gateway/nats-password"
for role in read invoke admin; do
    cp "$ns-$role-tokens" "$out/$ns-gateway/$role-tokens"
done

cp "$ns-postgres-password" "$out/$ns-service/postgres-password"
cp "$ns-postgres-password" "$out/postgres/$ns-password"

cp "$ns-redis-password" "$out/$ns-service/redis-password"
cp "$ns-redis-password" "$out/redis/$ns-password"
# Without the keyspace commands, as SCAN would list other namespaces' keys. The second line is for Redis Cluster.
rules="+@read +@write +@transaction +@connection +eval +evalsha -@keyspace -@dangerous +del +unlink +exists +type +info +time"
rules="$rules +cluster|slots +cluster|shards${ALLOW_SCAN:+ +scan}"
echo "user $ns on >$(cat "$ns-redis-password") ~$ns:* $rules" >"$ns.acl"
cat ./*.acl >"$out/redis/users.conf"
