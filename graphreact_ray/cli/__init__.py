"""The `graphreact` command: arguments in, text out."""

from graphreact_ray.cli.arguments import job as job
from graphreact_ray.cli.arguments import main as main
