import pytest

from graphreact_ray.config.loading import load_config
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import trimmed_to_fit
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates


@pytest.mark.parametrize(
    ("classes", "retrieved", "cause"), [(2, 500, r"500 retrieved nodes.*policy\.neighbours"), (500, 20, "class names")]
)
def test_the_message_names_what_does_not_fit(classes, retrieved, cause):
    prompts = Prompts(built_in_templates(), load_config(), [f"class {number}" for number in range(classes)])
    node = Node(0, "a", "title", "text")
    prompt = prompts.build("summarise", node, retrieved=[node] * retrieved, action="topological")
    with pytest.raises(ConfigError, match=cause):
        trimmed_to_fit(prompt, lambda fitted: fitted.text.split(), 200)
