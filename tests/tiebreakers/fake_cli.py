"""Stands in for `claude -p`: puts its stdin to the model whose URL is its first argument."""

import json
import sys
import urllib.error
import urllib.request

assert sys.argv[sys.argv.index("--tools") + 1] == ""
body = {"model": "haiku", "messages": [{"role": "user", "content": sys.stdin.read()}]}
try:
    reply = urllib.request.urlopen(f"{sys.argv[1]}/v1/messages", json.dumps(body).encode())
    failed, text = False, json.load(reply)["content"][0]["text"]
except urllib.error.HTTPError as error:
    failed, text = True, f"API Error: {json.load(error)['error']['message']}"
print(json.dumps({"type": "result", "subtype": "success", "is_error": failed, "result": text}))
sys.exit(failed)
