from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import reluc


@pytest.fixture(autouse=True)
def nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    formulas = {"1": "max(x, y)", "2": "min(x, 2*y)", "7": "max(x + y, 0, 2*y)"}
    f = reluc.stack({name: reluc.parse(formula) for name, formula in formulas.items()})
    f.save("f.json")
    return f


def run(cli, table, *options, model="f.json"):
    Path("p.csv").write_text(table)
    status, out, err = cli("run", model, "p.csv", "--output-column", "node", *options)
    return err if status else out


def test_each_row_gets_the_output_that_it_names(cli, nodes):
    reluc.export(nodes, "f.onnx", form="fast", winner=True, gradient=True)
    table = "y,Node,x\n1,1,3\n1,2.0,3\n5,007,0\n"
    for model in ["f.json", "f.onnx"]:
        out = run(cli, table, "--winner", "--gradient", model=model)
        assert out == "y,winner,gradient_x,gradient_y\n3,0,1,0\n2,1,0,2\n10,2,0,2\n"
        assert run(cli, table, "--select", "7,2,1", model=model) == "y\n3\n2\n10\n"
        refusal = run(cli, table, "--select", "1,2", model=model)
        assert "row 4, column 'Node': no selected output is named '007'" in refusal
    assert run(cli, "x;y;node\n3,5;1;2,0\n") == "y\n2\n"


def test_typed_tables(cli):
    for node in [[1, 7], [1.0, 7.0], pa.array(["1", "7"]).dictionary_encode()]:
        parquet.write_table(pa.table({"x": [3, 0], "node": node, "y": [1, 5]}), "p.parquet")
        assert cli("run", "f.json", "p.parquet", "--output-column", "node")[1] == "y\n3\n10\n"
    np.save("p.npy", [[1.0, 3, 1], [7, 0, 5]])
    assert cli("run", "f.json", "p.npy", "--output-column", "1")[1] == "y\n3\n10\n"
    assert "from 1 to 3" in cli("run", "f.json", "p.npy", "--output-column", "node")[2]


def test_outputs_without_names_keep_their_numbers_under_select(cli):
    (reluc.inputs(1) * [10, 20, 30]).save("g.json")
    assert run(cli, "node,level\ny1,1\n2,1\n", "--select", "y2,y1", model="g.json") == "y\n20\n30\n"


def test_actions(cli):
    vectors = [(0, 0, "1 0"), (1, 0, "0 1"), (2, 1, "5 5")]
    lines = [f'<Vector action="{action}" obsValue="{seen}">{alpha}</Vector>' for action, seen, alpha in vectors]
    start = '<Policy version="0.1" type="value"><AlphaVector vectorLength="2" numObsValue="2" numVectors="3">'
    Path("f.policy").write_text(start + "".join(lines) + "</AlphaVector></Policy>")
    assert run(cli, "node,p,q\n0,0,1\n1,0,1\n", "--action", model="f.policy") == 'y,action\n1,"1"\n5,"2"\n'


def test_faults_name_their_place(cli, nodes):
    assert "row 3, column 'node': no output is named '0'" in run(cli, "x,y,node\n1,1,1\n1,1,0\n")
    assert "row 3, column 'node': '' is empty" in run(cli, "x,y,node\n1,1,1\n1,1,\n")
    assert "no column is named 'node'" in run(cli, "x,y,stage\n1,1,1\n")
    nodes.named(["x", "node"]).save("g.json")
    assert "is an input" in run(cli, "x,node\n1,1\n", model="g.json")
    nodes.named(outputs=["1", "01", "1000"]).save("g.json")
    assert run(cli, "x,y,node\n3,1,01\n", model="g.json") == "y\n2\n"
    assert "could be any of the outputs ['1', '01']" in run(cli, "x,y,node\n3,1,1.0\n", model="g.json")
