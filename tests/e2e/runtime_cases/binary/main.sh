#!/bin/bash
decode() { printf '%b' "${1//%/\\x}"; }

query=${QUERY_STRING#case=}
case ${query%%&*} in
  body) od -An -v -tx1 | tr -d ' \n' ;;
  path) decode "${REQUEST_URI%%\?*}" ;;
  query) decode "${query#*word=}" ;;
  header) printf %s "$HTTP_X_WORD" ;;
  cookie) printf %s "${HTTP_COOKIE#*word=}" ;;
  scheme) printf %s "$HTTP_X_FORWARDED_PROTO" ;;
  host) printf %s "$HTTP_HOST" ;;
  prefix) printf %s "$HTTP_X_FORWARDED_PREFIX" ;;
  run)
    /bin/sh -c "$(cat)"
    printf %s $?
    ;;
  stop)
    timeout --preserve-status 0.1 sleep 60
    printf %s $(($? - 128))
    ;;
  *) exit 1 ;;
esac
