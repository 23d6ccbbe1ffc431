#!/bin/sh
# probe.sh FOLDER: what the sandboxes of tools.py hold.
set -eu
cd "$1"
find . | sort
