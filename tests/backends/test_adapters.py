"""Which GPU is asked for, and what is made of the answer, with stand-ins for other GPUs."""

import dataclasses
import sys

import pytest
from lowering import TARGETS

from webml.backends.webgpu import native, tuning
from webml.backends.webgpu.adapter import Adapter, Limits

OPEN = """async ({ widths, side, userAgent }) => {
  const { openExecutor } = await import("./js_bridge/executor.js");
  const half = { componentType: "f16", resultComponentType: "f32", M: side, N: side, K: side };
  const adapter = {
    features: { has: () => true },
    info: {
      vendor: "nvidia",
      subgroupMinSize: widths[0],
      subgroupMaxSize: widths[1],
      subgroupMatrixConfigs: [half],
    },
    requestDevice: () => ({ lost: new Promise(() => {}) }),
  };
  let asked;
  const gpu = { requestAdapter: (options) => ((asked = options), adapter) };
  const standIns = { gpu, userAgent };
  for (const [name, value] of Object.entries(standIns)) {
    Object.defineProperty(navigator, name, { value, configurable: true });
  }
  try {
    const { description } = await openExecutor("[]", false);
    return [asked, JSON.parse(description)];
  } finally {
    for (const name in standIns) delete navigator[name];
  }
}"""


def opened(tab, widths=(32, 32), side=16, system="X11; Linux x86_64"):
    gpu = {"widths": list(widths), "side": side, "userAgent": f"Mozilla/5.0 ({system})"}
    asked, description = tab.evaluate(OPEN, gpu)
    assert asked == {"powerPreference": "high-performance"}
    return Adapter(**description | {"limits": Limits()})


def test_tensor_cores_are_used_only_with_the_subgroups_that_the_kernels_assume(tab):
    assert opened(tab).has_tensor_cores
    for widths in ((8, 32), (32, 64), (64, 64), (64, 128)):  # Intel, AMD twice, and Qualcomm.
        assert not opened(tab, widths).has_tensor_cores
    assert not opened(tab, side=8).has_tensor_cores  # Apple.


def test_a_tab_knows_that_it_is_on_windows(tab):
    assert opened(tab, system="Windows NT 10.0; Win64; x64").is_on_windows
    assert not opened(tab).is_on_windows


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_wgpu_is_asked_for_the_discrete_gpu(platform, monkeypatch):
    import wgpu

    adapter, asked = wgpu.gpu.request_adapter_sync(), {}
    monkeypatch.setattr(wgpu.gpu, "request_adapter_sync", lambda **o: asked.update(o) or adapter)
    monkeypatch.setattr(sys, "platform", platform)
    assert native.open_executor().adapter.is_on_windows == (platform == "win32")
    assert asked == {"power_preference": "high-performance"}


def test_on_windows_a_small_nvidia_chip_stays_far_from_the_watchdog_before_it_is_tuned():
    operations_per_second = 0.4e12
    adapter = TARGETS["nvidia"].adapter
    cautious = tuning.tuning_for(dataclasses.replace(adapter, is_on_windows=True))
    assert cautious.submit_cost / operations_per_second < 0.2
    assert cautious.matmul == tuning.NVIDIA.matmul
    assert tuning.tuning_for(adapter) == tuning.NVIDIA
