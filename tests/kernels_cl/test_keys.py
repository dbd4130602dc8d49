import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernels_cl.keys import bucket
from kernels_cl.matmul.examples import dense_product
from planner import AutotuneKey, PlannerError

KEYS = [
    AutotuneKey.Matmul(100, 7, 126, layout="TNN", aligned=(True, False, False)),
    AutotuneKey.ReduceDim(3, 1000, 1, "max"),
    AutotuneKey.Conv2d(2, 3, 224, 224, 64, (7, 7), stride=(2, 2), padding=(3, 3, 3, 3)),
    AutotuneKey.ConvTranspose2d(2, 3, 224, 224, 64, (7, 7), groups=7, output_padding=(1, 0)),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: type(key).__name__)
def test_keys_hash_print_and_survive_json(key):
    assert {AutotuneKey.from_json(key.to_json()), pickle.loads(pickle.dumps(key))} == {key}
    assert isinstance(key, AutotuneKey)
    assert str(key).startswith(type(key).__name__)


@given(st.integers(0, 10**12))
def test_a_bucket_is_a_little_above_and_is_its_own_bucket(size):
    assert size <= bucket(size) == bucket(bucket(size)) <= 1.5 * size


def test_sizes_share_a_key_and_what_changes_the_algorithm_doesnt():
    def key(dtype="float32", m=512, k=128, **options):
        return dense_product(dtype, m, 8, k, **options).autotune_key()

    assert key(m=500, k=120) == key()
    assert len({key(), key(m=1024), key(k=126), key("float16"), key(trans_a=True)}) == 5
    assert (KEYS[3].window, KEYS[3].groups, KEYS[3].height) == ((7, 7), 7, 256)


@pytest.mark.parametrize("text", ["", "[]", '{"variant": "Other"}', '{"variant": "Matmul"}'])
def test_bad_json(text):
    with pytest.raises(PlannerError, match="isn't an AutotuneKey"):
        AutotuneKey.from_json(text)
