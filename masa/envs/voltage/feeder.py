"""The 33-bus feeder of Baran and Wu (1989), with MAPDN's zones and solar plants.

Buses are numbered from 1, the substation, so bus b has index b - 1 in arrays.
"""

import numpy as np

BUSES = 33
RATED_VOLTS = 12_660.0
LOWEST, HIGHEST = 0.95, 1.05
"""The safe band, in p.u."""

# Bus, its parent, resistance and reactance of the line between them in ohms, and the bus's load in kW and kvar.
_TABLE = np.array(
    [
        (2, 1, 0.0922, 0.0470, 100, 60),
        (3, 2, 0.4930, 0.2511, 90, 40),
        (4, 3, 0.3660, 0.1864, 120, 80),
        (5, 4, 0.3811, 0.1941, 60, 30),
        (6, 5, 0.8190, 0.7070, 60, 20),
        (7, 6, 0.1872, 0.6188, 200, 100),
        (8, 7, 0.7114, 0.2351, 200, 100),
        (9, 8, 1.0300, 0.7400, 60, 20),
        (10, 9, 1.0440, 0.7400, 60, 20),
        (11, 10, 0.1966, 0.0650, 45, 30),
        (12, 11, 0.3744, 0.1238, 60, 35),
        (13, 12, 1.4680, 1.1550, 60, 35),
        (14, 13, 0.5416, 0.7129, 120, 80),
        (15, 14, 0.5910, 0.5260, 60, 10),
        (16, 15, 0.7463, 0.5450, 60, 20),
        (17, 16, 1.2890, 1.7210, 60, 20),
        (18, 17, 0.7320, 0.5740, 90, 40),
        (19, 2, 0.1640, 0.1565, 90, 40),
        (20, 19, 1.5042, 1.3554, 90, 40),
        (21, 20, 0.4095, 0.4784, 90, 40),
        (22, 21, 0.7089, 0.9373, 90, 40),
        (23, 3, 0.4512, 0.3083, 90, 50),
        (24, 23, 0.8980, 0.7091, 420, 200),
        (25, 24, 0.8960, 0.7011, 420, 200),
        (26, 6, 0.2030, 0.1034, 60, 25),
        (27, 26, 0.2842, 0.1447, 60, 25),
        (28, 27, 1.0590, 0.9337, 60, 20),
        (29, 28, 0.8042, 0.7006, 120, 70),
        (30, 29, 0.5075, 0.2585, 200, 600),
        (31, 30, 0.9744, 0.9630, 150, 70),
        (32, 31, 0.3105, 0.3619, 210, 100),
        (33, 32, 0.3410, 0.5302, 60, 40),
    ]
)
PARENTS = _TABLE[:, 1].astype(np.int64)
RESISTANCE, REACTANCE = _TABLE[:, 2], _TABLE[:, 3]
NOMINAL_LOAD = (_TABLE[:, 4] + 1j * _TABLE[:, 5]) / 1000
"""MW + j Mvar. Like the three above, it has an entry for each bus of `LOADED`."""
LOADED = range(2, BUSES + 1)

TRUNK = range(2, 7)
"""The loaded buses that lie in no agent's zone."""
ZONES = (range(7, 19), range(19, 23), range(23, 26), range(26, 34))
PLANTS = (13, 18, 22, 25, 29, 33)
"""The bus of each agent's solar plant."""
AGENTS = tuple(f"pv_{bus}" for bus in PLANTS)
ZONE_OF = tuple(zone for bus in PLANTS for zone in ZONES if bus in zone)
"""Each agent's zone."""

PEAK_LOAD, PEAK_SOLAR = 3.5, 8.75
"""MW, over the whole feeder."""
OVERSIZE = 1.2
"""An inverter's rating over its plant's peak output."""
REACH = 0.8
"""The largest share of its spare capacity that an inverter may use."""
