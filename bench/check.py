"""Times `saga check` as a whole process, on a saga of Job steps that each read the one before and have an undo,
and on a loop of four such steps that goes round 100 times.

python -m bench.check [STEPS] [ROUNDS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile

from tests.support.manifests import loop, saga


def step(index):
    earlier = f"$.steps.step-{index - 1}.output.data.id" if index else "$.input.id"
    undo = {"with": {"id": {"from": "$.step.output.data.id"}}, "job": {"script": "undo"}}
    given = {"order": {"from": "$.input.order"}, "earlier": {"from": earlier}}
    return {"id": f"step-{index}", "with": given, "job": {"image": "app", "script": "do"}, "compensation": undo}


def main(steps=20, rounds=5):
    measure(saga(*map(step, range(steps))), rounds)
    measure(saga(loop(*map(step, range(4)), until="iteration == 99", max_iterations=100)), rounds)


def measure(definition, rounds):
    manifest, samples = json.dumps(definition), []
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode; the first round, which is not counted, writes it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(rounds + 1):
            before = os.times()
            command = [sys.executable, "-m", "saga_operator", "check", "-"]
            done = subprocess.run(command, input=manifest, env=env, text=True, capture_output=True, check=True)
            spent = [after - earlier for after, earlier in zip(os.times(), before, strict=True)]
            samples.append((spent[4], spent[2] + spent[3]))
    wall, cpu = (statistics.median(column) for column in zip(*samples[1:], strict=True))
    print(f"{done.stdout.splitlines()[-1]}\nmedian of {rounds}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
