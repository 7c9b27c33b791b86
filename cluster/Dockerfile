# One image for the head and the GPU workers. Build it from the repository's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/graphreact:latest .
FROM rayproject/ray:2.61.0-py311-gpu

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_process_group_cleanup_enabled=true \
    VLLM_NO_USAGE_STATS=1

WORKDIR /home/ray/graphreact
COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE ./
COPY --chown=ray graphreact_ray graphreact_ray
COPY --chown=ray conf conf
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir -c constraints.txt ".[gpu]"
