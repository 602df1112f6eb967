"""The files that `split` and `deploy` write for each site."""

import numpy as np
import onnx
import onnx.parser
import pandas as pd

from peerfuse.agents.config.setup import deployed_setup
from peerfuse.experts.site import Site, load_site
from peerfuse.launcher.deploy.folders import write_deployment
from peerfuse.launcher.local.split import split_table
from peerfuse.tables.files.read import read_table
from peerfuse.tables.rows import Rows


def test_split_keeps_the_table_s_spelling(tmp_path):
    lines = [f"{n % 5};{['TRUE', 'FALSE'][n % 2]};0{n % 3};{n},5;{['yes', 'no'][n % 2]}" for n in range(64)]
    (tmp_path / "t.csv").write_text("\n".join(["count;flag;code;size;y", *lines]))
    split_table(read_table(tmp_path / "t.csv"), "y", tmp_path / "out", 1, False, None, 0)

    own = tmp_path / "out/site0"
    written = (own / "train.csv").read_text().splitlines()[1:]
    assert set(written) <= {line.replace(",", ".").replace(";", ",") for line in lines}
    site = load_site("a", Site(own / "model.joblib", holdout_data=own / "holdout.csv"), "y")
    assert site.error < 0.2 and not site.warnings


def test_deploy_takes_the_weights_beside_a_graph_and_a_site_with_no_model(tmp_path):
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> net (float[N, 2] x) => (float[N, 1] y) { y = MatMul(x, w) }'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2, 1), 3, "f"), "w"))
    onnx.save(graph, tmp_path / "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    pd.DataFrame({"a": [1], "y": [2]}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "swarm.toml").write_text(
        'target = "y"\ntarget_range = [0, inf]\n'
        '[agents.agent-1]\nmodel = "net.onnx"\n[agents."北京"]\ntrain_data = "t.csv"\ntypes = {a = "integer"}\n'
    )
    write_deployment(tmp_path / "swarm.toml", out := tmp_path / "out", "peerfuse", False)

    (tmp_path / "net.onnx.data").unlink()
    setup = deployed_setup(out / "shared/swarm.toml", "agent-1", out / "sites/agent-1/site.toml")
    assert setup.site.expert.vote(Rows.of([[1.0, 1.0]])).values[0, 0] == 6
    assert setup.roster.target_range == (0, np.inf)
    lender = deployed_setup(out / "shared/swarm.toml", "北京", out / "sites/agent-1-agent-1/site.toml").site
    assert lender.train.y == [2]


def test_a_deployed_site_s_file_stands_alone(tmp_path):
    pd.DataFrame({"a": [1], "y": [2]}).to_csv(tmp_path / "t.csv", index=False)
    agents = "".join(f'[agents.{name}]\ntrain_data = "t.csv"\nallow = ["describe"]\n' for name in "abc")
    (tmp_path / "swarm.toml").write_text(f'target = "y"\nmasked = true\n{agents}')
    write_deployment(tmp_path / "swarm.toml", out := tmp_path / "out", "peerfuse", False)

    shared = out / "shared/swarm.toml"
    edited = (
        shared.read_text().replace("masked = true", "quorum = 1").replace("[agents.a]", "[agents.a]\nmin_count = 1")
    )
    shared.write_text(edited)
    setup = deployed_setup(shared, "a", out / "sites/a/site.toml")
    assert (setup.roster.masked, setup.roster.quorum, setup.site.min_count) == (True, 2, 5)
