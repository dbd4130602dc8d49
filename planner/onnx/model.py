"""Opens a model, and reads its tensors from the file itself or from its folder."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from costmodels import PlannerError
from kernels_cl.dtypes import ITEM_BYTES
from planner.common.paths import expanded
from planner.ir.limits import check_nodes
from planner.onnx.outline import inlined, outline

DOMAINS = ("", "ai.onnx")
TYPES: dict[int, str] = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x)): x for x in ITEM_BYTES}
NIBBLES = {np.dtype(ml_dtypes.int4): np.dtype("int8"), np.dtype(ml_dtypes.uint4): np.dtype("uint8")}
"""Types that only quantised weights have, each with the one that holds its values."""
_STORED = TYPES | {TensorProto.INT4: "int4", TensorProto.UINT4: "uint4"}


class UnsupportedError(PlannerError):
    """One part of a model, as opposed to a damaged file."""


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    """An outline, whose tensors `array` reads."""
    tensors: Sequence[TensorProto]
    path: Path | None
    fed: frozenset[str] = frozenset()
    """The inputs that are given in place of their defaults."""

    def __str__(self) -> str:
        return str(self.path or "The model")

    @property
    def opset(self) -> int:
        return max((x.version for x in self.proto.opset_import if x.domain in DOMAINS), default=0)

    @property
    def defaults(self) -> set[str]:
        """The inputs that have a weight of their name. Older models list every weight so."""
        graph = self.proto.graph
        return {each.name for each in graph.initializer} & {each.name for each in graph.input}

    @property
    def inputs(self) -> list[ValueInfoProto]:
        constants = self.defaults - self.fed
        return [each for each in self.proto.graph.input if each.name not in constants]

    @property
    def files(self) -> list[Path]:
        """Its own, and those that it names for its weights."""
        if self.path is None:
            return []
        folder = self.path.parent.resolve()
        locations = {_location(each) for each in self.tensors if each.external_data}
        return [self.path, *(Path(os.path.normpath(folder / each)) for each in sorted(locations))]

    def feeding(self, names: Iterable[str]) -> "Model":
        """Those of the names that have a default become inputs."""
        return replace(self, fed=self.fed | self.defaults.intersection(names))

    def array(self, outlined: TensorProto) -> NDArray[Any]:
        tensor = self.tensors[int(outlined.doc_string)]
        dtype = np.dtype(stored_type_of(tensor.data_type))
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a length is negative")
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, dtype)
            return onnx.numpy_helper.to_array(tensor)
        except ValueError as error:
            raise PlannerError(
                f"{self} is damaged: the values of {tensor.name!r} don't fill its shape "
                f"{tuple(tensor.dims)} ({error}). Copy or export it again."
            ) from error

    def _external(self, tensor: TensorProto, dtype: np.dtype[Any]) -> NDArray[Any]:
        entries = {each.key: each.value for each in tensor.external_data}
        file = self._file(tensor.name, _location(tensor))
        offset, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
        size_bytes = -(-count // 2) if dtype in NIBBLES else count * dtype.itemsize
        if offset < 0 or int(entries.get("length", size_bytes)) != size_bytes:
            raise ValueError(f"it states another place or length in {file}")
        try:
            if file.stat().st_size < offset + size_bytes:
                raise ValueError(f"{file} is cut short")
            if dtype in NIBBLES:
                raw = np.fromfile(file, np.uint8, size_bytes, offset=offset).tobytes()
                whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
                return onnx.numpy_helper.to_array(whole)
            values = np.fromfile(file, dtype.newbyteorder("<"), count, offset=offset)
            return values.astype(dtype, copy=False).reshape(tensor.dims)
        except OSError as error:
            raise PlannerError(f"Can't read the weight file {file}: {error.strerror}.") from error

    def _file(self, name: str, location: str) -> Path:
        """A download cache links the model and its weights into one other folder, so that folder
        counts as the model's too."""
        if self.path is None:
            raise PlannerError(
                f"The values of {name!r} are in the file {location!r}, and a model in memory has "
                "no folder. Give from_onnx the model's path, or load it with its external data."
            )
        folder = self.path.parent.resolve()
        named = Path(os.path.normpath(folder / location))
        file = Path(os.path.realpath(named))
        homes = (folder, self.path.resolve().parent)
        if not (named.is_relative_to(folder) and any(map(file.is_relative_to, homes))):
            raise PlannerError(
                f"{self} wants {name!r} from {location!r}, which is outside its folder. Weight "
                "files are read only from inside it."
            )
        if not file.is_file():
            raise PlannerError(
                f"{self} needs the weight file {location!r}, which is missing. Put it in {folder}."
            )
        return file


def _location(tensor: TensorProto) -> str:
    return os.fsdecode({each.key: each.value for each in tensor.external_data}.get("location", ""))


def stored_type_of(number: int) -> str:
    return _STORED.get(number) or type_of(number)


def type_of(number: int) -> str:
    if number not in TYPES:
        known = number in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(number).lower() if known else number
        raise UnsupportedError(f"the type {name} isn't supported")
    return TYPES[number]


def read(path_or_model: object) -> Model:
    if isinstance(path_or_model, ModelProto):
        proto, path = path_or_model, None
    elif isinstance(path_or_model, str | os.PathLike):
        path = expanded(path_or_model)
        proto = _parsed(path)
    else:
        raise PlannerError(
            f"from_onnx takes a path or an onnx.ModelProto, not a {type(path_or_model).__name__}."
        )
    graph: GraphProto = proto.graph
    if not (proto.ir_version and graph.output and proto.opset_import):
        raise _not_a_model(path or "That", "it lacks a version, outputs or an opset")
    proto, tensors = outline(proto)
    if proto.functions:
        try:
            proto = inlined(proto)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise _not_a_model(path or "That", f"of its functions: {error}") from error
    check_nodes(len(proto.graph.node))
    return Model(proto, tensors, path)


def _parsed(path: Path) -> ModelProto:
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise _not_a_model(path, "one has 2 GiB at most, apart from its weight files")
        return ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise _not_a_model(path, "it is cut short, damaged or another kind of file") from error


def _not_a_model(what: object, why: str) -> PlannerError:
    return PlannerError(f"{what} isn't a whole ONNX model: {why}. Copy or export it again.")
