#!/bin/sh
exec "$(dirname "$0")/../printed.sh" \
  -e 's/^booked a /+ /p' -e 's/^cancelled the /- /p' -e 's/^charged /+ /p' -e 's/^refunded /- /p'
