"""Opening saved models. One linear classifier, saved in every format, has one exact answer."""

import hashlib
import io
import json
import os
import sys
import zipfile
from pathlib import Path

import h5py
import huggingface_hub
import keras
import numpy as np
import onnx
import pytest
import safetensors.torch
import tensorflow as tf
import tf_keras
import torch
import transformers
from keras import layers
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from advbook import datasets, evaluation, images, models
from advbook.evaluation.own.formats import onnx_file
from advbook.evaluation.own.model import Adapted, Scaling, open_model
from advbook.storage import DATA
from tests import reference, toys

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

MODEL, WEIGHTS, BIASES = toys.linear(2)
PIXELS = np.round(255 * toys.grey_images(30)) / np.float32(255)
LOGITS = PIXELS.reshape(30, -1) @ WEIGHTS + BIASES
EPSILON = 3 / 255
EXACT = np.mean(toys.nearest(WEIGHTS, BIASES, PIXELS, "linf") > EPSILON)
LEVELS = Scaling("0, 255")
SOURCE = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 2, (4, 5)), nn.Dropout(), nn.Flatten())
"""
STATE = {
    "0.weight": torch.tensor(WEIGHTS).float().reshape(4, 5, 3, 2).permute(3, 2, 0, 1).contiguous(),
    "0.bias": torch.tensor(BIASES).float(),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    if folder := os.environ.get("ADVBOOK_DATA"):
        monkeypatch.setenv("ADVBOOK_DATA", str(Path(folder).expanduser().absolute()))
    monkeypatch.chdir(tmp_path)


class Masked(torch.nn.Module):
    """The toy for 0 to 255, with no gradient: it rounds, and its softmax saturates."""

    def __init__(self, channels_last=False):
        super().__init__()
        self.channels_last, self.dense = channels_last, torch.nn.Linear(60, 2)
        self.dense.weight.data = torch.tensor(WEIGHTS.T).float()
        self.dense.bias.data = torch.tensor(BIASES).float()
        self.eval()

    def forward(self, x):
        x = x if self.channels_last else x.permute(0, 2, 3, 1)
        return (1e4 * self.dense(x.float().round().reshape(x.shape[0], 60) / 255)).softmax(1)


class Trap:
    """Unpickling this makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("sprung",)


def assert_exact(saved, scaling=LEVELS):
    model, labels = saved.behind(scaling, PIXELS), LOGITS.argmax(axis=1)
    report = evaluation.audit(model, PIXELS, labels, epsilon=EPSILON, steps=5, queries=5)
    assert 0.1 < report.robust.value == EXACT < 0.9
    assert report.conclusive
    return " ".join(report.notes)


def logits(saved, scaling=None, pixels=PIXELS):
    return models.logits(saved.behind(scaling or Scaling(), pixels), pixels)


