#!/bin/sh
exec "$(dirname "$0")/../printed.sh" -e 's/^deployed .* to /+ /p' -e 's/^rolled back /- /p'
