"""Renders chat templates with transformers, as the oracle for ltbd's own rendering.

Reads a JSON list of {"source", "messages", "tools"} on stdin and prints the list of texts.
"""

import json
import sys
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template


def render(request: dict[str, Any]) -> str:
    texts, _ = render_jinja_template(
        conversations=[request["messages"]],
        tools=request["tools"] or None,
        chat_template=request["source"],
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="</s>",
    )
    return str(texts[0])


if __name__ == "__main__":
    json.dump([render(request) for request in json.load(sys.stdin)], sys.stdout)
