# A worker's image. From the top of the checkout:
#   docker build -f plugins/kubernetes/Dockerfile -t REGISTRY/ai-cli-worker:TAG .
# Add your project's toolchain, and keep only the agents that you use. This file is untested.
FROM node:24-bookworm-slim

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git procps python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*
RUN npm install --global @anthropic-ai/claude-code @openai/codex @google/gemini-cli opencode-ai \
 && npm cache clean --force

# Outside any home folder, as a Pod's is new and empty.
RUN --mount=target=/source \
    python3 -m venv /opt/ai-cli \
 && /opt/ai-cli/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source \
 && ln -s /opt/ai-cli/bin/ai-cli /usr/local/bin/

USER 1000:1000
