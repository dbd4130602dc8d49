"""Everyday NumPy, against NumPy itself: assignment, scans, sorting and what is made of those."""

import pickle
import warnings

import numpy as np
import pytest

import planner as pl
from planner.tracing.listing import table
from tests.helpers import ROOT

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 9)).astype("float32")
GAPS = np.where(RNG.random(X.shape) < 0.3, np.float32("nan"), X)
GAPS[2] = [0.0, -0.0, np.inf, 1, -np.inf, 1, -0.0, np.nan, 0.0]
LONG = RNG.standard_normal(3000).astype("float32")
K = RNG.integers(0, 6, 9)
GIVEN = {"x": X, "g": GAPS, "v": LONG, "k": K, "s": X[:, :6] @ X[:, :6].T + np.eye(6, dtype="f4")}

# ruff: noqa: E501
CALLS = """
np.cumsum(x) | x.cumsum(1) | np.cumprod(x, 0) | np.cumsum(k > 2) | np.cumsum(k.astype("uint8"), dtype="uint8")
np.maximum.accumulate(g, 1) | np.minimum.accumulate(k.astype("uint64") - 3) | np.logical_or.accumulate(k > 4)
np.cumsum(v.astype(float)) | np.cumulative_sum(x, axis=1, include_initial=True) | np.cumsum(x[:, :0], 1)
np.sort(g) | np.sort(x, 0) | np.sort(v) | np.argsort(g, kind="stable") | np.argsort(k, stable=True) | np.sort(x, None)
np.sort(k.astype("uint64") - 3) | np.sort(x.astype("float16")) | np.sort(k > 2) | np.sort(x[:0])
np.partition(x, 3)[:, 3] | np.sort(np.argpartition(v, 5)[:5])
np.median(x) | np.median(x, 1) | np.median(g, 0, keepdims=True) | np.median(k) | np.nanmedian(g, 1)
np.percentile(v, 30) | np.percentile(x, [5, 50, 100], axis=0) | np.quantile(k, 0.3) | np.nanpercentile(g[3:], 40, 1)
np.searchsorted(np.sort(v), x) | np.searchsorted(np.sort(g, None), g, "right") | np.searchsorted([0, 2, 4], k)
np.digitize(x, [-1, 0, 1]) | np.digitize(k, [4, 2, 1], right=True) | np.digitize(x, np.sort(v)[::-1])
np.interp(g, [-1, 0, 2], [3, 1, 5]) | np.interp(x, np.sort(v[:40]), v[40:80], left=7)
np.bincount(k, minlength=8) | np.bincount(k, x[0], 6) | np.histogram(v) | np.histogram(k, 3)
np.histogram(g, 7, (-1, 1)) | np.histogram(v, [-2, 0, 0.5, 3], density=True) | np.histogram(v, 5, weights=v * v)
np.diff(x) | np.diff(k, 2, prepend=0) | np.diff(k > 2) | np.gradient(x) | np.gradient(v[:9], np.arange(9.0) ** 2)
np.trapezoid(x, axis=0) | np.trapezoid(x, np.sort(v[:9])) | np.average(x, 1, k + 1) | np.average(k) | np.ptp(x, 0)
np.nansum(g, 0) | np.nanmean(g, 0) | np.nanstd(g[3:], 1, ddof=1) | np.nanmax(g, 0) | np.nanargmin(g, 1) | np.nancumsum(g)
np.cov(x) | np.cov(x, rowvar=False) | np.cov(v, v * v) | np.corrcoef(x) | np.nan_to_num(g)
np.cross(x[:, :3], x[0, 3:6]) | np.kron(x[:2], k[:3]) | np.diag(k, -1) | np.diag(x, 2) | np.triu(x, 1) | np.tril(x)
np.select([x > 1, x > 0], [x, -x], 5) | np.isclose(g, x) | np.allclose(x, x + 1e-9) | np.isin(k, [1, 3]) | np.isin(x, np.append(v, x[1]))
np.meshgrid(k, x[0, :4]) | np.polyval([1, -2, 3], x) | np.convolve(v, x[0, :4], "same") | np.convolve(v[:30], v[:100])
np.convolve(k, [1, 2], "valid") | sliding_window_view(x, (2, 3)) | np.roll(x, (1, -2), (0, 1)) | np.column_stack([k, x[0]])
x.sum(1, where=x > 0) | x.max(initial=0.5, where=x < 0) | x.mean(0, where=k > 1) | np.divide(1, x, out=np.zeros_like(x), where=x > 0)
x[k, k + 1] | x[k[:, None], [0, -1]] | x[None, ..., None][0, k, :, k * 0] | x[:, np.arange(9) % 2 == 0] | x.reshape(2, 3, 9)[:, k % 3, k]
k @ k | k[:, None] @ k[None] | (x > 0) @ (x > 1).T | np.einsum("ij,kj,kl,l->i", x, x, x, x[0])
np.zeros((2, 3), like=x) + np.eye(2, 3, 1, like=x) | np.array([x[0, 0], 2], like=x) | np.linspace(x.min(), x.max(), 7) | divmod(k, 4)
x[x > 0].sum() | x[k[:6] > 1].mean(0) | g[g > 0].min() | (x[x > 0] ** 2).std() | x[x > 0].size | np.radians(x)
np.linalg.solve(s, x) | np.linalg.inv(s) @ x | np.linalg.cholesky(s) | np.linalg.eigh(s).eigenvalues | np.linalg.slogdet(s)[:]
np.linalg.svd(x, full_matrices=False)[1] | np.linalg.lstsq(x.T, x[0] ** 2)[0] | np.abs(np.linalg.qr(x.T)[1])
np.abs(np.fft.rfft(v)) / 50 | np.fft.irfft(np.fft.rfft(x) * np.exp(1j * x[:, :5]), 9) | np.fft.ifft2(np.fft.fft2(x).conj()).real
np.fft.fftshift(np.fft.fft(x, axis=0)).imag | ((x + 2j) / (1 - 1j * x) - 3).imag | np.angle((x * 1j + 1) ** 2)
"""

