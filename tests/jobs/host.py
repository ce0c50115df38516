"""A program on the Python Agent SDK: `host.py OPTIONS PROMPT...`. It prints a line of JSON for each result."""

import asyncio
import json
import os
import subprocess
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher, PermissionResultAllow, ResultMessage

callbacks = []


async def before_tool(payload, _call, _context):
    callbacks.append(f"hook {payload['tool_name']}")
    return {}


async def can_use_tool(name, _arguments, _context):
    callbacks.append(f"permission {name}")
    return PermissionResultAllow()


async def main(given, *prompts):
    options = ClaudeAgentOptions(
        model="claude-opus-5",
        cli_path=os.environ.get("EXECUTABLE"),
        permission_mode="default",
        can_use_tool=can_use_tool,
        hooks={"PreToolUse": [HookMatcher(hooks=[before_tool])]},
        **json.loads(given),
    )
    async with ClaudeSDKClient(options) as client:
        for prompt in prompts:
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, ResultMessage):
                    verify = subprocess.run(["model-floor", "verify", "draft.md"], capture_output=True).returncode
                    report = {"error": message.is_error, "text": message.result, "verify": verify}
                    print(json.dumps(report | {"callbacks": callbacks}), flush=True)
                    callbacks.clear()


asyncio.run(main(*sys.argv[1:]))
