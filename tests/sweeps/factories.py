"""An example specification, its inputs, and functions that parse and expand YAML text."""

from fgsweep.core.settings import flatten_mapping
from sweeps.keys import InputDigests, MapInfo
from sweeps.plan import list_initial_trials
from sweeps.spec.model import Spec
from sweeps.spec.parsing import load_document

EXAMPLE = """\
name: kernels-and-resolution
resolution: [100, 150]
foreground:
  - synthetic
  - {model: gsm2016, detail: low, file: gsm2016_components_lowres.h5}
seed: [1, 2, 3]
cleaner:
  - {method: pca, modes: [3, 4, 5]}
  - {method: ica, modes: 3}
  - method: kpca
    kernel: [sigmoid, poly, rbf]
    modes: [3, 5, 7]
    epsilon: [5, 10, 20]
    coef0: [0.8, 0.9]
    degree: [1, 4]
"""


def make_map_info(key, channels=16, first_mhz=1000.0):
    return MapInfo(key, (12, 10, channels), tuple(first_mhz + i for i in range(channels)), {}, (0.3, 0.3))


INPUTS = InputDigests(
    files={"gsm2016_components_lowres.h5": "one", "copy.h5": "one"},
    maps={
        "north": make_map_info("n"),
        "south": make_map_info("s"),
        "twin": make_map_info("n"),
        "narrow": make_map_info("w", channels=8),
    },
)


def parse_text(text):
    return Spec.parse(load_document(text.encode()))


def expand_text(text, inputs=INPUTS):
    return list_initial_trials(parse_text(text), inputs)


def build_trial_document(trial):
    """Return a specification of `trial` alone, with defaults filled in."""
    return {**trial.scene.to_dict(), "cleaner": trial.cleaner.to_dict(), "measure": trial.measure.to_dict()}


def flatten_trial(trial):
    return dict(flatten_mapping(build_trial_document(trial)))
