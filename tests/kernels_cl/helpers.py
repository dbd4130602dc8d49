from calibration.verify import check, every_form, run_candidate
from tests.kernels_cl.gpu_subset import GPU_SUBSET, among, as_gpu


def assert_all_right(session, problem, candidates):
    results = list(check(session, problem, candidates))
    assert results
    failures = [(each.candidate.name, each.failure) for each in results if each.failure]
    assert not failures, f"{problem}: {failures}"


def every_style(problem, cpu):
    on_gpu = [each for each in every_form(problem, as_gpu(cpu)) if among(GPU_SUBSET, each)]
    return every_form(problem, cpu) + on_gpu


def results(session, problem, candidates, **arrays):
    """Each candidate with its result on these arrays, whose operands have no gaps."""
    assert candidates
    inputs = {name: array.ravel() for name, array in arrays.items()}
    for candidate in candidates:
        after = run_candidate(session, problem, candidate, inputs)
        yield candidate, problem.operands["out"].view(after["out"])
