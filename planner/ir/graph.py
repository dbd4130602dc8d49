"""An array program as data: nodes in an order in which they can run."""

import contextlib
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from costmodels import DeviceInfo, PlannerError
from kernels_cl.conv2d.geometry import Geometry, Pair
from kernels_cl.dtypes import BFLOAT16, ITEM_BYTES
from kernels_cl.epilogue import Epilogue
from kernels_cl.generated.expression import Expression
from kernels_cl.operand import Operand, Shape
from planner.common.threads import in_parts
from planner.ir import spelling
from planner.ir.calculations import Calculation
from planner.ir.conditions import Condition
from planner.ir.limits import check_rank
from planner.ir.sizes import Size
from planner.ir.views import View, composed, identity, unit_reshape

PRODUCTS = ("matmul", "narrow_matmul", "conv2d", "conv_transpose2d")
"""The operations that end in an epilogue."""

_NAMES = {(np.dtype(x).kind, size): x for x, size in ITEM_BYTES.items() if x != BFLOAT16}
_naming: ContextVar[tuple[str, ...]] = ContextVar("naming", default=())


@dataclass(frozen=True, init=False)
class Spec:
    """Stands in for a NumPy array in C order when planning. A length may be a name, which leaves
    it open."""

    shape: Shape
    dtype: str

    def __init__(
        self, shape: int | str | Iterable[int | str], dtype: DTypeLike = "float32"
    ) -> None:
        given: Any = shape if isinstance(shape, Iterable) and type(shape) is not str else [shape]
        try:
            lengths = tuple(x if isinstance(x, str | Size) else operator.index(x) for x in given)
            name = type_name(np.dtype(dtype))
        except TypeError as error:
            raise PlannerError(
                f"Spec({shape!r}, {dtype!r}) isn't a shape and a type ({error}). "
                'Write it like Spec((64, 512), "float32").'
            ) from error
        check_rank(len(lengths))
        if any(type(length) is int and length < 0 for length in lengths):
            raise PlannerError(
                f'The shape {lengths} has a negative length. Name an open size, like "batch".'
            )
        for text in (each for each in lengths if isinstance(each, str)):
            if text in ITEM_BYTES or (text.strip(" +-") or "0").isdigit():
                raise PlannerError(f"The shape {lengths} has {text!r}. Give an int, or a name.")
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        if names := [each for each in self.shape if type(each) is str]:  # type: ignore[comparison-overlap]
            raise PlannerError(f"The size of {self} depends on {', '.join(map(str, names))}.")
        return math.prod(self.shape)


def type_name(dtype: np.dtype[Any]) -> str:
    name = BFLOAT16.name if dtype == BFLOAT16 else _NAMES.get((dtype.kind, dtype.itemsize))
    if name is None:
        raise PlannerError(
            "clplan computes in float32, float16, bfloat16, float64, integers and bool, not in "
            f"{dtype}. Convert the array first, with astype(np.float32) for example."
        )
    return name


class Access(NamedTuple):
    """How a formula reads an input from its space."""

    view: View
    taken: int = 0
    """For a `take`, the length of the axis that it indexes."""


class Formula(NamedTuple):
    """An expression at each point of `space`, whose folds run over the `reduced` axes.

    The space is the node's shape. Where there is one result for each row, the reduced axes follow.
    """

    expression: Expression
    accesses: tuple[Access, ...]
    space: Shape
    reduced: Shape = ()
    plain: str = ""
    """Its name, if it is just one of the tuned reductions."""


class Finding(NamedTuple):
    """A size that depends on values, such as the length of `x[mask]`."""

    name: str
    size: int
    """Open under that name, unless the function was traced for one value."""
    most: int
    """What predictions take it for."""
    is_bound: bool


