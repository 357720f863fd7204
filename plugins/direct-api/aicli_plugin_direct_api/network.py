"""How to reach a provider."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from aicli_core.api import Refused
from aicli_plugin_direct_api.provider import Provider

MAX_REPLY_BYTES = 16 * 1024**2


def proxy_for(provider: Provider) -> httpx2.Proxy | None:
    """The one proxy that applies, so that a bad value for another scheme does no harm."""
    url, proxies = urlsplit(provider.base_url), getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or provider.is_local:  # a proxy could not reach this machine's own server
        return None
    if proxy_bypass(url.netloc.rpartition("@")[2]) or proxy_bypass(url.hostname or ""):
        return None
    proxy = proxy.replace("socks://", "socks5://")  # GNOME's spelling
    try:
        return httpx2.Proxy(proxy if "://" in proxy else f"http://{proxy}")
    except (ValueError, httpx2.InvalidURL):  # their messages could quote a password
        raise Refused(
            f"The proxy in {url.scheme}_proxy or all_proxy is no http, https or socks5 URL. "
            f"Correct it, or add {url.hostname} to no_proxy."
        ) from None
