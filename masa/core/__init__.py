"""The array contract that every layer of a stack implements, and its PettingZoo surface."""
