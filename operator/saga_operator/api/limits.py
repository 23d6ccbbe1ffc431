"""Every fixed limit. Sizes are bytes as the API server stores them (see `values.size`)."""

STEPS = 100
LOOP_STEPS = 20
ITERATIONS = 100
ATTEMPTS = 1000
BINDINGS = 64
CHILDREN = 256
BRANCHES = 64
ITEMS = 10_000
FAILURES = 100
# Of the parent's context, over all the items of a list.
HANDED_DOWN = 64_000_000
DEPTH = 5
ITEM_ID = 253
KEY = 1024
REPLY_TYPES = 8
OBJECTS = 64
APPROVERS = 10
LABELS = 16
NOTIFY = 8
# For each entry of `notify`.
NOTIFICATIONS_KEPT = 16
# Of a schedule: ended runs that it keeps, times in its queue, runs under way, and skips in its status.
HISTORY = 100
QUEUED = 10
OVERLAPPING = 100
SKIPS_KEPT = 10
SHORTEST_RANDOM = 8
LONGEST_RANDOM = 1024
# Seconds that one request to the API server may take.
REQUEST = 30

RUN_INPUT = 256_000
STEP_INPUT = 96_000
LARGE = 256_000
EVENT_DATA = 256_000
PLAN = 900_000
# Files as they are written, with their comments and indentation.
INPUT_FILE = 2_000_000
CHECKED_FILE = 10_000_000
PROBE = 10_000_000
TESTED_DEFINITIONS = 400_000
NESTING = 32
# Short of where kube/nesting.py cuts what it reads, so that no cut definition is ever used.
DEFINITION_NESTING = 80
MESSAGE = 400
PROMPT = 8_000

EXPRESSION = 1024
EXPRESSIONS = 128_000
CEL_WORK = 64_000_000
SCHEMA_NODES = 2_000

# The API server refuses objects above about 1,572,000 bytes; the rest is left to metadata.
RUN = 1_400_000
ACTIONS_KEPT = 32
