"""The training page's export, in each of its formats."""

import json

import numpy as np
import pytest
from page_driver import HUB_NAME, QUICK, TrainingPage, expect, exported_weights
from page_driver import hub as hub
from preludes import NO_WEBGPU


@pytest.mark.slow
def test_a_run_on_a_quantized_base_leaves_in_every_format(page, site_url, hub, tmp_path):
    import gguf

    app = TrainingPage(page, site_url, NO_WEBGPU)
    app.start_from_hub("LoRA")
    app.configure(**QUICK, steps=2, sample_every=0, validate_every=2)
    app["[name=quantize]"].select_option("int8")
    app.press("Train")
    app.wait_for_status("Finished")

    merged = exported_weights(app.export("Latest model", tmp_path / "merged"))
    adapter = app.export("Latest model", tmp_path / "adapter", format="peft")
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["r"]) == (HUB_NAME, 8)
    folder = app.export("Best model", tmp_path / "gguf", format="gguf")
    tensors = {each.name: each.data for each in gguf.GGUFReader(folder / "model.gguf").tensors}
    wanted = merged["transformer.h.1.mlp.c_fc.weight"].T.astype(np.float16)
    np.testing.assert_array_equal(tensors["blk.1.ffn_up.weight"], wanted)
    assert (folder / "Modelfile").read_text().startswith("FROM ./model.gguf")

    app.press("Export", app["#run"])
    app["#export-format"].select_option("gguf")
    expect(app["#export-format-hint"]).to_contain_text("llama.cpp")
