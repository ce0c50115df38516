// The peer: the least that a hand-written switch hook does. It reads the payload, decides, and records nothing.
const payload = JSON.parse(require("fs").readFileSync(0, "utf8"));
process.exitCode = /(opus|fable)-5/.test(payload.to_model) ? 0 : 2;
