"""The plots of a training, drawn in the caller's axes from small tables."""

import pytest
from matplotlib.figure import Figure

import uavsim
from uavsim import plots


def test_training_curve_divides_own_axes(tmp_path):
    (tmp_path / "curve.csv").write_text("step,cpu_s,loss,accuracy\n1,0.1,4,0.5\n2,0.2,3,0.75\n")
    axes = Figure().subplots()
    assert plots.plot_training_curve(tmp_path, ax=axes) is axes.figure
    assert [list(panel.lines[0].get_ydata()) for panel in axes.figure.axes] == [[4, 3], [0.5, 0.75]]


def test_exit_calibration_averages_test_rows_of_equal_confidence(tmp_path):
    rows = ["test,0.6,1", "test,0.6,0", "test,0.9,1", "test,0.9,1", "train,0.1,0"]
    (tmp_path / "exits.csv").write_text("\n".join(["split,confidence_1,correct_1", *rows]))
    plots.plot_exit_calibration(tmp_path / "exits.csv", axes := Figure().subplots())
    assert axes.lines[0].get_xydata().ravel() == pytest.approx([60, 50, 90, 100])
    assert axes.get_xlim() == pytest.approx((40, 100))


def test_table_of_another_trainer_is_rejected(tmp_path):
    (tmp_path / "predictions.csv").write_text("recording,time_s,true_x,estimated_x\na,0,1,1\n")
    with pytest.raises(uavsim.InputError, match=r"requires a training with widths\.csv"):
        plots.plot_layer_widths(tmp_path)
    with pytest.raises(uavsim.InputError, match="lacks a column that plot_confusion_matrix requires: 'truth'"):
        plots.plot_confusion_matrix(tmp_path)
