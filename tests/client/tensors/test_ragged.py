import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp

ROWS = [[], [1.0, 2.0], [], [3.0], []]


def lists(ragged):
    return [row.tolist() for row in ragged.numpy()]


def test_rows_move_sum_and_take_other_values(ctx):
    ragged = rl.RaggedTensor.from_rows(ROWS, device="/task:0").to_device("/task:1")
    assert ragged.device == ragged.row_splits.device == ctx.devices[2] and lists(ragged) == ROWS
    assert ragged.row_sums().numpy().tolist() == [0, 3, 0, 3, 0]
    assert lists(ragged.with_values(["a", "b", "c"])) == [[], ["a", "b"], [], ["c"], []]
    assert rl.RaggedTensor.from_rows([[], []]).row_sums().numpy().tolist() == [0, 0]
    assert repr(ragged).startswith("<RaggedTensor of float64[3] in 5 rows on")


@pytest.mark.parametrize("wrap", [rl.function, lambda f: f], ids=["traced", "eager"])
def test_gradients_through_an_all_gather_of_uneven_rows(ctx, wrap):
    @wrap
    def f(parts):
        with rl.GradientTape() as tape:
            tape.watch(parts)
            everything = ctx.all_gather([part.with_values(part.values**2) for part in parts])[1]
            loss = everything.row_sums() * xp.arange(7)
        return everything, tape.gradient(loss, parts)

    pairs = zip((ROWS, [[4.0, 5.0, 6.0], [7.0]]), ctx.tasks, strict=False)
    everything, gradients = f(
        [rl.RaggedTensor.from_rows(rows, device=task) for rows, task in pairs]
    )
    assert lists(everything) == [[], [1, 4], [], [9], [], [16, 25, 36], [49]]
    assert [lists(g) for g in gradients] == [[[], [2, 4], [], [18], []], [[40, 50, 60], [84]]]


@pytest.mark.parametrize("splits", [[1, 3], [0, 2], [0, 2, 1, 3], [], [[0, 3]], [0.0, 3.0]])
def test_wrong_splits_are_refused(splits):
    for given in (splits, xp.asarray(splits)):
        with pytest.raises(ValueError, match="row splits"):
            rl.RaggedTensor(np.ones(3), given).row_sums().numpy()
