"""Reads a page's ruling lines from PDFium, and measures its images and drawings."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from serve_app.text.files.pdf.model import Rule

# A filled shape up to this thickness is a line. A thicker one is a background.
_MAX_RULE_THICKNESS = 3
_MAX_SKEW = 0.5
# Beyond these, a page or a path is a drawing and not a table.
_MAX_OBJECTS, _MAX_PATH_SEGMENTS = 50_000, 4000
_MAX_FORM_DEPTH = 8

_Point = tuple[float, float]


@dataclass(slots=True)
class PageGraphics:
    horizontal_rules: list[Rule] = field(default_factory=list)
    vertical_rules: list[Rule] = field(default_factory=list)
    image_area: float = 0
    # Text that was converted to outlines has many curves.
    curve_count: int = 0

    def add_path(self, path: Any, transform: pdfium.PdfMatrix) -> None:
        fill_mode, is_stroked = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, fill_mode, is_stroked)
        for points in self._iter_polylines(path, transform):
            if is_stroked.value:
                for start, end in pairwise(points):
                    self.add_rule(*_get_bounds([start, end]), _MAX_SKEW)
            elif fill_mode.value:
                self.add_rule(*_get_bounds(points), _MAX_RULE_THICKNESS)

    def _iter_polylines(self, path: Any, transform: pdfium.PdfMatrix) -> Iterator[list[_Point]]:
        points: list[_Point] = []
        x, y = ctypes.c_float(), ctypes.c_float()
        for index in range(min(raw.FPDFPath_CountSegments(path), _MAX_PATH_SEGMENTS)):
            segment = raw.FPDFPath_GetPathSegment(path, index)
            if (segment_type := raw.FPDFPathSegment_GetType(segment)) != raw.FPDF_SEGMENT_LINETO:
                self.curve_count += segment_type == raw.FPDF_SEGMENT_BEZIERTO
                if len(points) > 1:
                    yield points
                points = []
            raw.FPDFPathSegment_GetPoint(segment, x, y)
            points.append(transform.on_point(x.value, y.value))
        if len(points) > 1:
            yield points

    def add_rule(
        self, left: float, top: float, right: float, bottom: float, max_thickness: float
    ) -> None:
        if bottom - top <= max_thickness and right - left > _MAX_RULE_THICKNESS:
            self.horizontal_rules.append(Rule((top + bottom) / 2, left, right))
        elif right - left <= max_thickness and bottom - top > _MAX_RULE_THICKNESS:
            self.vertical_rules.append(Rule((left + right) / 2, top, bottom))


def read_graphics(page: pdfium.PdfPage, transform: pdfium.PdfMatrix) -> PageGraphics:
    graphics, handle = PageGraphics(), page.raw
    objects = (raw.FPDFPage_GetObject(handle, i) for i in range(raw.FPDFPage_CountObjects(handle)))
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for shape, is_image, matrix in islice(_iter_shapes(objects, transform), _MAX_OBJECTS):
        raw.FPDFPageObj_GetBounds(shape, left, bottom, right, top)
        x0, y0, x1, y1 = matrix.on_rect(left.value, bottom.value, right.value, top.value)
        # Most paths are single lines, for which the bounds suffice.
        if min(x1 - x0, y1 - y0) <= _MAX_RULE_THICKNESS:
            graphics.add_rule(x0, y0, x1, y1, _MAX_RULE_THICKNESS)
        elif is_image:
            graphics.image_area += (x1 - x0) * (y1 - y0)
        else:
            graphics.add_path(shape, _get_matrix(shape).multiply(matrix))
    return graphics


def _get_bounds(points: list[_Point]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _get_matrix(page_object: Any) -> pdfium.PdfMatrix:
    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(page_object, matrix)
    return pdfium.PdfMatrix.from_raw(matrix)


def _iter_shapes(
    objects: Iterator[Any], transform: pdfium.PdfMatrix, depth: int = 0
) -> Iterator[tuple[Any, bool, pdfium.PdfMatrix]]:
    """Yield each path or image, whether it is an image, and the matrix of its container."""
    for page_object in objects:
        object_type = raw.FPDFPageObj_GetType(page_object)
        if object_type in (raw.FPDF_PAGEOBJ_PATH, raw.FPDF_PAGEOBJ_IMAGE):
            yield page_object, object_type == raw.FPDF_PAGEOBJ_IMAGE, transform
        elif object_type == raw.FPDF_PAGEOBJ_FORM and depth < _MAX_FORM_DEPTH:
            indices = range(raw.FPDFFormObj_CountObjects(page_object))
            children = (raw.FPDFFormObj_GetObject(page_object, index) for index in indices)
            yield from _iter_shapes(
                children, _get_matrix(page_object).multiply(transform), depth + 1
            )