STATEMENTS = """
u[1:-1, 1:-1] += 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
u[1:] = u[:-1]; u[:, ::-1] = u; u[0, 0] += 1; u[-1] = k
row = u[2]; u[:, 3] = 7; row *= 2; u.T[1] = row[:6]
flat = u.reshape(-1); flat[::4] = 0; u += flat[:9]
t = u.T.reshape(-1); t[0] = 5; u[1, 1] = t[1]; u[2] = t[:9]
w = u[:, :4].ravel(); w[:] = 1; u[0] += w[:9]
u[u > 0] = 0; u[u < -1] *= -2; u[x[:, 0] > 0, 1:] = k[1:]
m = x > 0; u[m] = np.sqrt(x[m]) + u[m]
u[k] = x[0]; u[k, k] += 1; u[:, [0, -1]] = u[:, [-1, 0]]
u[k[0]] = 3; u[:, k[1]] = x[:, 0]; u[np.eye(6, 9, dtype=bool)] = 9
i, j = k.max(), k.min(); t = u[i]; u[i] = u[j]; u[j] = t * 2; u[0] += t
i = k[0]; t = u[:, i].reshape(2, 3); t.T[1] = 0; u[i][i] += 5; u[i] *= 2; u[1, :3] = t[0]
np.diff(u, 0)[0] = 1; u.conj()[1] = 2; np.conj(u)[2] = 3; np.diff(u)[3] = 4
np.add.at(u, k, x[k]); np.maximum.at(u[0], k, x[1]); np.subtract.at(u, (k, -k), 1)
np.fill_diagonal(u, [1, 2]); np.multiply(u, 2, out=u, where=k > 2); np.sum(x, 0, out=u[3])
np.matmul(s, x, out=u); u[::2].sort(); u[1].fill(2); np.copyto(u, 0, where=u > 3)
u = np.zeros(9); u += x[0]; u[1:3] = x[1, 0], x[2, 0]
u = np.zeros((4, 9), "int8", like=x); u[1] = x[0] * 9; u[2:] = u[1] + 1; u[0, k] = k
keep = u.copy(); part = u[[0, 1]]; u[0] = 0; part += 1; u = u + keep + part.sum() + np.tile(u, 1)
u[:0] = 1; u[3:3, k] = 2; np.put_along_axis(u, x.argmax(1)[:, None], -9, 1)
z = np.fft.rfft(u); z[:, 2:] = 0; z *= 1j; z[np.abs(z) > 3] = 1; u = np.fft.irfft(z, 9)
"""


