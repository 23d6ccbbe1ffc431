#!/bin/sh
exec "$(dirname "$0")/../printed.sh" -e 's/^created account .* for /+ /p' -e 's/^deleted the account of /- /p'
