"""A TensorFlow SavedModel's folder."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from advbook.evaluation.own.formats.copies import digest, private_copy
from advbook.evaluation.own.formats.errors import explained
from advbook.evaluation.own.formats.saved import Saved
from advbook.victims.saved_model import Serving


def read(folder: Path) -> Saved:
    mend = "It must be a whole SavedModel with a default signature, as from model.export(folder)."
    with private_copy(folder, ["*.pb", "variables/*", "assets/**/*"]) as copy, explained(mend):
        sha256 = digest(copy)
        _drop_optimiser_state(copy / "saved_model.pb")
        serving = Serving(tf.saved_model.load(str(copy)))
    return Saved(serving, serving.shape, sha256=sha256)


def _drop_optimiser_state(file: Path) -> None:
    """Only the Keras 2 optimiser that wrote these slots could restore them."""
    model = SavedModel.FromString(file.read_bytes())
    for graph in model.meta_graphs:
        for node in graph.object_graph_def.nodes:
            node.ClearField("slot_variables")
    file.write_bytes(model.SerializeToString())