def function_of(body):
    exec(
        f"def program({', '.join(GIVEN)}): {body}",
        scope := {"np": np, "sliding_window_view": np.lib.stride_tricks.sliding_window_view},
    )
    return scope["program"]


def assert_as_numpy(program, **options):
    arrays = [each.copy() for each in GIVEN.values()]
    plan = pl.plan(program, *arrays, effort="estimate", **options)
    got = pickle.loads(pickle.dumps(plan))(*arrays)
    assert arrays[0].tobytes() == X.tobytes()
    with warnings.catch_warnings(action="ignore"):
        expected = program(*arrays)
    pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5, strict=True)


@pytest.mark.usefixtures("calibrated")
@pytest.mark.parametrize("call", CALLS.strip().replace("\n", " | ").split(" | "))
def test_a_call_gives_what_numpy_does(call):
    assert_as_numpy(function_of(f"return {call}"), device="cpu")


@pytest.mark.usefixtures("calibrated")
@pytest.mark.filterwarnings("ignore::costmodels.PlannerWarning")
@pytest.mark.parametrize("device", ["cpu", "host"])
@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_an_assignment_does_what_it_does_in_numpy(statements, device):
    assert_as_numpy(function_of(f"u = x.copy(); {statements}; return u"), device=device)


@pytest.mark.usefixtures("calibrated")
@pytest.mark.parametrize(
    ("statements", "advice"),
    [
        ("x[0] = 1", r"change an argument.*copy"),
        ("x.T[1:] += 1", r"change an argument"),
        ("y = np.zeros(9); y[:] = x[0]", "like=x"),
        ("y = np.zeros(9); z = y; y += x[0]", "like=x"),
        ("y = np.zeros(10)[1:]; y += x[0]", "like=x"),
        ("y = [np.zeros(9)]; y[0] += x[0]", "like=x"),
        ("np.add.at(np.zeros(6), k, 1)", "like=x"),
        ("np.broadcast_to(x.copy(), (2, 6, 9))[0] = 1", "a broadcast"),
        ("y = x.T + 1; z = y.reshape(-1); y[0] = 1", "as a view or as a copy"),
        ("y = x[0] + 1; z = sliding_window_view(y, 2)[1:]; y[0] = 1", "sliding windows"),
        ("y = np.ones_like(np.broadcast_to(k, (2, 9))); y.ravel()[1] = 0", "as a view or as a"),
        ("x.copy()[0] = x", "can't be assigned"),
        ("return np.fft.fft(x)", r"\.real"),
        ("return np.linalg.solve(x, x)", "shapes"),
        ("return x if x.sum() > 0 else -x", r"pl\.cond"),
    ],
)
def test_what_would_differ_from_numpy_is_refused(statements, advice):
    with pytest.raises(pl.PlannerError, match=advice):
        pl.plan(function_of(statements), *GIVEN.values())


@pytest.mark.usefixtures("calibrated")
@pytest.mark.filterwarnings("ignore::costmodels.PlannerWarning")
@pytest.mark.parametrize(
    "statements",
    [
        "u = x.copy(); u[k + 1] = 0; return u",
        "u = x.copy(); u[k[0] - 12] = 0; return u",
        "return x[k * 0, k + 4]",
        "return np.bincount(k - 6, minlength=9)",
        "return x[x > 9].max()",
        "return np.nanargmax(g * np.nan)",
        "return np.linalg.inv(s * 0)",
    ],
)
def test_what_numpy_raises_for_raises(statements):
    plan = pl.plan(function_of(statements), *GIVEN.values(), effort="estimate")
    with pytest.raises(pl.PlannerError, match=r"out of range|Singular"):
        plan(*GIVEN.values())


def test_the_manual_has_the_table_of_the_code():
    manual = (ROOT / "docs" / "operations.md").read_text()
    assert table() in manual, "Paste what python -m planner.tracing.listing prints"
