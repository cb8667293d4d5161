import numpy as np
import pytest
from matplotlib.figure import Figure

from diagnosis.monitor import diagnose
from diagnosis.verdict import Verdict
from scenarios.plots.engine import plot_contributions, plot_misfires, plot_speed_against_angle
from tests.support.rigid_engine import simulate_rigid_engine


def render_plot(plot, verdict):
    ax = plot(verdict, Figure().subplots())
    ax.figure.draw_without_rendering()
    return ax


def test_engine_plots_show_dead_cylinder():
    verdict = diagnose(simulate_rigid_engine(misfires=lambda cycle, number: number == 4))
    assert not verdict.evidence.firings["status"].any()
    bars = render_plot(plot_contributions, verdict)
    heights = [bar.get_paths()[0].vertices[:, 1].mean() for bar in bars.collections]
    assert bars.get_xticklabels()[heights.index(min(heights))].get_text().startswith("cylinder 4")
    assert len(render_plot(plot_misfires, verdict).lines[-1].get_xdata()) == len(
        verdict.evidence.misfires
    )
    assert "cylinder 1" in render_plot(plot_speed_against_angle, verdict).get_xlabel()


@pytest.mark.parametrize("plot", [plot_contributions, plot_misfires, plot_speed_against_angle])
def test_engine_plots_show_placeholder_without_evidence(plot):
    assert render_plot(plot, Verdict("undecided")).texts


def test_engine_plots_show_no_evaluated_firing_when_cranking():
    verdict = diagnose(simulate_rigid_engine(rpm=300, inertia_kg_m2=2))
    assert render_plot(plot_contributions, verdict).texts[0].get_text().startswith("No firing")
    [markers] = render_plot(plot_misfires, verdict).lines
    assert markers.get_label() == f"not evaluated ({verdict.evidence.firings.size})"
    assert len(render_plot(plot_speed_against_angle, verdict).lines) == 13


def test_plot_speed_against_angle_includes_early_single_misfire():
    verdict = diagnose(
        simulate_rigid_engine(misfires=lambda cycle, number: (cycle, number) == (15, 4))
    )
    assert len(verdict.evidence.misfires) == 1
    lines = render_plot(plot_speed_against_angle, verdict).lines
    ranges_rpm = [np.ptp(line.get_ydata()) for line in lines if len(line.get_ydata())]
    assert max(ranges_rpm) > 1.5 * np.median(ranges_rpm)
