"""`saga approve`."""

from saga_operator.cli.action_verbs import action

command = action(
    "approve",
    """Answer an approval with yes.

    Your name and note become part of the step's output. Where several must approve, all give the same --output;
    saga status has the command.
    """,
    output="The approval's form",
)
