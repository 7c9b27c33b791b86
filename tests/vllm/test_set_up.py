import runpy
import shutil
from importlib import resources

import pytest
from transformers import AutoTokenizer, MistralConfig

import graphreact_ray as gr
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm.protocol import Prompt
from graphreact_ray.llm.tokens import Tokenizer
from graphreact_ray.llm.vllm_engine import gpu_arguments
from tests.support import MODEL, ROOT

pytestmark = pytest.mark.vllm


def test_a_mistral_model_with_a_tekken_file_loads(tmp_path):
    """vLLM brings mistral-common, which makes transformers prefer that file."""
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(tmp_path)
    MistralConfig().save_pretrained(tmp_path)
    shutil.copy(resources.files("mistral_common") / "data" / "tekken_240911.json", tmp_path / "tekken.json")
    tokenizer = Tokenizer(LLMConfig(model=str(tmp_path)))
    assert "why?" in tokenizer.decode(tokenizer.encode(Prompt(("why?",)), 0).ids)


def test_a_gpu_engine_batches_as_many_as_are_in_flight():
    from vllm import AsyncEngineArgs

    arguments = AsyncEngineArgs(model=MODEL, **gpu_arguments(LLMConfig(gpus=1, concurrency=512)))
    assert (arguments.max_num_seqs, arguments.gpu_memory_utilization) == (512, AsyncEngineArgs.gpu_memory_utilization)


def test_the_gpu_check_fails_an_index_that_stays_on_the_cpu(tmp_path):
    """Its checks of vLLM take minutes, and repeat `test_agreement.py`."""
    script = runpy.run_path(str(ROOT / "jobs" / "check_gpu.py"))
    checks = script["Checks"](tmp_path, gr.load_config(*script["SETTINGS"]))
    with pytest.raises(gr.GraphReActError, match="stayed on the CPU"):
        checks.faiss()
