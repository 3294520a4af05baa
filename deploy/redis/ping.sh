#!/bin/sh
# Succeeds once Redis has loaded its data.
REDISCLI_AUTH=$(cat /etc/redis/secrets/hotplug-password) \
    redis-cli -p 6379 --tls --cacert /etc/redis/secrets/ca.crt --user hotplug ping | grep -q PONG
