"""`compare_layers` on models of transformers. They are all here, since its import is slow."""

import copy
import runpy

import pytest
from helpers import ROOT

import reprokit

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = torch.arange(3, 15).view(2, 6)
PADDED = {"input_ids": IDS, "attention_mask": torch.tensor([[1] * 6, [1, 1, 1, 0, 0, 0]])}
SIZES = {
    "vocab_size": 20,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def eager_and_sdpa(kind, layers=1, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=layers, **SIZES, **settings)
    eager = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    sdpa = copy.deepcopy(eager)
    sdpa.set_attn_implementation("sdpa")
    return eager, sdpa


@pytest.mark.parametrize("inputs", [{"input_ids": IDS}, PADDED], ids=["full", "padded"])
def test_eager_against_sdpa(inputs):
    eager, sdpa = eager_and_sdpa("bert")
    result = reprokit.compare_layers(eager, sdpa, inputs, scaled=1e-4)
    assert (result.verdict, result.culprits, result.warnings) == ("close", [], [])
    aside = {x.path: x.message for x in result.findings if x.verdict == "ignored"}
    assert aside["encoder.layer.0.attention.self/1"] == "only the reference returns it"
    sdpa.encoder.layer[0].output.LayerNorm.eps = 0.1
    result = reprokit.compare_layers(sdpa, eager, inputs, scaled=1e-4)
    assert result.culprits == ["encoder.layer.0.output.LayerNorm"]


def test_a_mask_that_would_overflow_in_bfloat16_blames_no_block():
    reference = eager_and_sdpa("gpt2", bos_token_id=0, eos_token_id=0)[0]
    candidate = copy.deepcopy(reference).bfloat16()
    candidate.ln_f.eps = 0.1
    assert reprokit.compare_layers(reference, candidate, PADDED, scaled=0.03).culprits == ["ln_f"]


def test_bfloat16_needs_no_tolerance():
    reference, candidate = eager_and_sdpa("llama", num_key_value_heads=1)
    candidate.bfloat16()
    result = reprokit.compare_layers(reference, candidate, PADDED, noise=True)
    assert (result.verdict, result.culprits, result.warnings) == ("close", [], [])
    candidate.layers[0].mlp.act_fn = torch.nn.GELU()
    candidate.norm.variance_epsilon = 2e-6
    result = reprokit.compare_layers(reference, candidate, PADDED, noise=True)
    assert result.culprits == ["layers.0.mlp.act_fn", "norm"]


def test_prefill_against_cached_decoding():
    model = eager_and_sdpa("llama", layers=2)[1]
    with torch.no_grad():
        cache = model(IDS[:, :-1]).cache
    decoding = {"input_ids": IDS[:, -1:], "cache": cache}

    def compare():
        whole = {"input_ids": IDS}
        return reprokit.compare_layers(model, model, whole, candidate_inputs=decoding, scaled=1e-4)

    assert compare().passed
    assert cache.get_seq_length() == 5
    cache.layers[1].values[:, :, 2] *= -1
    assert compare().culprits == ["layers.1.self_attn"]


def test_experts_that_sort_their_tokens_and_refuse_float64():
    model = eager_and_sdpa("mixtral", num_key_value_heads=1, num_local_experts=4)[1]
    result = reprokit.compare_layers(model, model, IDS[1:], candidate_inputs=IDS, noise=True)
    assert (result.passed, result.warnings) == (True, [])


@pytest.mark.slow
def test_the_example_finds_its_planted_layer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/transformer/find_layer.py"))
    planted = "encoder.layer.3.intermediate.intermediate_act_fn"
    assert capsys.readouterr().out == f"different ['{planted}']\n"
    assert "both sides run in float32" in (tmp_path / "layers.html").read_text()
