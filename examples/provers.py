"""Proving bounds on a `dense` export with Marabou, and finding its optimum with OMLT and HiGHS."""

import json
import re
import subprocess
import sys
import time

import numpy as np
import onnx

import reluc


def _solve_in_marabou(path, lo, hi, bound, at_least):
    from maraboupy import Marabou

    network = Marabou.read_onnx(path)
    inputs, output = network.inputVars[0].ravel().tolist(), int(network.outputVars[0].ravel()[0])
    for variable, low, high in zip(inputs, lo, hi):
        network.setLowerBound(variable, low)
        network.setUpperBound(variable, high)
    (network.setLowerBound if at_least else network.setUpperBound)(output, bound)
    start = time.perf_counter()
    verdict, values, _ = network.solve(options=Marabou.createOptions(verbosity=0), verbose=False)
    return verdict, [values[variable] for variable in inputs] if values else None, time.perf_counter() - start


def marabou(path, lo, hi, bound, at_least=False, limit=60):
    """Can the output be <= bound (or >=, with `at_least`) on the box? Returns the verdict, a point and the seconds.

    Marabou can ignore its own time limit, so it runs in a child process. It can also give a false counterexample,
    so each is replayed: the verdict is "unsat", "sat", "false witness" or "timeout".
    """
    query = json.dumps([str(path), list(lo), list(hi), bound, at_least])
    try:
        output = subprocess.run(
            [sys.executable, __file__, query], capture_output=True, text=True, timeout=limit, check=True
        )
    except subprocess.TimeoutExpired:
        return "timeout", None, limit
    verdict, point, seconds = json.loads(output.stdout.splitlines()[-1])
    if verdict == "sat":
        excess = reluc.load(path)(np.clip(point, lo, hi)) - bound
        verdict = "sat" if (excess if at_least else -excess) >= -1e-5 else "false witness"
    return verdict, point, seconds


def marabou_command(model, vnnlib, limit=60):
    """What Marabou's own command says of a VNN-LIB property: the verdict, any counterexample, and the seconds."""
    command = [sys.executable, "-m", "maraboupy", str(model), str(vnnlib), "--verbosity", "0"]
    start = time.perf_counter()
    try:
        printed = subprocess.run(command, capture_output=True, text=True, timeout=limit, check=True).stdout
    except subprocess.TimeoutExpired:
        return "timeout", None, limit
    seconds = time.perf_counter() - start
    point = [float(number) for number in re.findall(r"\bx\d+ = (\S+)", printed)]
    return re.search("^(sat|unsat)$", printed, re.MULTILINE)[1], point or None, seconds


def highs(path, lo, hi, maximise=False, limit=60):
    """The least (or greatest) output on the box, or None if time runs out; and the solver's seconds."""
    import pyomo.environ as pyomo
    from omlt import OmltBlock
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import ReluBigMFormulation
    from pyomo.contrib.appsi.base import TerminationCondition
    from pyomo.contrib.appsi.solvers import Highs

    network = load_onnx_neural_network(onnx.load(path), input_bounds=dict(enumerate(zip(lo, hi))))
    model = pyomo.ConcreteModel()
    model.network = OmltBlock()
    model.network.build_formulation(ReluBigMFormulation(network))
    model.goal = pyomo.Objective(expr=model.network.outputs[0], sense=pyomo.maximize if maximise else pyomo.minimize)
    solver = Highs()
    solver.config.time_limit, solver.config.load_solution, solver.config.mip_gap = limit, False, 1e-7
    solver.set_instance(model)
    start = time.perf_counter()
    result = solver.solve(model)
    solved = result.termination_condition == TerminationCondition.optimal
    return result.best_feasible_objective if solved else None, time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps(_solve_in_marabou(*json.loads(sys.argv[1]))))
