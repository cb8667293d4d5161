"""Two algorithms of your own for `evrig evaluate --method my_method:NAME`."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from diagnosis import Verdict, symptom_parameters
from recordings import Recording, Sampled


def by_kurtosis(recording: Recording) -> Verdict:
    """A function from Recording to Verdict. This one reports `outer` for any impulses."""
    channel = recording["vibration"]
    assert isinstance(channel, Sampled)
    jerk = np.diff(channel.values)
    kurtosis = np.mean(jerk**4) / np.mean(jerk**2) ** 2
    return Verdict.of("outer" if kurtosis > 6 else "healthy", f"kurtosis {kurtosis:.1f}")


# An estimator is trained on the windows of `scenarios.load`: windows x channels x samples.
forest = make_pipeline(
    FunctionTransformer(lambda x: symptom_parameters(x[:, 0], 12_800)),
    RandomForestClassifier(random_state=0),
)
