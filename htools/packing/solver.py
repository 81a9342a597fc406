"""HiGHS, kept quiet and repeatable."""

from collections.abc import Mapping
from itertools import accumulate, count
from math import inf

import highspy

from htools.packing.program import IntegerProgram, Variable

# One thread and a fixed seed give the same search every time.
SETTINGS: dict[str, bool | int | float] = {"output_flag": False, "threads": 1, "random_seed": 0, "mip_rel_gap": 0.0}
# Finding placements is the local search's job, and these heuristics heed no limit on work.
SETTINGS |= {f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")}
# How often the solver may ask whether to go on, times its variables. Unlike a time limit, it ends alike everywhere.
MAX_WORK = 100_000
Status = highspy.HighsModelStatus


def solve(program: IntegerProgram) -> tuple[dict[Variable, int], float]:
    """The best solution that turns up, and a ceiling on the gains: minus infinity if there is no solution."""
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    column = {variable: at for at, variable in enumerate(program.upper)}
    for name, value in SETTINGS.items():
        highs.setOptionValue(name, value)
    work = count(step=len(column))
    highs.cbMipInterrupt += lambda event: event.interrupt(next(work) > MAX_WORK)
    highs.passModel(_as_matrix(program, column))
    if highs.run() == highspy.HighsStatus.kError:
        # A program that has used HiGHS itself has fixed the number of threads.
        highs.setOptionValue("threads", 0)
        highs.run()
    else:
        # Or this run would fix that number for the program.
        highspy.Highs.resetGlobalScheduler(True)
    status, info = highs.getModelStatus(), highs.getInfo()
    if status == Status.kInfeasible:
        return {}, -inf
    found = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    values = zip(column, map(round, highs.getSolution().col_value), strict=False)
    ceiling = info.mip_dual_bound if status in (Status.kOptimal, Status.kInterrupt) else inf
    return {variable: value for variable, value in values if value and found}, ceiling


def _as_matrix(program: IntegerProgram, column: Mapping[Variable, int]) -> highspy.HighsLp:
    model, rows = highspy.HighsLp(), program.inequalities
    model.num_col_, model.num_row_, model.sense_ = len(column), len(rows), highspy.ObjSense.kMaximize
    model.col_cost_ = [program.gains.get(variable, 0) for variable in column]
    model.col_lower_, model.col_upper_ = [0] * len(column), list(program.upper.values())
    model.integrality_ = [highspy.HighsVarType.kInteger] * len(column)
    model.row_lower_, model.row_upper_ = [row.least for row in rows], [row.most for row in rows]
    matrix = model.a_matrix_
    matrix.format_ = highspy.MatrixFormat.kRowwise
    matrix.start_ = list(accumulate((len(row.terms) for row in rows), initial=0))
    matrix.index_ = [column[variable] for row in rows for variable in row.terms]
    matrix.value_ = [factor for row in rows for factor in row.terms.values()]
    return model
