#!/usr/bin/env bash
# The `hybrid` command, whether or not it is on the PATH.
exec "$(dirname "$0")/python.sh" -m hybrid "$@"
