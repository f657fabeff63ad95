"""A --stream worker. On a 429 it holds the job on every host for the Retry-After duration."""

import json
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen


def call_service(service_url: str, word: str) -> dict[str, Any]:
    try:
        with urlopen(f"{service_url}/{quote(word, safe='')}", timeout=30) as response:
            return {"result": json.load(response)}
    except HTTPError as error:
        if error.code == 429:
            return {"hold": int(error.headers.get("Retry-After", "1"))}
        return {"error": f"HTTP {error.code}", "retry": error.code >= 500}
    except OSError as error:
        return {"error": str(error)}


for line in sys.stdin:
    request: dict[str, Any] = json.loads(line)
    reply = call_service(request["args"]["service"], request["record"]["line"])
    print(json.dumps({"id": request["id"], **reply}), flush=True)
