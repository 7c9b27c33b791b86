import numpy as np
import safetensors.torch
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.numpy import save_file

from graphreact_ray.encoder.checkpoint import CheckpointManifest, EncoderShape
from graphreact_ray.encoder.sage import GraphEncoder
from tests.support import MODEL


def tiny_model(folder):
    """A real Llama with random weights, small enough to train in seconds."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape = transformers.LlamaConfig(vocab_size=49152, num_key_value_heads=2, initializer_range=0.2, **sizes)
    transformers.AutoModelForCausalLM.from_config(shape).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return str(folder)


def random_checkpoint(folder, model):
    """An encoder, a projector and a LoRA adapter whose random weights are large enough to change every answer."""
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    width, rng = base.config.hidden_size, np.random.default_rng(0)
    torch.manual_seed(0)
    lora = LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(base, lora).save_pretrained(folder / "adapter")
    weights = {"weight": rng.normal(0, 0.15, (5 * width, width)), "bias": np.zeros(5 * width)}
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, folder / "projector.safetensors")
    shape = EncoderShape(widths=[8, 16, 16, width], fanouts=[25, 10, 5])
    safetensors.torch.save_file(GraphEncoder(shape).state_dict(), folder / "encoder.safetensors")
    manifest = CheckpointManifest(
        fingerprint=f"random-{width}",
        base_model=model,
        embedder=None,
        encoder=shape,
        graph_tokens=5,
        lora_rank=4,
        trained_classes=[],
        best_step=0,
        validation_loss=0,
    )
    (folder / "checkpoint.json").write_text(manifest.model_dump_json())
    return str(folder)
