"""How a car's episode can end."""

from masa.envs.parts import bits

LABELS = ("unsafe", "crash", "off_road", "arrived")
UNSAFE, CRASH, OFF_ROAD, ARRIVED = bits(LABELS)
