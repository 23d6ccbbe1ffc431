#!/bin/sh
exec "$(dirname "$0")/../printed.sh" -e 's/^\([a-z]*\) back$/- \1/p' -e 's/^\(migrating\)$/+ \1/p' -e 's/^\(switching\) to .*/+ \1/p'
