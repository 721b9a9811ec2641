"""Finds a planted layer in a real transformer in bfloat16, with no tolerance given.

It needs torch and transformers, and downloads all-MiniLM-L6-v2, which has 90 MB. Run it with
    python find_layer.py
It writes the report layers.html into the working directory.
"""

import torch
from transformers import AutoModel, AutoTokenizer

import reprokit

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Is the answer the same?", "No."]

inputs = dict(AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt"))
reference = AutoModel.from_pretrained(MODEL, attn_implementation="eager")

# The port has another precision and another kernel for attention. Both are harmless.
port = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa", dtype=torch.bfloat16)

# It also approximates one activation, which changes that less than bfloat16's rounding does.
# Without this line, the result is `close`.
port.encoder.layer[3].intermediate.intermediate_act_fn = torch.nn.GELU(approximate="tanh")

result = reprokit.compare_layers(reference, port, inputs, noise=True)
reprokit.save(result, "layers.html")
print(result.verdict, result.culprits)
