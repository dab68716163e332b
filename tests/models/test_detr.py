"""The DETR port, against outputs of transformers 5.27.1 on the same pixels."""

import numpy as np
import pytest
import safetensors.numpy

from advbook import images, models, zoo


def test_detr_agrees_with_transformers():
    detector, photo = zoo.load("coco/detr"), images.load("coffee", None)[:330, :451]
    logits, boxes = (np.array(part[0]) for part in detector(photo[None]))
    expected = [[11.916, -2.336, 4.693], [0.487, 11.237, 6.777], [-0.862, 0.676, 8.543]]
    np.testing.assert_allclose(logits[[71, 21, 0]][:, [47, 50, 91]], expected, atol=0.01)
    corners = [[0.3731, 0.0611, 0.9203, 0.8386], [0.7196, 0.2004, 0.9387, 0.9747]]
    np.testing.assert_allclose(boxes[[71, 21]], corners, atol=1e-3)
    found = {one.name: one.box for one in reversed(detector.detect(photo, threshold=0.9)[0])}
    np.testing.assert_allclose([found["cup"], found["spoon"]], corners, atol=1e-3)


def test_other_weights_are_refused(tmp_path):
    safetensors.numpy.save_file({"weight": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="another network than DETR"):
        models.DETR(tmp_path / "model.safetensors")
