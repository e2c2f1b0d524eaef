"""Uses the best-known packages of Pyodide's real distribution, which the tests have a stand-in for.

The scheduled workflow runs this with ``webml run --browser``.
"""

import io

import matplotlib
import numpy as np
import pandas as pd
import torch
import torchvision
import transformers
from matplotlib.figure import Figure
from PIL import Image
from sklearn.linear_model import LinearRegression

table = pd.read_csv(io.StringIO("x,y,group\n0,1,a\n1,3,a\n2,5,b\n"))
assert table.groupby("group")["y"].sum().to_dict() == {"a": 4, "b": 5}

line = LinearRegression().fit(table[["x"]], table["y"])
np.testing.assert_allclose([*line.coef_, line.intercept_], [2, 1])

figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
figure.subplots().contour([[0, 1], [1, 2]])
file = io.BytesIO()
figure.savefig(file, format="png")
picture = Image.open(file).convert("RGB")
pixels = torchvision.transforms.functional.to_tensor(picture)
assert (pixels.shape, pixels[:, 0, 0].tolist()) == ((3, 50, 100), [1, 0, 0])

configuration = transformers.GPT2Config(vocab_size=11, n_embd=8, n_head=2, n_layer=1)
logits = transformers.GPT2LMHeadModel(configuration)(torch.tensor([[1, 2]])).logits
assert logits.shape == (1, 2, 11)

print(f"passed, with matplotlib {matplotlib.__version__} and NumPy {np.__version__}")
