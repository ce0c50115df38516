// The peer for a tool call: a hook that reads its payload, parses it and allows the call.
const fs = require("node:fs");
JSON.parse(fs.readFileSync(0, "utf8"));
