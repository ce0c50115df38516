// A program on the TypeScript Agent SDK: `host.mjs OPTIONS PROMPT...`. It prints a line of JSON for each result.
import { spawnSync } from "node:child_process";

const { query } = await import(process.env.TYPESCRIPT_SDK);
const [given, ...prompts] = process.argv.slice(2);
const callbacks = [];
let answered;

async function* messages() {
  for (const content of prompts) {
    const answer = new Promise((resolve) => (answered = resolve));
    yield { type: "user", message: { role: "user", content }, parent_tool_use_id: null };
    await answer;
  }
}

async function beforeTool(payload) {
  callbacks.push(`hook ${payload.tool_name}`);
  return {};
}

async function canUseTool(name, updatedInput) {
  callbacks.push(`permission ${name}`);
  return { behavior: "allow", updatedInput };
}

const options = {
  model: "claude-opus-5",
  pathToClaudeCodeExecutable: process.env.EXECUTABLE,
  permissionMode: "default",
  canUseTool,
  hooks: { PreToolUse: [{ hooks: [beforeTool] }] },
  stderr: (text) => process.stderr.write(text),
  ...JSON.parse(given),
};
for await (const message of query({ prompt: messages(), options })) {
  if (message.type === "result") {
    const verify = spawnSync("model-floor", ["verify", "draft.md"]).status;
    const report = { error: message.is_error, text: message.result ?? null, verify, callbacks: callbacks.splice(0) };
    console.log(JSON.stringify(report));
    answered();
  }
}
