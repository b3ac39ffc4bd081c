"""The module's self-test: a small adaptation on generated heads, through the real worker."""

import tempfile
from pathlib import Path
from typing import Any

from CrossModaUDALib.logic import CrossModaUDALogic
from oncoslice.adaptation.synthetic import STEPS


def check_synthetic_study(test: Any) -> None:
    """Run the checks with the `ScriptedLoadableModuleTest` `test`."""
    logic = CrossModaUDALogic()
    with tempfile.TemporaryDirectory() as directory:
        nodes = logic.loadSample(directory)
        source, target, model = (Path(directory, name) for name in ("source", "target", "model"))
        test.delayDisplay("Adapting from synthetic FLAIRs to other patients' T2s")
        logic.adapt(source, "flair", target, "t2", model, size="small", steps=STEPS, rounds=1, install=False)
        result = logic.run(nodes["image"], str(model), reference=nodes["reference"])
    (scores,) = result.measurements["agreement"].values()
    test.assertGreater(scores["dice"], 0.7)
    test.assertEqual(result.table.GetNumberOfRows(), 1)
    test.delayDisplay(f"Passed. {result.finding}")
