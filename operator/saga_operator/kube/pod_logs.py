"""Whether a pod's log may be copied to where others can read it, and the reading of its end."""

import aiohttp

from saga_operator.api.values import Object
from saga_operator.kube.api import PODS, ApiError
from saga_operator.kube.client import Client, path

# What a kubelet answers, as if it were the log.
LOG_IS_GONE = b"unable to retrieve container logs"
_PATIENCE = aiohttp.ClientTimeout(total=60, sock_connect=5, sock_read=10)
# Any other kind of volume, such as a CSI driver's or a ServiceAccount's token, is taken to hold a Secret.
_OPEN_VOLUMES = {
    *("name", "emptyDir", "configMap", "downwardAPI", "clusterTrustBundle"),
    *("persistentVolumeClaim", "ephemeral", "hostPath", "nfs", "image"),
}


def holds_secret(spec: Object) -> bool:
    """`spec` is that of the pod as stored, so with all that admission added."""
    for field in ("initContainers", "containers", "ephemeralContainers"):
        for container in spec.get(field, ()):
            sources = [*container.get("envFrom", ()), *(one.get("valueFrom", {}) for one in container.get("env", ()))]
            if any("secretRef" in source or "secretKeyRef" in source for source in sources):
                return True
    for volume in spec.get("volumes", ()):
        sources = (volume["projected"].get("sources") or []) if "projected" in volume else [volume]
        if any(set(source) - _OPEN_VOLUMES for source in sources):
            return True
    return False


async def log_end(client: Client, pod: Object, container: str, size: int) -> tuple[bytes, int]:
    """At most its last `size` bytes, and how many came before them. A 404 if it is gone."""
    where, kept, total = path(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"]), bytearray(), 0
    async with client.request("GET", f"{where}/log", {"container": container}, timeout=_PATIENCE) as answer:
        async for chunk in answer.content.iter_any():
            total += len(chunk)
            kept += chunk
            del kept[:-size]
    if kept.startswith(LOG_IS_GONE) and b"\n" not in kept.rstrip():
        raise ApiError(404, kept.decode(errors="replace"))
    return bytes(kept), total - len(kept)
