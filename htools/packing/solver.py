"""HiGHS, kept quiet and repeatable."""

from collections.abc import Mapping
from itertools import accumulate
from math import inf

import highspy

from htools.packing.program import IntegerProgram, Solution, Variable

# One thread and a fixed seed give the same search every time.
SETTINGS: dict[str, bool | int | float] = {"output_flag": False, "threads": 1, "random_seed": 0, "mip_rel_gap": 0.0}
BOUND_ONLY = {f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")}
Status = highspy.HighsModelStatus


def solve(program: IntegerProgram, start: Mapping[Variable, int], branches: int, seconds: float) -> Solution:
    """`start` is part of a solution to improve on. `branches` ends the search at the same point on any machine.

    With no branches, it is the ceiling that is wanted.
    """
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    column = {variable: at for at, variable in enumerate(program.upper)}
    limits = {"mip_max_nodes": branches or 1, "time_limit": float(seconds)}
    for name, value in (SETTINGS | limits | ({} if branches else BOUND_ONLY)).items():
        highs.setOptionValue(name, value)
    highs.passModel(_as_matrix(program, column))
    if start:
        highs.setSolution(len(start), [column[each] for each in start], list(start.values()))
    if highs.run() == highspy.HighsStatus.kError:
        # A program that has used HiGHS itself has fixed the number of threads.
        highs.setOptionValue("threads", 0)
        highs.run()
    status, info, spent = highs.getModelStatus(), highs.getInfo(), highs.getRunTime()
    if status == Status.kInfeasible:
        return Solution(None, -inf, spent)
    searched = status in (Status.kOptimal, Status.kSolutionLimit, Status.kTimeLimit)
    found = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    values = zip(column, map(round, highs.getSolution().col_value), strict=False)
    return Solution(
        {variable: value for variable, value in values if value} if found else None,
        info.mip_dual_bound if searched else inf,
        spent,
    )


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
