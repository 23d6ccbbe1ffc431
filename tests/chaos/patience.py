"""The harness uses the API server that it is breaking."""

import time

from tests.support.lab import RefusedError


def patiently(request, *args, **options):
    deadline = time.monotonic() + 300
    while True:
        try:
            return request(*args, **options)
        except (OSError, RefusedError) as error:
            if "already exists" in str(error):  # an earlier try landed
                return None
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)
