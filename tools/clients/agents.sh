#!/usr/bin/env bash
# Installs pinned releases of the coding agents under target/clients, and runs each through hone.
#
#   tools/clients/agents.sh [--long | --trained] [AGENT...]     all eight by default
#
# In place of an agent, agents-sdk runs OpenAI's Agents SDK, and ollama runs programs that speak
# Ollama's API: its JavaScript client, its command line (which needs micromamba), llm-ollama and
# ollama-chat.
# --long adds the 20-turn sessions, and an answer from real weights, which it downloads.
# --trained has Pi, Codex, OpenCode and Claude Code do a task with nothing scripted, on SmolLM3-3B or
# on the model whose absolute path is in HONE_TRAINED_MODEL.
#
# Needs Linux, npm, Python 3.11, iproute2, `script` and user namespaces: each agent runs with a
# scratch home and an empty environment, on a network that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
clients=$PWD/target/clients
mkdir -p "$clients/bin"

# from_npm PACKAGE@VERSION [PROGRAM]. A library's folder is linked under its name.
from_npm() {
  local folder=$clients/${1##*/}
  [ -e "$folder/installed" ] || PATH=$clients/bin:$PATH npm install --prefix "$folder" \
    --no-audit --no-fund --no-package-lock --loglevel error "$1"
  touch "$folder/installed"
  if [ $# = 1 ]; then ln -sfn "$folder" "$clients/${1%@*}"
  else ln -sf "$folder/node_modules/.bin/$2" "$clients/bin/$2"; fi
}

from_pypi() {
  local folder=$clients/${1/==/-}
  [ -e "$folder/installed" ] || { python3 -m venv "$folder" && "$folder/bin/pip" install --quiet "$1"; }
  touch "$folder/installed"
  if [ $# = 1 ]; then ln -sfn "$folder" "$clients/${1%==*}"
  else ln -sf "$folder/bin/$2" "$clients/bin/$2"; fi
}

from_conda_forge() {
  local folder=$clients/conda-$2
  [ -e "$folder/bin/$2" ] || micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$1"
  ln -sf "$folder/bin/$2" "$clients/bin/$2"
}

mode=
case ${1:-} in --long | --trained) mode=$1; shift ;; esac
[ $# -gt 0 ] || [ "$mode" != --trained ] || set -- pi codex opencode claude-code
[ $# -gt 0 ] || set -- claude-code codex opencode pi oh-my-pi cline hermes openclaw

from_npm node@24.24.0 node
for agent in "$@"; do
  case $agent in
    claude-code) from_npm @anthropic-ai/claude-code@2.1.358 claude ;;
    codex) from_npm @openai/codex@0.177.3 codex ;;
    opencode) from_npm opencode-ai@1.19.5 opencode ;;
    pi) from_npm @earendil-works/pi-coding-agent@1.10.0 pi ;;
    oh-my-pi) from_npm bun@1.5.0 bun; from_npm @oh-my-pi/pi-coding-agent@18.2.3 omp ;;
    cline) from_npm cline@3.0.76 cline ;;
    hermes) from_pypi hermes-agent==0.19.0 hermes ;;
    openclaw) from_npm openclaw@2026.9.6 openclaw ;;
    agents-sdk) from_pypi openai-agents==0.30.0 ;;
    ollama)
      from_npm ollama@0.6.4
      from_conda_forge 'ollama=0.24.0=cpu*' ollama
      from_pypi llm-ollama==0.19.1 llm
      from_pypi ollama-chat==1.6.0 ollama-chat
      ;;
    *) echo "error: $agent is not an agent that hone connects" >&2; exit 2 ;;
  esac
done

names=("${@//-/_}")
case $mode in
  --trained) cargo test --release --workspace --test agents -- --ignored --test-threads 1 \
    "${names[@]/#/with_trained_weights::}" ;;
  *)
    [ "$mode" = --long ] || tests=agent_
    filters=()
    for name in "${names[@]}"; do filters+=("with_$name::${tests:-}"); done
    cargo test --workspace --test agents -- --ignored "${filters[@]}"
    ;;
esac
