import webml
import webml.nn as nn
import webml.nn.functional as F
from webml import display

webml.manual_seed(0)
x = webml.linspace(-3, 3, 64, device="webgpu").unsqueeze(1)
y = webml.sin(2 * x)

model = nn.Sequential(
    nn.Linear(1, 32),
    nn.GELU(),
    nn.Linear(32, 32),
    nn.GELU(),
    nn.Linear(32, 1),
).to("webgpu")
optimizer = webml.optim.Adam(model.parameters(), lr=0.02)

curve = display.plot("Loss", x_label="step", log=True)
for step in range(80):
    loss = F.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 5 == 0:
        curve.add(step, loss=await loss.read())

xs, ys, guesses = [await each.read() for each in (x, y, model(x))]
display.plot("Fit").add(xs, target=ys, model=guesses)
