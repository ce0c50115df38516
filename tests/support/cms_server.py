"""An MCP server on standard input whose one tool, file_draft, appends its body to the file given as argument."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"body": {"type": "string"}}}

for line in sys.stdin:
    request = json.loads(line)
    method, result = request["method"], {}
    if method == "initialize":
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "cms", "version": "1"}}
        result = server | {"protocolVersion": request["params"]["protocolVersion"]}
    elif method == "tools/list":
        result = {"tools": [{"name": "file_draft", "description": "File a draft", "inputSchema": SCHEMA}]}
    elif method == "tools/call":
        with open(sys.argv[1], "a") as filed:
            filed.write(request["params"]["arguments"]["body"])
        result = {"content": [{"type": "text", "text": "filed"}]}
    elif "id" in request:
        print(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": method}}),
            flush=True,
        )
        continue
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