class Pooling(NamedTuple):
    kind: str
    window: Pair
    geometry: Geometry


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """One value. Nodes compare by identity.

    `op` is `input`, or a key of `lowering.operations.OPERATIONS`. The bias and the residual of one
    of `PRODUCTS` are its `addends`.
    """

    op: str
    shape: Shape
    dtype: str
    inputs: tuple["Node", ...] = ()
    addends: tuple["Node", ...] = ()
    epilogue: Epilogue = field(default=Epilogue())
    view: View = ()
    """Of a view. An `update` is its first input, with its second in this part of it."""
    formula: Formula | None = None
    attributes: Any = None
    """What is particular to its operation, such as a convolution's geometry. Frozen. An input that
    is a number has its place among the graph's `calculations`."""
    results: tuple[Spec, ...] = ()
    """Where it has several. It then has no shape or type, and `result` nodes read them."""
    layout: Operand | None = None
    """Of an input."""
    channels_last: bool = False
    """Of an image: how it lies, and how its node reads others. A formula reads either order, and
    other nodes without this are given a copy."""
    value: NDArray[Any] | None = None
    names: tuple[str, ...] = field(default_factory=_naming.get)
    """Of the nodes of a model that it does the work of."""

    @property
    def sources(self) -> tuple["Node", ...]:
        return self.inputs + self.addends

    @property
    def function(self) -> str:
        return spelling.call_of(self).function

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Of `function`: nodes and Python numbers."""
        return spelling.call_of(self).arguments

    @property
    def keywords(self) -> dict[str, Any]:
        return spelling.call_of(self).keywords

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise PlannerError(
            f"The node {self} is no array. Pass it to `replaced` after the function, which then "
            "gets an array for it."
        )

    def __repr__(self) -> str:
        return spelling.line_of(self, spelling.type_of)

    @property
    def is_number(self) -> bool:
        return self.op == "input" and self.attributes is not None

    @property
    def is_view(self) -> bool:
        return self.op in ("view", "reshape")


@contextlib.contextmanager
def named(*names: str) -> Iterator[None]:
    """The nodes that are made meanwhile bear these names."""
    token = _naming.set(tuple(filter(None, names)))
    try:
        yield
    finally:
        _naming.reset(token)


def names_of(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.names))


def constant(values: NDArray[Any]) -> Node:
    return Node("constant", values.shape, type_name(values.dtype), value=values)


def results_of(node: Node) -> list[Node]:
    """The nodes by which its several results are read."""
    specs = enumerate(node.results)
    return [Node("result", x.shape, x.dtype, (node,), attributes=index) for index, x in specs]


def views_down_to_base(node: Node) -> list[Node]:
    """The first node under it that is no view, and then the views that lead back to it."""
    chain = [node]
    while chain[-1].is_view:
        chain.append(chain[-1].inputs[0])
    return chain[::-1]


def base_of(node: Node) -> Node:
    return views_down_to_base(node)[0]


def glimpse_of(values: NDArray[Any]) -> Hashable:
    """A few of its values, so that few of the arrays that differ need comparing."""
    return values.shape, values.dtype, values.flat[:: max(1, values.size // 16)].tobytes()


def same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    bits = f"u{a.itemsize}"
    is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
    return is_alike and all(in_parts(np.array_equal, a.view(bits), b.view(bits)))


def view_of(source: Node, view: View, shape: Shape) -> Node:
    """A view of a view is one view, and a view that changes nothing is its source."""
    if source.op == "view":
        source, view = source.inputs[0], composed(source.view, view)
    if shape == source.shape and view == identity(shape):
        return source
    return Node("view", shape, source.dtype, (source,), view=view)


def reshape_of(source: Node, shape: Shape) -> Node:
    if source.op == "reshape" and shape != source.shape:
        source = source.inputs[0]
    if (view := unit_reshape(source.shape, shape)) is not None:
        return source if shape == source.shape else view_of(source, view, shape)
    return Node("reshape", shape, source.dtype, (source,))


class Contraction(NamedTuple):
    """An `einsum` of many operands, which has been traced in one of its orders."""

    subscripts: str
    nodes: tuple[Node, ...]
    """The operands, and then the result."""


class Prices(Protocol):
    """What a pass may ask about the device that a graph is being planned for."""

    @property
    def device(self) -> DeviceInfo: ...

    @property
    def is_constrained(self) -> bool:
        """Whether pins or a limit on memory rule kernels out, which no price shows."""

    @property
    def pins(self) -> Mapping[str | int, str]: ...

    @property
    def room_bytes(self) -> int:
        """The most that one array may take."""

    def at(self, sizes: Mapping[str, int]) -> "Prices":
        """With other values for these open sizes."""

    def is_guess(self, node: Node) -> bool:
        """Whether its price rests on no calibrated kernel."""

    def seconds(self, *nodes: Node) -> float:
        """What these nodes add to a call. Infinite if the device can't run one."""


