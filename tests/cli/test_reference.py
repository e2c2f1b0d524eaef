"""The API reference lists an inherited member where a reader can find it."""

import re

from webml.cli import reference


def test_members_of_bases_that_have_no_entry_are_listed():
    anchors = re.findall(r"\{: #(\S+) \}", dict(reference.pages())["webml.models"])
    assert len(anchors) == len(set(anchors))
    members = ("generate", "from_pretrained", "head", "device", "features")
    assert {f"{kind}.{name}" for kind in ("GPT2", "LanguageModel") for name in members} <= {
        *anchors
    }
    assert {f"GPT2Config.{name}" for name in ("context", "layers", "heads", "width")} <= {*anchors}
    assert "GPT2.state_dict" not in anchors  # The entry of nn.Module has it.
    assert not {"GPT2.head_weight", "GPT2Config.to_json"} & {*anchors}  # These are internal.
