"""Arguments that PyTorch refuses, but for which the first release gave a usable answer."""

import webml
import webml.nn.functional as F


def test_they_keep_their_answers():
    x = webml.tensor([[-2.0, -4.0], [1.0, 3.0]])
    assert webml.isclose(x, x + 1, rtol=-0.5, atol=2).tolist() == [[True, False], [True, False]]
    assert F.prelu(x, webml.tensor([[0.5, 0.25]])).tolist() == [[-1, -1], [1, 3]]
    assert F.triplet_margin_loss(x, x + 2, x + 1, margin=0, p=1, eps=0).item() == 2
    assert x.narrow(0, webml.tensor(True), 1).tolist() == [[1, 3]]
    assert x[0, 0].flipud().item() == -2