def refusal(*arguments):
    with pytest.raises((ValueError, FileNotFoundError)) as caught:
        open_model(*arguments)
    assert "\n" not in str(caught.value) and not Path("sprung").exists()
    return str(caught.value)


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def rewrite(path, change):
    """Replace an archive's members with `change(members)`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | change(members)).items():
            archive.writestr(name, content)


# PyTorch


def export(batch=2, free=None):
    shapes = free and [{0: free}]
    program = torch.export.export(Masked(), (torch.ones(batch, 3, 4, 5),), dynamic_shapes=shapes)
    torch.export.save(program, "m.pt2")


@pytest.mark.parametrize(
    ("batch", "free"),
    [
        (1, None),
        pytest.param(7, None, marks=pytest.mark.slow),
        pytest.param(2, torch.export.Dim("n"), marks=pytest.mark.slow),
        pytest.param(2, torch.export.Dim("n", max=4), marks=pytest.mark.slow),
    ],
    ids=["one", "seven", "any", "up to four"],
)
def test_an_exported_program_is_seen_through_whatever_its_batch_size(batch, free):
    export(batch, free)
    saved = open_model("m.pt2")
    assert (saved.image_shape, saved.name, saved.sha256) == ((4, 5, 3), "m.pt2", sha256("m.pt2"))
    assert "BPDA" in assert_exact(saved)


@pytest.mark.parametrize(
    "member", ["sample_inputs/model.pt", "weights/model.pt", "weights/weight_0"]
)
def test_a_pickle_in_an_exported_program_is_never_loaded(member):
    export()
    torch.save(Trap(), trap := io.BytesIO())

    def change(members):
        name = "m/data/weights/model_weights_config.json"
        config = json.loads(members[name])
        config["config"]["dense.weight"]["use_pickle"] = member == "weights/weight_0"
        return {f"m/data/{member}": trap.getvalue(), name: json.dumps(config)}

    rewrite("m.pt2", change)
    assert "never unpickled" in refusal("m.pt2")


def test_fixed_batches_are_searched_all_at_once():
    export(1)
    adapter, calls = open_model("m.pt2").behind(LEVELS, PIXELS), []
    adapter.module.register_forward_hook(lambda *_: calls.append(1))
    outputs, _ = adapter.forward(PIXELS)
    assert len(calls) == 1 and (outputs.argmax(axis=1) == LOGITS.argmax(axis=1)).all()


def test_a_program_exported_on_a_gpu_runs_without_one():
    export()
    cpu, gpu = b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0'
    rewrite("m.pt2", lambda members: {k: v.replace(cpu, gpu) for k, v in members.items()})
    assert gpu in Path("m.pt2").read_bytes()
    assert (logits(open_model("m.pt2"), LEVELS).argmax(axis=1) == LOGITS.argmax(axis=1)).all()


@pytest.mark.slow
def test_a_program_exported_while_training_is_not_called_robust():
    model = torch.nn.Sequential(torch.nn.Flatten(), Masked().dense, torch.nn.BatchNorm1d(2))
    torch.export.save(torch.export.export(model, (torch.ones(4, 3, 4, 5),)), "m.pt2")
    adapter = open_model("m.pt2").behind(Scaling(), PIXELS)
    labels = models.predict(adapter, PIXELS)
    report = evaluation.audit(adapter, PIXELS, labels, epsilon=0.001, steps=2, queries=2)
    assert not report.conclusive and "other images in its batch" in report.warnings[0]


@pytest.mark.parametrize("frozen", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torchscript_is_seen_through(frozen):
    script = torch.jit.script(Masked())
    (torch.jit.freeze(script) if frozen else script).save("m.pt")
    assert "BPDA" in assert_exact(open_model("m.pt"))


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.masked = Masked()

    def forward(self, x):
        return self.masked(x if bool(x.max() > 0) else -x)


def test_torchscript_that_cannot_be_seen_through_is_not_called_robust():
    torch.jit.script(Branching()).save("m.pt")
    model = open_model("m.pt").behind(LEVELS, PIXELS)
    labels = LOGITS.argmax(axis=1)
    report = evaluation.audit(model, PIXELS, labels, epsilon=EPSILON, steps=5, queries=5)
    assert report.robust.value == EXACT or not report.conclusive


def test_a_function_takes_its_weights_as_people_save_them():
    Path("nets").mkdir()
    Path("nets/toy.py").write_text(SOURCE)
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in STATE.items()}}, "a.pth")
    torch.save({"model": {f"module._orig_mod.{k}": v for k, v in STATE.items()}}, "b.pt")
    safetensors.torch.save_file(STATE, "c.safetensors")
    for source, weights in [
        ("nets.toy:build", "a.pth"),
        ("nets/toy.py:build", "b.pt"),
        (Path("nets/toy.py:build").absolute(), "c.safetensors"),
    ]:
        saved = open_model(source, weights)
        np.testing.assert_allclose(logits(saved), LOGITS, atol=1e-5)
    assert (saved.image_shape, saved.name) == ((None, None, 3), "toy.py:build")
    assert isinstance(saved.behind(Scaling(), PIXELS), torch.nn.Module)
    assert_exact(saved, Scaling())

    scaling = Scaling("-1, 1", "0.1, 0.2, 0.3", "1, 2, 4", "bgr")
    scaled = (2 * PIXELS[..., ::-1] - 1 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    expected = scaled.reshape(30, -1) @ WEIGHTS + BIASES
    np.testing.assert_allclose(logits(saved, scaling), expected, atol=1e-5)


def test_a_function_is_hashed_with_its_code_and_weights_and_runs_as_edited():
    Path("edited.py").write_text(SOURCE)
    torch.save(STATE, "a.pth")
    torch.save({key: -value for key, value in STATE.items()}, "b.pth")
    hashes = [open_model("edited:build", w).sha256 for w in ("a.pth", "a.pth", "b.pth", "", "")]
    Path("edited.py").write_text(SOURCE.replace("Dropout", "Tanh"))
    saved = open_model("edited:build", "a.pth")
    assert hashes[0] == hashes[1] and len({*hashes, saved.sha256}) == 5
    np.testing.assert_allclose(logits(saved), np.tanh(LOGITS), atol=1e-5)


def test_bad_pytorch_input_is_named():
    Path("bad.py").write_text(SOURCE + "def number(): return 1")
    Path("script.py").write_text("raise SystemExit(0)")
    torch.save(Trap(), "whole.pt")
    torch.save(Trap(), "old.pt", _use_new_zipfile_serialization=False)
    torch.save({"0.bias": STATE["0.bias"]}, "part.pth")
    export()
    for arguments, cause in [
        (["whole.pt"], "never unpickled since that runs code. Pass package.module:function"),
        (["old.pt"], "never unpickled"),
        (["bad:build", "whole.pt"], "mkdir beside tensors"),
        (["bad:build", "old.pt"], "mkdir beside tensors"),
        (["bad:build", "part.pth"], 'Missing key(s) in state_dict: "0.weight"'),
        (["bad:build", "none.pth"], "no weights at"),
        (["bad:built"], "has no attribute 'built'"),
        (["bad:number"], "must return a torch.nn.Module, not int"),
        (["absent:build"], "no module named absent"),
        (["script.py:build"], "exits on import"),
        (["bad.py"], "bad.py:build"),
        (["m.pt2", "part.pth"], "holds its own weights"),
    ]:
        assert cause in refusal(*arguments)


def test_a_real_checkpoint_gives_its_known_accuracy(needs):
    needs("mnist")
    Path("small.py").write_text(
        "from tests.reference import small_cnn\ndef build(): return small_cnn('cnn_a_mnist.pth')"
    )
    saved = open_model("small:build", reference.fetch("wong_kolter_mnist.pth"))
    digits, labels = datasets.load("mnist", "test", 500)
    wrong = np.flatnonzero(logits(saved, pixels=digits).argmax(axis=1) != labels)
    assert wrong.tolist() == reference.SOURCES["wong_kolter_mnist.pth"]["first_500_wrong"]
    assert saved.image_shape == (None, None, 1)


# ONNX


def export_onnx(example, free=False):
    axes = {"x": {0: "n"}} if free else None
    model = Masked(channels_last=example.shape[3] == 3)
    torch.onnx.export(
        model, (example,), "m.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
    )


@pytest.mark.parametrize(
    ("example", "free"),
    [(torch.ones(1, 3, 4, 5), False), (torch.ones(1, 4, 5, 3, dtype=torch.uint8), True)],
    ids=["NCHW, one at a time", "NHWC, uint8"],
)
def test_onnx_is_seen_through(example, free):
    export_onnx(example, free)
    saved = open_model("m.onnx")
    assert (saved.image_shape, saved.sha256) == ((4, 5, 3), sha256("m.onnx"))
    assert "BPDA" in assert_exact(saved)


def linear_onnx(**options):
    arrays = {"w": WEIGHTS, "b": BIASES}
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> toy (float[1, 4, 5, 3] x) => (float[1, 2] y)'
        "{ rows = Flatten(x) y = Gemm(rows, w, b) }"
    )
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    Path("folder").mkdir()
    onnx.save(model, "folder/m.onnx", **options)


def convert_with(monkeypatch, change):
    convert = onnx_file._converter()

    def wrongly(model):
        module = convert(model)
        module.register_forward_hook(lambda _, inputs, outputs: change(outputs))
        return module

    monkeypatch.setattr(onnx_file, "_converter", lambda: wrongly)


def test_onnx_runtime_gives_the_answers_and_the_conversion_the_gradient(monkeypatch):
    linear_onnx()
    convert_with(monkeypatch, lambda outputs: outputs + 0.005)
    adapter = open_model("folder/m.onnx").behind(Scaling(), PIXELS)
    np.testing.assert_allclose(adapter.answer(PIXELS), LOGITS, atol=1e-5)
    gradient = adapter.forward(PIXELS)[1](np.tile([1.0, 0], (30, 1)))
    np.testing.assert_allclose(gradient.reshape(30, 60), np.tile(WEIGHTS[:, 0], (30, 1)), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [torch.neg, pytest.param(torch.inverse, marks=pytest.mark.slow)],
    ids=["disagrees", "fails"],
)
def test_onnx_with_no_true_conversion_is_audited_by_queries(monkeypatch, change):
    linear_onnx()
    convert_with(monkeypatch, change)
    with pytest.warns(UserWarning, match="m.onnx has no true conversion"):
        assert "queries alone" in assert_exact(open_model("folder/m.onnx"), Scaling())


def test_external_data_is_read_and_hashed_from_the_models_folder_only():
    linear_onnx(save_as_external_data=True, location="data", size_threshold=0)
    saved = open_model("folder/m.onnx")
    np.testing.assert_allclose(logits(saved), LOGITS, atol=1e-5)
    Path("folder/data").write_bytes(Path("folder/data").read_bytes()[::-1])
    assert open_model("folder/m.onnx").sha256 != saved.sha256

    outside = Path("folder/data").rename("outside").absolute()
    Path("folder/link").symlink_to(outside)
    model = onnx.load("folder/m.onnx", load_external_data=False)
    for location in ("../outside", str(outside), "link"):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        Path("folder/m.onnx").write_bytes(model.SerializeToString())
        assert "inside its own folder" in refusal("folder/m.onnx")


def test_a_real_onnx_file_is_accurate_and_has_a_gradient(needs, digits):
    needs("mnist")
    pixels, labels = digits
    adapter = open_model(reference.fetch("colt_mnist.onnx")).behind(
        Scaling(mean=0.1307, std=0.3081), pixels
    )
    assert np.mean(models.predict(adapter, pixels) == labels) > 0.95 and not adapter.black_box


# Hugging Face


def pretrained(processor, kind=transformers.AutoModelForImageClassification):
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "ant", 1: "bee"}
    )
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    model.save_pretrained("tiny")
    Path("tiny/preprocessor_config.json").write_text(json.dumps(processor))
    return model


def assert_as_its_processor(saved, model, folder, path):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    values = processor(transformers.image_utils.load_image(str(path)), return_tensors="pt")
    pixels = saved.photo(path, saved.image_shape[:2], False)[None]
    scaled = np.moveaxis(saved.scaling.function(3)(pixels), 3, 1)
    np.testing.assert_allclose(scaled, values.pixel_values, atol=1e-4)
    found = logits(saved, saved.scaling, pixels)
    np.testing.assert_allclose(found, model(**values).logits.detach(), atol=1e-3)
    return found


@pytest.mark.parametrize(
    "processor",
    [
        {"image_processor_type": "ConvNextImageProcessor", "size": 16, "image_std": [1, 0.5, 0.2]},
        {"image_processor_type": "MobileViTImageProcessor", "size": 20, "crop_size": 16},  # BGR
    ],
    ids=["standardised", "bgr"],
)
def test_a_hugging_face_folder_brings_its_preprocessing_and_names(processor):
    model = pretrained(processor)
    saved = open_model("tiny")
    assert (saved.image_shape, saved.class_names) == ((16, 16, 3), ("ant", "bee"))
    assert_as_its_processor(saved, model, "tiny", photos()[0])


def test_a_hugging_face_folder_with_code_pickles_or_no_classifier_is_refused():
    pretrained({"image_processor_type": "ViTImageProcessor"}, transformers.AutoModel)
    assert "no weights for classifier" in refusal("tiny")
    Path("tiny/own.py").write_text("import os; os.mkdir('sprung')")
    code = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    Path("tiny/config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    assert "custom code" in refusal("tiny")
    Path("tiny/model.safetensors").unlink()
    torch.save(Trap(), "tiny/pytorch_model.bin")
    assert "no model.safetensors" in refusal("tiny")


def test_a_mistyped_path_is_not_taken_for_a_name(monkeypatch):
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        raise OSError("404")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    Path("models").mkdir()
    for source in ("m", "m.keras", "modles/m.pt2", "models/exported", "./a/b", "a/b/c"):
        assert refusal(source) == f"There is no model at {Path(source).absolute()}."
    assert "Hugging Face gave none" in refusal("some/one@v2") and asked == [("some/one", "v2")]


@pytest.mark.slow
def test_resnet_50_by_name_is_fed_as_by_its_own_processor():
    name = "microsoft/resnet-50"
    saved = open_model(name)
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    found = assert_as_its_processor(saved, model, name, next(DATA.glob("photos/coffee.*")))
    assert saved.class_names[found.argmax()] == "espresso"
    assert saved.scaling == Scaling("0, 1", "0.485, 0.456, 0.406", "0.229, 0.224, 0.225")


# Keras


def keras_2(*stack, activation=None):
    old = tf_keras.layers
    dense = old.Dense(2, activation)
    model = tf_keras.Sequential([tf_keras.Input(toys.SHAPE), *stack, old.Flatten(), dense])
    dense.set_weights([WEIGHTS, BIASES])
    return model


def preprocessed():
    """The toy for 0 to 255, nested, behind arithmetic on tensors and augmentation."""
    old, levels = tf_keras.layers, tf_keras.Input(toys.SHAPE)
    values = tf_keras.applications.mobilenet.preprocess_input(levels[:, ::-1][:, ::-1])
    inner = keras_2(old.DepthwiseConv2D(1, use_bias=False, depthwise_initializer="ones"))
    values = old.RandomFlip()(old.Rescaling(0.5, 0.5)(values))
    return tf_keras.Model(levels, old.Activation(tf.nn.softmax)(1e4 * inner(values)))


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
def test_a_keras_2_model_gets_the_exact_answer(path):
    preprocessed().save(path)
    if path == "m.keras":
        rewrite(path, lambda _: {"metadata.json": '{"keras_version": "2.13.1"}'})
    saved = open_model(path)
    assert (saved.image_shape, saved.sha256, saved.network) == ((4, 5, 3), sha256(path), None)
    assert_exact(saved)
    assert tf.keras.Model is keras.Model


def test_a_keras_2_model_is_trainable_only_where_keras_3_means_the_same():
    for activation, trainable in [("tanh", True), ("hard_sigmoid", False)]:
        model = keras_2(activation=activation)
        model.save("no suffix", save_format="h5")
        saved = open_model("no suffix")
        np.testing.assert_allclose(
            saved.behind(Scaling(), PIXELS)(PIXELS), model(PIXELS), atol=1e-5
        )
        assert (saved.network is not None) == trainable


@pytest.mark.parametrize("frozen", ["all", "first"])
def test_a_nested_and_frozen_keras_2_base_keeps_each_weight_in_its_place(frozen):
    old, pixels = tf_keras.layers, tf_keras.Input(toys.SHAPE)
    base = tf_keras.Model(pixels, old.BatchNormalization()(old.BatchNormalization()(pixels)))
    base.set_weights(np.random.default_rng(0).uniform(0.5, 1, (8, 3)))
    (base if frozen == "all" else base.layers[1]).trainable = False
    model = keras_2(base)
    model.save("m.h5")
    np.testing.assert_allclose(logits(open_model("m.h5")), model(PIXELS), atol=1e-4)


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
def test_tensorflows_own_softmax_may_be_an_activation(path):
    keras.Sequential([keras.Input(toys.SHAPE), MODEL, layers.Activation(tf.nn.softmax)]).save(path)
    np.testing.assert_allclose(logits(open_model(path)), LOGITS, atol=1e-5)


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
def test_a_nested_keras_2_lambda_is_not_run(path):
    trap = tf_keras.layers.Lambda(lambda x: [open("sprung", "w").close(), x][1])  # noqa: PTH123
    keras_2(tf_keras.Sequential([trap])).save(path)
    Path("sprung").unlink()
    assert "Lambda layer" in refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"math.truediv"', '"io.read_file"', "io.read_file"),
        ('"class_name": "Rescaling"', '"class_name": "Own"', "Own"),
        ('"module": "keras.layers"', '"module": "this"', "this.InputLayer"),
        ('"depth_multiplier": 1', '"depth_multiplier": 0', "Keras 2."),
    ],
)
def test_keras_2_runs_no_name_but_its_own(old, new, cause):
    preprocessed().save("m.keras")
    rewrite(
        "m.keras",
        lambda members: {"config.json": members["config.json"].decode().replace(old, new)},
    )
    assert cause in refusal("m.keras") and "this" not in sys.modules


def test_real_keras_2_files_are_read(needs):
    needs("cifar10")
    pixels, labels = datasets.load("cifar10", "test", 200)
    scaling = Scaling("0, 255", "125.307, 122.95, 113.865", "62.9932, 62.0887, 66.7048")
    found = logits(open_model(reference.fetch("lenet_cifar10.h5")), scaling, pixels)
    assert np.mean(found.argmax(axis=1) == labels) > 0.7

    photo = images.load("coffee")[None]
    saved = open_model(reference.fetch("teachable_machine.h5"))
    expected = tf_keras.models.load_model(reference.fetch("teachable_machine.h5"), compile=False)(
        2 * photo - 1
    )
    np.testing.assert_allclose(saved.behind(Scaling("-1, 1"), photo)(photo), expected, atol=1e-4)


def test_a_saved_model_with_an_old_optimisers_state_is_read():
    model = keras_2()
    model.compile(tf_keras.optimizers.legacy.Adam(0.0), "mse")
    model.train_on_batch(PIXELS, LOGITS)
    model.save("old", save_format="tf")
    file = Path("old/saved_model.pb")
    proto = SavedModel.FromString(file.read_bytes())
    for node in proto.meta_graphs[0].object_graph_def.nodes:
        if node.slot_variables:
            node.user_object.identifier = "an optimiser that nothing here has registered"
    file.write_bytes(proto.SerializeToString())
    with pytest.raises(AttributeError, match="add_slot"):
        tf.saved_model.load("old")
    np.testing.assert_allclose(logits(open_model(file)), LOGITS, atol=1e-5)


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_weights_in_another_file_are_not_read(path, way):
    MODEL.save(path)
    weights = path if path == "m.h5" else "weights.h5"
    with h5py.File(weights, "a") as file:
        if way == "link":
            file["deep/bias"] = h5py.ExternalLink("other.h5", "bias")
        elif way == "storage":
            file.create_dataset("deep/bias", (2,), "f4", external=[("other.bin", 0, 8)])
        else:
            layout = h5py.VirtualLayout((2,), "f4")
            layout[:] = h5py.VirtualSource("other.h5", "bias", (2,))
            file.create_virtual_dataset("deep/bias", layout)
    if path == "m.keras":
        rewrite(path, lambda _: {"model.weights.h5": Path(weights).read_bytes()})
    assert "deep/bias links to data elsewhere" in refusal(path)


def test_a_file_rewritten_while_it_loads_keeps_its_hash_and_its_weights(monkeypatch):
    MODEL.save("m.keras")
    before, load = sha256("m.keras"), keras.saving.load_model

    def interrupted(*arguments, **options):
        toys.linear(2, seed=1)[0].save("m.keras")
        return load(*arguments, **options)

    monkeypatch.setattr(keras.saving, "load_model", interrupted)
    saved = open_model("m.keras")
    assert saved.sha256 == before != sha256("m.keras")
    np.testing.assert_allclose(logits(saved), LOGITS, atol=1e-5)


def test_training_the_adapted_model_trains_the_network():
    stack = [
        keras.Input(toys.SHAPE),
        layers.BatchNormalization(),
        layers.Flatten(),
        layers.Dense(2),
    ]
    keras.Sequential(stack).save("m.keras")
    saved = open_model("m.keras")
    before, adapted = saved.network.get_weights(), Adapted(saved, LEVELS, PIXELS)
    adapted(PIXELS)
    assert all(map(np.array_equal, before, saved.network.get_weights()))
    adapted.compile("adam", "mse", run_eagerly=True)
    adapted.train_on_batch(PIXELS, LOGITS)
    assert not any(map(np.array_equal, before, saved.network.get_weights()))


def test_a_file_that_is_no_whole_model_is_named():
    MODEL.save("m.keras")
    MODEL.save("m.h5")
    MODEL.save_weights("m.weights.h5")
    export_onnx(torch.ones(1, 3, 4, 5))
    for suffix in ("keras", "h5", "onnx"):
        Path(f"cut.{suffix}").write_bytes(Path(f"m.{suffix}").read_bytes()[:900])
        assert "It is damaged" in refusal(f"cut.{suffix}")
    Path("empty.keras").touch()
    Path("pointer.h5").write_text("version https://git-lfs.github.com/spec/v1")
    assert "It is damaged" in refusal("empty.keras")
    assert "git lfs pull" in refusal("pointer.h5")
    assert "only weights" in refusal("m.weights.h5")
    assert "neither saved_model.pb nor config.json" in refusal(".")


@pytest.mark.parametrize(
    ("package", "module", "source", "extra"),
    [
        ("torch", "function", "a:b", "torch"),
        ("onnxruntime", "onnx_file", "m.onnx", "onnx"),
        ("transformers", "huggingface", "config.json", "huggingface"),
        ("tf_keras", "keras_2", "m.h5", "keras2"),
    ],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, package, module, source, extra):
    Path("m.onnx").touch()
    Path("config.json").touch()
    keras_2(activation="hard_sigmoid").save("m.h5")
    formats = "advbook.evaluation.own.formats"
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"{formats}.{module}", raising=False)
    monkeypatch.delattr(sys.modules[formats], module, raising=False)
    assert refusal(source).endswith(f"pip install 'advbook[{extra}]'")


# Photos


def photos(bitmap=False):
    """Save a turned JPEG first, then the other kinds that loaders read differently."""
    Path("photos").mkdir()
    levels = np.uint8(255 * images.load("chelsea", None)[::4, ::4])
    photo, exif = Image.fromarray(levels), Image.Exif()
    exif[0x0112] = 6
    photo.save("photos/0.jpg", exif=exif)
    Image.fromarray(np.dstack([levels, levels[..., 0]])).save("photos/1.png")
    photo.quantize(16).save("photos/2.png", transparency=0)
    photo.rotate(90, expand=True).convert("L").save("photos/3.png")
    Image.fromarray(levels[..., 0].astype(np.uint16) * 257).save("photos/4.png")
    if bitmap:
        photo.save("photos/5.bmp")
    return sorted(Path("photos").iterdir())


@pytest.mark.parametrize(("crop", "channels"), [(False, 3), (True, 3), (True, 1)])
def test_a_keras_model_gets_the_pixels_of_keras_loader(crop, channels):
    toys.linear(2, (20, 24, channels))[0].save("m.keras")
    saved, paths = open_model("m.keras"), photos(bitmap=channels == 3)
    loader = keras.utils.image_dataset_from_directory(
        "photos",
        labels=None,
        color_mode="rgb" if channels == 3 else "grayscale",
        image_size=(20, 24),
        shuffle=False,
        crop_to_aspect_ratio=crop,
    )
    found = np.stack([saved.photo(path, (20, 24), crop) for path in paths])
    np.testing.assert_allclose(found, next(iter(loader)) / 255, atol=1e-6)
    paths[0].write_bytes(paths[0].read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"0\.jpg cannot be read"):
        saved.photo(paths[0], None, False)


def test_a_pytorch_model_gets_the_pixels_of_resize_and_centre_crop():
    Path("toy.py").write_text(SOURCE)
    saved, paths = open_model("toy.py:build"), photos()
    for path in paths[:3]:
        photo = Image.open(path).convert("RGB")
        assert photo.size == (113, 75)
        squashed = np.asarray(photo.resize((24, 20), Image.Resampling.BILINEAR))
        cropped = np.asarray(photo.resize((30, 20), Image.Resampling.BILINEAR))[:, 5:25]
        np.testing.assert_allclose(255 * saved.photo(path, (20, 24), False), squashed, atol=1e-4)
        np.testing.assert_allclose(255 * saved.photo(path, (20, 20), True), cropped, atol=1.001)
    deep, red = saved.photo(paths[4], None, False), saved.photo(paths[1], None, False)[..., 0]
    assert deep.dtype == np.float32 and (deep == red[..., None]).all()
