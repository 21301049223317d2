"""A run's policy in a form that other software plays."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pacecar
from pacecar.core.errors import InputError, RunError, unknown
from pacecar.study.outputs import PathLike, destination, require_new, staged

if TYPE_CHECKING:
    from pacecar.agent import Agent

FORMATS = ("onnx", "rllib")

_INPUTS = ("observation", "state", "previous_action")
_TRACED_BATCH = 32  # larger batches take a path that ONNX cannot express; the graph takes any


def export(
    run: PathLike,
    *,
    format: str,
    out: PathLike,
    best: bool = False,
    force: bool = False,
    trust: bool = False,
) -> Path:
    """Write an ONNX file, or the folder of an RLlib module. `force` may replace a file."""
    if (format := format.lower()) not in FORMATS:
        raise unknown("format", format, FORMATS)
    path = destination(out)
    if path.is_dir() if format == "onnx" else path.is_file():
        wanted = "a file" if format == "onnx" else "a folder"
        raise InputError(f"an {format} export is {wanted}, unlike {path}; choose another --out")
    require_new(path, force)
    pacecar.Run.open(run)
    agent = pacecar.load(run, best=best, trust=trust)
    with staged(path) as stage, _hushed():
        (_write_onnx if format == "onnx" else _write_rllib)(agent, stage)
    return path


def _write_onnx(agent: "Agent", path: Path) -> None:
    import torch

    from pacecar.study.network import Network

    with agent.make_env() as env:
        network = Network.of(agent, env.action_space)
        observations = torch.stack([torch.tensor(env.reset(seed=n)[0]) for n in range(2)])
    inputs = (observations, *network.start(2))
    batch = torch.export.Dim("batch", max=_TRACED_BATCH)
    try:
        program = torch.onnx.export(
            network,
            inputs,
            input_names=_INPUTS,
            output_names=list(network(*inputs)),
            dynamic_shapes={name: {0: batch} for name in _INPUTS},
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"torch cannot export this network: {error.__cause__ or error}") from error
    assert program is not None
    settings = agent.settings.model_dump(mode="json")
    program.model.metadata_props["pacecar.settings"] = json.dumps(settings)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)


@contextmanager
def _hushed() -> Iterator[None]:
    """Both libraries remark on their own deprecations, and torch on torchvision's absence."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _write_rllib(agent: "Agent", path: Path) -> None:
    from pacecar.study.rllib_module import PolicyModule

    PolicyModule.of(agent).save_to_path(path)
