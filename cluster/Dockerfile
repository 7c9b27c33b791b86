# One image for the head and the GPU workers. Build it from the repository's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/graphreact:latest .
# The base has CUDA 13, as the wheels of torch and vLLM do. The machines need NVIDIA driver 580 or later.
FROM rayproject/ray:2.61.0-py311-cu130

# `ray job stop` would kill a job after 3 s, and its last commit may take 20.
ENV HF_HUB_DISABLE_PROGRESS_BARS=1 \
    RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=30 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_process_group_cleanup_enabled=true \
    VLLM_NO_USAGE_STATS=1 \
    VLLM_USE_FLASHINFER_SAMPLER=0

# vLLM's imports need conda's libstdc++, and the system's older one would load first. The rest of conda's libraries
# stay off the path: its OpenSSL breaks the ssh with which the head starts workers.
RUN mkdir /home/ray/lib && ln -s /home/ray/anaconda3/lib/libstdc++.so.6 /home/ray/lib/
ENV LD_LIBRARY_PATH=/home/ray/lib:${LD_LIBRARY_PATH}

WORKDIR /home/ray/graphreact
COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE ./
COPY --chown=ray graphreact_ray graphreact_ray
COPY --chown=ray conf conf
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir -c constraints.txt ".[gpu]" \
    && pip uninstall -y faiss-cpu \
    && pip install --no-cache-dir -c constraints.txt faiss-gpu
RUN python -c "import torch, sqlite3, vllm" && python -c "import faiss"
