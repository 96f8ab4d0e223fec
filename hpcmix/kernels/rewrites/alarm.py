"""A program that raises a flag when it stores anything that is not finite."""

from functools import lru_cache
from typing import Any

import numpy as np

from hpcmix.core.formats import FORMATS
from hpcmix.kernels.ir import Node
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.replay import Replay, array_argument, both
from hpcmix.kernels.values import Value


def watched_formats(program: Program) -> dict[int, str]:
    """Totals are few, so they are looked at afterwards."""
    dtypes = {at: program.signature.arguments[at].dtype for at in program.results}
    return {at: FORMATS[dtype] for at, dtype in dtypes.items() if dtype in FORMATS}


class _Alarm(Replay):
    def __init__(self, program: Program) -> None:
        super().__init__(program, [array_argument("alarm", np.dtype(bool), 1)], [0])
        self._formats, self._seen = watched_formats(program), set[tuple[Node, str]]()

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        format = self._formats.get(node.data)
        if format and value.node.varies and (value.node, format) not in self._seen:
            if guard is True and not self.tracer.graph.open:
                self._seen.add((value.node, format))
            fits = self.tracer.graph.add("fits", "bool", value.node, data=format, reach=1)
            self.write("store", self.extra[0], [0], True, both(guard, ~Value(self.tracer, fits)))
        super().effect(node, subscripts, value, guard)


@lru_cache(256)
def alarmed(program: Program) -> Program:
    """It takes an array of one truth value after its own arguments."""
    return _Alarm(program).result()