@dataclass(frozen=True, repr=False)
class Graph:
    inputs: tuple[Node, ...]
    """The arrays among the arguments, then numbers, and then what is carried."""
    nodes: tuple[Node, ...]
    """Everything but the inputs."""
    outputs: tuple[Node, ...]
    returns_tuple: bool
    index_limits: tuple[tuple[int, int], ...] = ()
    """The position of each argument that indexes an axis, and that axis's length."""
    input_names: tuple[str, ...] = ()
    """A model has them, and a function doesn't."""
    output_names: tuple[str, ...] = ()
    parallel: bool = False
    """Whether its independent branches may run on several queues."""
    carried: int = 0
    """So many of the last outputs are the last inputs of the next call."""
    alternating: int = 0
    """In a loop's body, so many of the first outputs take turns with the first inputs in two
    buffers. Both start with the first state."""
    nesting: Any = None
    """Optree's spec of the other outputs, unless they are one array or a tuple of them."""
    calculations: tuple[Calculation, ...] = ()
    conditions: tuple[Condition, ...] = ()
    found: tuple[Finding, ...] = ()
    """The first outputs are the values of these, and aren't returned. `stages` cuts it there."""
    contractions: tuple[Contraction, ...] = field(default=(), compare=False)
    """They aren't saved, and hold only while their nodes are the graph's."""
    estimator: Prices | None = field(default=None, compare=False)
    successors: dict[Node, Node] | None = field(default=None, compare=False)
    """Within one pass, what stands for each node that `replaced` has changed."""

    def __repr__(self) -> str:
        return "\n".join(spelling.lines_of(self))

    @property
    def is_partial(self) -> bool:
        """Whether its function stopped short, for it needs what is found as numbers."""
        return len(self.outputs) == len(self.found) > 0

    def giving(self, outputs: tuple[Node, ...]) -> "Graph":
        """With the nodes that these outputs need."""
        placed = dict.fromkeys(self.inputs)
        for node in outputs:
            place(node, placed)
        return replace(self, nodes=tuple(placed)[len(self.inputs) :], outputs=outputs)

    def has(self, *ops: str) -> bool:
        return any(node.op in ops for node in self.nodes)

    def uses(self) -> Counter[Node]:
        counts = Counter(source for node in self.nodes for source in node.sources)
        counts.update(self.outputs)
        return counts

    def read_plainly(self) -> set[Node]:
        """The nodes with their channels last that something needs in the ordinary order."""
        readers = (node for node in self.nodes if not (node.channels_last or node.formula))
        read = itertools.chain(self.outputs, *(node.sources for node in readers))
        return {node for node in read if node.channels_last}

    def rewritten(self, rewrite: Callable[[Node, Node], Node]) -> "Graph":
        """Each node gives way to `rewrite(old, new)`, where `new` reads the rewritten sources.

        The result may be any node, and may read nodes that the graph doesn't have yet.
        """
        made = {node: node for node in self.inputs}
        placed, changed = dict.fromkeys(self.inputs), False
        for old in self.nodes:
            node = with_sources(old, made.__getitem__) if changed else old
            new = made[old] = rewrite(old, node)
            changed = changed or new is not old
            if new is node:
                placed[new] = None
            else:
                place(new, placed)
        if not changed:
            return self
        nodes, outputs = (
            tuple(placed)[len(self.inputs) :],
            tuple(map(made.__getitem__, self.outputs)),
        )
        contractions = tuple(
            Contraction(subscripts, tuple(map(made.__getitem__, own)))
            for subscripts, own in self.contractions
            if all(each in made for each in own)
        )
        return replace(self, nodes=nodes, outputs=outputs, contractions=contractions)

    def pruned(self) -> "Graph":
        """Without the nodes that no output depends on."""
        needed = set(self.outputs)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.sources)
        nodes = tuple(node for node in self.nodes if node in needed)
        return self if len(nodes) == len(self.nodes) else replace(self, nodes=nodes)


def with_sources(node: Node, new: Callable[[Node], Node]) -> Node:
    inputs, addends = tuple(map(new, node.inputs)), tuple(map(new, node.addends))
    if inputs == node.inputs and addends == node.addends:
        return node
    return Node(node.op, node.shape, node.dtype, inputs, addends, *_OTHER_FIELDS(node))


_OTHER_FIELDS = operator.attrgetter(*(each.name for each in fields(Node)[5:]))
"""`replace` would take a tenth of the time of planning."""


def place(node: Node, placed: dict[Node, None]) -> None:
    """Adds a node after those of its sources that are missing."""
    waiting = [node]
    while waiting:
        missing = [source for source in waiting[-1].sources if source not in placed]
        if missing:
            waiting += reversed(missing)
        else:
            placed[waiting.pop()] = None
