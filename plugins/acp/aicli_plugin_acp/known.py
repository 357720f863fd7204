"""The agents that need no entry in the config. Each was run, and its row says what was seen."""

from aicli_core.api import Binary
from aicli_plugin_acp.row import Row

KNOWN = {
    "copilot": Row(
        binary=Binary("copilot", ("COPILOT_CLI_NAME",), install="npm install -g @github/copilot"),
        arguments=("--acp", "--no-auto-update", "--allow-all", "--no-ask-user"),
        oldest=(1, 0, 81),  # before it, an error cannot be told from an answer
        login="Run `copilot login`, or set COPILOT_GITHUB_TOKEN.",
        efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
        model_flag="--model={}",
        dir_flag="--add-dir={}",
        running_usage="tokens",
        resumes_elsewhere=True,
        state=("~/.copilot",),
        state_variable="COPILOT_HOME",
        config_files={
            "settings.json": "{}",
            # It has the trusted folders and the plugins. Copilot rewrites one that has no date.
            "config.json": '{"firstLaunchAt": "2026-01-01T00:00:00.000Z"}',
            "mcp-config.json": '{"mcpServers": {}}',
            "lsp-config.json": None,
            "permissions-config.json": None,
            "copilot-instructions.md": "",
        },
        config_folders=(
            *("agents", "extensions", "hooks", "installed-plugins", "instructions"),
            *("pkg", "skills"),
        ),
        # Not GH_TOKEN or GITHUB_TOKEN, which it also takes: those could push.
        secrets=("COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_*"),
        settings=("COPILOT_*", "GH_HOST"),
    ),
    "qwen": Row(
        binary=Binary("qwen", ("QWEN_CLI_NAME",), install="npm install -g @qwen-code/qwen-code"),
        arguments=("--acp", "--approval-mode=yolo"),
        login="Run `qwen`, and enter /auth.",
        efforts=("none", "low", "medium", "high", "xhigh", "max"),
        model_flag="--model={}",
        dir_flag="--include-directories={}",
        system_prompt_flag="--append-system-prompt={}",
        steering="drain",
        running_usage="tokens",
        forks=True,
        state=("~/.qwen",),
        state_variable="QWEN_HOME",
        config_files={
            **dict.fromkeys(("settings.json", "trustedFolders.json", "hookApprovals.json"), None),
            "QWEN.md": "",
            ".env": None,  # even an empty one would shadow ~/.env
        },
        config_folders=(
            *("agents", "commands", "extensions", "hooks", "locales", "mods", "output-styles"),
            *("rules", "skills", "strict-verifiers", "updates", "workflows"),
        ),
        routine=("extension-enablement.json",),
        secrets=("OPENAI_API_KEY", "DASHSCOPE_API_KEY", "BAILIAN_*", "QWEN_*"),
        settings=("OPENAI_BASE_URL", "OPENAI_MODEL"),
        key_file="settings.json",
        key_setting="envKey",
        sandbox_off={"QWEN_SANDBOX": "false"},
    ),
    "grok": Row(
        binary=Binary(
            "grok", ("GROK_CLI_NAME",), ("~/.grok/bin/grok",), "npm install -g @xai-official/grok"
        ),
        arguments=("agent", "--no-leader", "--always-approve"),
        last_arguments=("stdio",),
        login="Run `grok login`, or set XAI_API_KEY.",
        models=("grok-4.6", "grok-4.5"),
        efforts=("minimal", "low", "medium", "high", "xhigh"),
        steering="interject",
        running_usage="tokens",
        state=("~/.grok",),
        state_variable="GROK_HOME",
        config_files={
            **dict.fromkeys(("config.toml", "pager.toml", "trusted_folders.toml", "AGENTS.md"), ""),
            **dict.fromkeys(("managed_config.toml", "requirements.toml", "sandbox.toml"), None),
            **dict.fromkeys(("settings.json", "lsp.json", "hooks-paths", "disabled-hooks"), None),
        },
        config_folders=(
            *("agents", "bin", "commands", "completions", "hooks", "installed-plugins"),
            *("personas", "plugins", "rules", "skills", "workflows"),
        ),
        routine=("*.lock",),
        secrets=("XAI_API_KEY", "GROK_*"),
        key_setting="env_key",
        sandbox_off={"GROK_SANDBOX": "off"},
    ),
    "vibe": Row(
        binary=Binary("vibe-acp", ("VIBE_CLI_NAME",), install="uv tool install mistral-vibe"),
        login="Run `vibe --setup`, or set MISTRAL_API_KEY.",
        # A model or an effort that is set over ACP is saved as the user's default.
        efforts=(),
        model_variable="VIBE_ACTIVE_MODEL",
        running_usage="cost",
        forks=True,
        state=("~/.vibe",),
        state_variable="VIBE_HOME",
        config_files={
            **dict.fromkeys(("config.toml", "hooks.toml", "trusted_folders.toml"), ""),
            **dict.fromkeys(("skills.toml", "AGENTS.md", ".env"), ""),
        },
        config_folders=("agents", "plugins", "prompts", "skills", "tools"),
        secrets=("MISTRAL_API_KEY",),
        settings=("VIBE_*",),
        key_setting="api_key_env_var",
    ),
}
