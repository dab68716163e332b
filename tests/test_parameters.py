import pytest
from papermill.translators import PythonTranslator

from advbook import parameters

DECLARED = 'epsilon: float = 0.1\nname: str = ""\nretrain: bool = False'
DECLARED += '\nsave_to: str = ""\nsteps: int = 0\ndataset: str = "mnist"'


def checked(**given):
    """Return a notebook's variables after papermill's cell and the check."""
    namespace = {"In": ["", DECLARED, PythonTranslator.codify(given)]}
    exec("\n".join(namespace["In"]), namespace)
    parameters.check(namespace)
    return {name: namespace[name] for name in given}


def test_values_are_converted_to_their_declared_types():
    assert checked(epsilon="8/255", name=2024) == {"epsilon": 8 / 255, "name": "2024"}
    assert checked(steps=1e2, dataset="Fashion-MNIST") == {"steps": 100, "dataset": "fashion_mnist"}
    assert isinstance(checked(steps=1e2)["steps"], int)
    untouched = {"name": ["a = b"] * 40, "retrain": True, "PAPERMILL_INPUT_PATH": "in.ipynb"}
    assert checked(**untouched) == untouched


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"epsilom": 1}, "no parameter 'epsilom'. Did you mean epsilon"),
        ({"zzz": 1}, "It has epsilon, name, retrain"),
        ({"save_to": 1.10}, "-r save_to"),
        ({"retrain": "false"}, "True or False"),
        *(({"epsilon": text}, "such as 0.03 or 8/255") for text in ("0,03", "1/0", "exit()", "8/")),
    ],
)
def test_a_wrong_name_or_value_stops_the_notebook(given, cause):
    with pytest.raises(ValueError, match=cause):
        checked(**given)
