"""Numbers that Kubernetes cannot store exactly. It rounds them and says nothing, so only their size gives them away."""

from saga_operator.api.values import Json, Keys

TOO_LONG = "Kubernetes rounds a number that does not fit in 64 bits; write it as a string"


def rounded(value: Json) -> Keys | None:
    """Where `value` holds such a number."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if (found := rounded(member)) is not None:
                return (key, *found)
    elif isinstance(value, float):
        return () if abs(value) >= 2**63 else None
    elif isinstance(value, int):
        return None if -(2**63) <= value < 2**63 else ()
    return None
