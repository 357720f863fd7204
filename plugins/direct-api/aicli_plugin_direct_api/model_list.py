"""Ask providers for their models."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2

from aicli_core.api import Model, Refused, one_line
from aicli_plugin_direct_api.network import MAX_REPLY_BYTES, proxy_for
from aicli_plugin_direct_api.provider import Provider


def live_models(providers: list[Provider], problems: list[str]) -> tuple[Model, ...]:
    def ask(provider: Provider) -> list[Model]:
        try:
            rows = json.loads(_fetch(provider))
            rows = rows["data"] if isinstance(rows, dict) else rows
            return [Model(f"{provider.name}-{row['id']}") for row in rows]
        except (httpx2.HTTPError, Refused) as error:
            reason = one_line(str(error))
        except (ValueError, KeyError, TypeError):
            reason = "the reply is no model list"
        problems.append(
            f"Provider {provider.name!r} listed no models: {reason}. Check its base_url and key."
        )
        return []

    with ThreadPoolExecutor(8) as pool:
        return tuple(model for models in pool.map(ask, providers) for model in models)


def _fetch(provider: Provider) -> bytearray:
    url = httpx2.URL(provider.url(provider.format, "models"))
    if provider.format == "anthropic_messages":
        url = url.copy_set_param("limit", 1000)  # its pages are short otherwise
    network = httpx2.HTTPTransport(proxy=proxy_for(provider))
    headers, body = provider.request_headers(provider.format), bytearray()
    with (
        httpx2.Client(transport=network, timeout=10) as client,
        client.stream("GET", url, headers=headers) as response,
    ):
        if not response.is_success:
            raise Refused(f"HTTP {response.status_code}")
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise Refused("the reply is over 16 MiB")
    return body
