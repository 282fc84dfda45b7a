#!/bin/bash
# Runs a program as root, which the lab needs. Cargo's runner: builds stay the user's own.
set -euo pipefail
((EUID == 0)) && exec "$@"
exec sudo --preserve-env env "PATH=$PATH:/usr/sbin:/sbin" "$@"
