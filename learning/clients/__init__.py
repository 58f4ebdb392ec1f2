"""HTTP clients for model servers, judges and webhooks, with the guard on their addresses.

They all use aiohttp, which is fast enough for the gateway.
"""
