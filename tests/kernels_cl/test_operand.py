import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kernels_cl.operand import Operand


@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 4, 6]), max_size=4))
def test_views_agree_with_numpy(data, shape):
    flat = np.arange(np.prod(shape, dtype=int), dtype=np.float32)
    axes = data.draw(st.permutations(range(len(shape))))
    operand, array = (
        Operand.dense("float32", shape).transpose(axes),
        flat.reshape(shape).transpose(axes),
    )
    assert np.array_equal(operand.view(flat), array)

    new, left = [], flat.size
    for _ in range(3):
        new.append(data.draw(st.sampled_from([d for d in range(1, left + 1) if left % d == 0])))
        left //= new[-1]
    reshaped, expected = operand.reshape((*new, left)), array.reshape(*new, left)
    assert (reshaped is not None) == np.shares_memory(expected, flat)
    assert reshaped is None or np.array_equal(reshaped.view(flat), expected)


def test_extents_of_a_reversed_slice():
    operand = Operand.dense("float64", (4, 10)).every((range(2, 0, -1), range(3, 8, 2)))
    assert (operand.start_bytes, operand.buffer_bytes, operand.unique_bytes) == (104, 224, 48)
