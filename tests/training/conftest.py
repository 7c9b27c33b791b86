import pytest

from tests.training.models import tiny_model


@pytest.fixture(scope="package")
def settings(tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("model"))
    train = "workers=2 encoder_steps=8 encoder_width=16 encoder_batch=64 steps=48 checkpoint_steps=8 lora_rank=2"
    return [f"llm.model={model}", *(f"train.{word}" for word in f"{train} reword=0.3 drop_tokens=0.2".split())]
