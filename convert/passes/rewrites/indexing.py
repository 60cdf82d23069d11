"""Operators that pick or place elements by position."""

import numpy as np
import onnx_ir as ir

from convert.graph.editable import present
from convert.graph.offsets import Offset, OffsetReader, window
from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site


def slice_(site: Site) -> list[Expr]:
    """Slice → the same with bounds inside the tensor; at a run-time offset → a Gather"""
    x = site[0]
    if site.opset < 10:
        starts, ends = ([Offset(None, each) for each in site.attribute(name)] for name in ("starts", "ends"))
        axes = site.attribute("axes")
    else:
        starts, ends = (
            [_offsets(site).at(site[side].value, at) for at in range(site[1].size)] for side in (1, 2)
        )
        axes = site.required(site[3], "list of axes").tolist() if site.has_input(3) else None
    steps = site.required(site[4], "step").tolist() if site.has_input(4) else [1] * len(starts)
    for at, ((moving, first), (other, last), step) in enumerate(zip(starts, ends, steps, strict=True)):
        size = x.shape[axis := axes[at] % x.rank if axes else at]
        if moving != other:
            raise NotRewritableError("its length depends on the data")
        if moving is None:
            x = _fixed(site, x, axis, _positions(size, first, last, step))
            continue
        if not (offsets := window(first, last, step, size)):
            raise NotRewritableError("its window is empty, or longer than the tensor")
        offset = site[1].slice(0, at, at + 1).cast(np.int32)
        # Past the end the original returns fewer rows, which a fixed shape cannot: the last one repeats.
        x = x.take(axis, (_from_the_start(offset, size) + np.array(offsets)).clamp_index(0, size - 1))
    return [x]


def _positions(size: int, start: int, end: int, step: int) -> range:
    if step > 0:
        return range(size)[start:end:step]
    # Unlike Python, ONNX moves a start before the tensor onto its first element.
    return range(size)[max(start, -size) : None if end == 2**63 - 1 else end : step]


def _fixed(site: Site, x: Expr, axis: int, positions: range) -> Expr:
    if not positions:
        raise NotRewritableError("one of its tensors is empty")
    if positions.step == 1 or len(positions) == 1:
        return x.slice(axis, positions.start, positions.start + len(positions))
    end = positions.stop if positions.stop >= 0 else -x.shape[axis] - 1
    return x.apply("Slice", *(site.integers([n]) for n in (positions.start, end, axis, positions.step)))


def _offsets(site: Site) -> OffsetReader[ir.Value]:
    def numbers(value: ir.Value) -> list[int] | None:
        array = site.known(Expr(site, value))
        return None if array is None else array.ravel().tolist()

    def source(value: ir.Value) -> tuple[str, list[ir.Value]]:
        if (node := value.producer()) is None:
            return "", []
        inputs = present(node.inputs)
        is_integer_cast = node.op_type == "Cast" and Expr(site, inputs[0]).dtype.kind != "f"
        return "Identity" if is_integer_cast else node.op_type, inputs

    return OffsetReader(numbers, lambda value: Expr(site, value).size, source)


def gather(site: Site) -> list[Expr]:
    """Gather by a scalar or a constant table → by a list; from a very long axis → by int32 indices"""
    x, indices = site[0], site[1].cast(np.int32)
    axis = site.attribute("axis") % x.rank
    if indices.rank and (known := site.known(site[1])) is not None:
        # Indices of another rank match none of the patterns that MIGraphX's GPU compiler mistakes.
        table = site.constant(known.reshape(-1) if indices.rank > 1 else known[None], np.int32)
        return [x.take(axis, table).reshape(*Expr(site, site.node.outputs[0]).shape)]
    return [x.take(axis, indices) if indices.rank else x.take(axis, indices.reshape(1)).squeeze(axis)]


def gather_elements(site: Site) -> list[Expr]:
    """GatherElements by constant indices → a Gather from the flattened tensor, by a list"""
    x, places = site[0], list(np.indices(site[1].shape))
    places[site.attribute("axis")] = site.required(site[1], "list of indices")
    flat = np.ravel_multi_index(places, x.shape, mode="wrap").ravel()
    return [x.reshape(-1).take(0, flat).reshape(*site[1].shape)]


def from_the_start(site: Site) -> list[Expr]:
    """GatherElements, ScatterElements and ScatterND → the same, with no index negative"""
    x, indices = site[0], site[1]
    if site.node.op_type == "ScatterND":
        indices = _from_the_start(indices, np.array(x.shape[: indices.shape[-1]]))
    else:
        indices = _from_the_start(indices.cast(np.int32), x.shape[site.attribute("axis")])
    rest = [site[2]] if site.has_input(2) else []
    return site.again([x, indices, *rest])


def _from_the_start(indices: Expr, size: int | np.ndarray) -> Expr:
    if (known := indices.site.known(indices)) is not None:
        return indices.like(known % size)
    return indices.apply("Mod", size)


def trilu(site: Site) -> list[Expr]:
    """Trilu → Where, by a constant mask"""
    x = site[0]
    offset = site.required(site[1], "diagonal").item() if site.has_input(1) else 0
    rows, columns = (np.arange(size) for size in x.shape[-2:])
    if x.dtype.kind != "f":
        return site.again([x, site.constant(offset, np.int64)])
    # Two vectors, which the runtime folds into the mask, keep the file small.
    above, edge = site.constant(columns, np.int32), along(0, 2, rows + offset)
    return [x.like(0).where(above < edge if site.attribute("upper") else above > edge, x)]


def concat(site: Site) -> list[Expr]:
    """Concat → the same without its empty inputs"""
    members = [
        site[at] for at, value in enumerate(site.node.inputs) if value and 0 not in (value.shape or ())
    ]
    if len(members) in (0, len(site.node.inputs)):
        raise NotRewritableError("it has no empty input to leave out")
    return site.again(members)


def reshaped(site: Site) -> list[Expr]:
    """Unsqueeze or Flatten of a scalar → Reshape; Reshape to a scalar → Squeeze"""
    if site[0].size != 1:
        raise NotRewritableError("only that of a single element has another form")
    return [site[0].reshape(*Expr(site, site.node.outputs[0]).shape)]


def idle_transpose(site: Site) -> list[Expr]:
    """A Transpose that moves no axis → its input"""
    return [site[0].transpose(*site.attribute("perm"))]


def eye_like(site: Site) -> list[Expr]:
    """EyeLike → a constant"""
    rows, columns = site[0].shape
    return [site.constant(np.eye(rows, columns, site.attribute("k")), Expr(site, site.node.outputs[0]).dtype)]
