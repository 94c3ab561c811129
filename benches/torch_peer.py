"""The trainer's peer: the same loss on examples of the same shape, through `transformers` in BF16.

Usage: torch_peer.py NAME_OR_FOLDER    (needs `torch` and `transformers`)
"""

import sys
import time

import torch
import transformers

EXAMPLES, PROMPT_TOKENS, REPLY_TOKENS, STEPS = 8, 200, 64, 3
DELIMITER_PLACES = [24, 44, 46, 194]


def loss(model: transformers.PreTrainedModel, delimiters: torch.Tensor) -> torch.Tensor:
    """The first half of the batch has the preferred replies, and the second the rejected ones."""
    tokens = torch.randint(256, (2 * EXAMPLES, PROMPT_TOKENS + REPLY_TOKENS), device=model.device)
    tokens[EXAMPLES:, :PROMPT_TOKENS] = tokens[:EXAMPLES, :PROMPT_TOKENS]
    inputs = model.get_input_embeddings()(tokens[:, :-1])
    inputs[:, DELIMITER_PLACES] = delimiters.bfloat16()
    output = model(inputs_embeds=inputs, use_cache=False, logits_to_keep=REPLY_TOKENS)
    scores = output.logits.float().log_softmax(-1).gather(-1, tokens[:, PROMPT_TOKENS:, None]).sum((1, 2))
    preferred, rejected = scores.chunk(2)
    return (0.5 * torch.nn.functional.softplus(0.1 * (rejected - preferred)) - preferred / REPLY_TOKENS).mean()


def main(name: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    model.requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")
    delimiters = torch.randn(len(DELIMITER_PLACES), model.config.hidden_size, device=model.device) / 10
    delimiters.requires_grad_()
    seconds = []
    for _ in range(1 + STEPS):
        start = time.perf_counter()
        # Reading the gradient waits for the device.
        torch.autograd.grad(loss(model, delimiters), delimiters)[0].cpu()
        seconds.append(time.perf_counter() - start)
    print(f"PyTorch: {EXAMPLES / sorted(seconds[1:])[STEPS // 2]:.3f} examples/s")


if __name__ == "__main__":
    main(sys.argv[1])
