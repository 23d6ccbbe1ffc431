#!/bin/sh
# probe.sh URL: every invoice that the billing service there holds.
exec curl -fsS "$1/invoices"
