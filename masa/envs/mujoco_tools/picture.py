"""A MuJoCo scene as an image, drawn with Pillow so that it needs no OpenGL or display."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import INK, RED, font

PIXELS = 360
_OVERSAMPLING = 2  # shrinking smooths Pillow's hard edges
_SIDES, _ARCS = 12, 4
"""Flat faces around a round geom, and from its equator to a pole."""
_ZOOM = 2.4
"""The focal length in half-widths of the image, for a view of 45 degrees."""
_TILES = 8
"""From the middle of the floor to its edge."""
_SKY, _LIGHT_TILE, _DARK_TILE = np.array([255, 255, 255]), np.array([232, 235, 240]), np.array([205, 210, 219])
_SHADOW = (170, 176, 187)
_SUN = np.array([0.3, -0.4, 0.866])
_Geom = mujoco.mjtGeom


class Camera(NamedTuple):
    """As MuJoCo's free camera. At an azimuth of 90 degrees it looks along y; a negative elevation looks down."""

    target: Sequence[float] | np.ndarray
    distance: float
    azimuth: float = 90.0
    elevation: float = -20.0


class _View:
    def __init__(self, camera: Camera) -> None:
        azimuth, elevation = np.radians([camera.azimuth, camera.elevation])
        ahead = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
        right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
        self.eye = np.asarray(camera.target) - camera.distance * ahead
        self._axes, self._near = np.array([right, np.cross(ahead, right), ahead]), camera.distance / 20
        self.image = Image.new("RGB", (PIXELS * _OVERSAMPLING,) * 2, "white")
        self.pen = ImageDraw.Draw(self.image)

    def paint(self, faces: np.ndarray, colours: Any) -> None:
        """Fill faces [F, 4, 3] with colours [F, 3], the furthest first."""
        seen = (faces - self.eye) @ self._axes.T
        depth = seen[..., 2]
        order = np.argsort(-depth.mean(axis=1), kind="stable")
        order = order[depth[order].min(axis=1) > self._near]
        corners = (1 + _ZOOM * seen[order, :, :2] / depth[order, :, None]) * self.image.width / 2
        fills = np.broadcast_to(colours, (len(faces), 3))[order].astype(int)
        for face, fill in zip(corners.reshape(-1, 8).tolist(), fills.tolist(), strict=True):
            self.pen.polygon(face, tuple(fill))


def _quads(grid: np.ndarray) -> np.ndarray:
    """[F, 4, n] the cells of a grid of points [rows, columns, n]."""
    return np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2).reshape(-1, 4, grid.shape[2])


def _surface(model: Any, geom: int) -> np.ndarray:
    """[F, 4, 3] in the geom's frame, anticlockwise from outside. Each shape is an outline turned about z."""
    kind, size, centre = _Geom(model.geom_type[geom]), model.geom_size[geom], np.zeros(3)
    turn = np.linspace(0, 2 * np.pi, _SIDES + 1)
    if kind in (_Geom.mjGEOM_SPHERE, _Geom.mjGEOM_ELLIPSOID, _Geom.mjGEOM_CAPSULE):
        arc = np.linspace(0, np.pi / 2, _ARCS + 1)
        top = np.sin(arc) + (size[1] / size[0] if kind == _Geom.mjGEOM_CAPSULE else 0)
        radius, height = np.append(np.cos(arc)[::-1], np.cos(arc)), np.append(-top[::-1], top)
        scale = size if kind == _Geom.mjGEOM_ELLIPSOID else size[[0, 0, 0]]
    else:
        radius, height, scale = np.array([0.0, 1, 1, 0]), np.array([-1.0, -1, 1, 1]), size[[0, 0, 1]]
        if kind != _Geom.mjGEOM_CYLINDER:
            turn, radius = np.pi / 4 + np.linspace(0, 2 * np.pi, 5), radius * np.sqrt(2)
            centre, scale = model.geom_aabb[geom].reshape(2, 3)
    grid = np.broadcast_arrays(radius[:, None] * np.cos(turn), radius[:, None] * np.sin(turn), height[:, None])
    return _quads(centre + scale * np.stack(grid, axis=2))


def _floor(view: _View, camera: Camera, origin: np.ndarray, axes: np.ndarray, solids: np.ndarray) -> None:
    """Tiles that stay in place as the camera moves and fade into the sky, then the shadows of `solids` [F, 4, 3]."""
    side = 2.0 ** np.round(np.log2(camera.distance / 6))
    below = (np.asarray(camera.target) - origin) @ axes[:, :2] / side
    lines = np.round(below)[:, None] + np.arange(-_TILES, _TILES + 1)
    tiles = _quads(np.stack(np.meshgrid(*lines), axis=2))
    middle = tiles.mean(axis=1)
    colours = np.where(np.floor(middle).sum(axis=1, keepdims=True) % 2, _DARK_TILE, _LIGHT_TILE)
    haze = np.minimum(np.linalg.norm(middle - below, axis=1, keepdims=True) / _TILES, 1) ** 3
    view.paint(origin + side * tiles @ axes[:, :2].T, colours + haze * (_SKY - colours))
    view.paint(solids - ((solids - origin) @ axes[:, 2])[..., None] * axes[:, 2], _SHADOW)


def draw(
    model: Any,
    data: Any,
    camera: Camera,
    *,
    colours: Mapping[int, Sequence[float]] | None = None,
    caption: str = "",
    alarm: str = "",
) -> np.ndarray:
    """[360, 360, 3] uint8, of the geoms where `data` last placed them, as `mj_kinematics` does.

    `colours` gives geoms, by index, an RGBA from 0 to 1 in place of the model's. A geom with an alpha of 0 is left out,
    and the rest are opaque. A mesh is drawn as its bounding box, and a plane as an endless tiled floor.
    `caption` is written at the top left, and `alarm` in red at the top right.
    """
    view, rgba = _View(camera), model.geom_rgba.copy()
    for geom, colour in (colours or {}).items():
        rgba[geom] = colour
    axes, shown, flat = data.geom_xmat.reshape(-1, 3, 3), rgba[:, 3] > 0, model.geom_type == _Geom.mjGEOM_PLANE
    geoms = np.flatnonzero(shown & ~flat).tolist()
    surfaces = [data.geom_xpos[geom] + _surface(model, geom) @ axes[geom].T for geom in geoms]
    faces = np.concatenate([np.empty((0, 4, 3)), *surfaces])
    paint = np.repeat(rgba[geoms, :3], [len(surface) for surface in surfaces] or 0, axis=0)
    normals = np.cross(faces[:, 2] - faces[:, 0], faces[:, 3] - faces[:, 1])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    for plane in np.flatnonzero(shown & flat):
        _floor(view, camera, data.geom_xpos[plane], axes[plane], faces[normals @ axes[plane, :, 2] > 0])
    facing = ((view.eye - faces[:, 0]) * normals).sum(axis=1) > 0
    view.paint(faces[facing], (255 * paint * (0.72 + 0.28 * normals @ _SUN)[:, None])[facing])
    letters, margin = font(12 * _OVERSAMPLING), 10 * _OVERSAMPLING
    view.pen.text((margin, margin), caption, INK, letters, "la")
    view.pen.text((view.image.width - margin, margin), alarm, RED, letters, "ra")
    return np.array(view.image.reduce(_OVERSAMPLING))
