"""A few quick checks of a driver's results: a product, and generated maps and folds."""

from calibration.verdicts import Check, record
from calibration.verify import check
from calibration.vetting import check_miniature
from kernels_cl.generated.examples import fold_checks, map_cases
from kernels_cl.generated.miniatures import miniatures_of
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable
from kernels_cl.runtime.session import Session


def spot_checks(session: Session) -> list[Check]:
    """Of the first candidate for each. Failures are stored."""
    device, product = session.info, dense_product("float32", 37, 41, 43)
    checks = list(check(session, product, applicable(product, device)[:1]))
    for problem in (next(map_cases("float32")), next(fold_checks("float32"))):
        for small in miniatures_of(problem):
            checks += (check_miniature(session, small, x) for x in applicable(small, device)[:1])
    record(device, checks)
    session.save_binaries()
    return checks
