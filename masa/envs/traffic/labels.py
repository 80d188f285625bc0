"""What can be unsafe at a junction."""

from masa.envs.parts import bits

LABELS = ("unsafe", "long_queue", "long_wait")
UNSAFE, LONG_QUEUE, LONG_WAIT = bits(LABELS)
