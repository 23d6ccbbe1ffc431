#!/usr/bin/env bash
# Serves the web UI for the cluster $THROWAWAY_CLUSTER, on the port $PORT or a free one.
#
# Without Docker, the cluster has a network of its own that no browser reaches. So the socket is opened out here.
. "$(dirname "$0")/env.sh"
cd "$ROOT"

hack/cluster.sh running || die "The cluster '$NAME' is not running. \`make demo\` starts the demo's."

exec .venv/bin/python - "${PORT:-0}" "$@" <<'EOT'
import os, socket, sys

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
listener.set_inheritable(True)
command = ["hack/cluster.sh", "client", ".venv/bin/saga", "ui", f"--listen=fd:{listener.fileno()}", *sys.argv[2:]]
os.execv(command[0], command)
EOT
