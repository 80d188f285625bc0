"""Vectors and unit quaternions for kernels. They are tuples, which stay in registers."""

import math

import numpy as np

from masa.core.jit import lean

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
"""The real part comes first."""

ZERO, UP = (0.0, 0.0, 0.0), (0.0, 0.0, 1.0)


@lean
def get(row: np.ndarray, at: int) -> Vector:
    return row[at], row[at + 1], row[at + 2]


@lean
def put(row: np.ndarray, at: int, v: Vector) -> None:
    row[at], row[at + 1], row[at + 2] = v


@lean
def plus(u: Vector, scale: float, v: Vector) -> Vector:
    """u + scale v."""
    return u[0] + scale * v[0], u[1] + scale * v[1], u[2] + scale * v[2]


@lean
def minus(u: Vector, v: Vector) -> Vector:
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@lean
def times(scale: float, v: Vector) -> Vector:
    return scale * v[0], scale * v[1], scale * v[2]


@lean
def dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@lean
def cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@lean
def length(v: Vector) -> float:
    return math.sqrt(dot(v, v))


@lean
def unit(v: Vector) -> Vector:
    """The direction of `v`, or x where it has none."""
    size = length(v)
    return times(1 / size, v) if size > 1e-12 else (1.0, 0.0, 0.0)


@lean
def within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@lean
def clipped(v: Vector, limit: float) -> Vector:
    return within(v[0], limit), within(v[1], limit), within(v[2], limit)


@lean
def matrix(q: Quaternion) -> tuple[Vector, Vector, Vector]:
    """The rows of the rotation from the body's frame to the world's."""
    s, x, y, z = q
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - s * z), 2 * (x * z + s * y)),
        (2 * (x * y + s * z), 1 - 2 * (x * x + z * z), 2 * (y * z - s * x)),
        (2 * (x * z - s * y), 2 * (y * z + s * x), 1 - 2 * (x * x + y * y)),
    )


@lean
def turned(q: Quaternion, turn: Vector) -> Quaternion:
    """`q` after turning by |turn| radians about the body axis `turn`.

    Series stand in for the cosine and sine of half the angle. They are good to 1e-10 at the largest body rate.
    """
    square = dot(turn, turn) / 4
    cosine = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720)))
    half = times(1 / 2 - square * (1 / 12 - square * (1 / 240 - square * (1 / 10080))), turn)
    axis = (q[1], q[2], q[3])
    s, v = q[0] * cosine - dot(axis, half), plus(plus(cross(axis, half), q[0], half), cosine, axis)
    # One Newton step towards unit length keeps rounding errors from adding up.
    scale = (3 - s * s - dot(v, v)) / 2
    return scale * s, scale * v[0], scale * v[1], scale * v[2]
