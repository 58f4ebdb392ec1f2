"""HTTP clients for model servers, judges and webhooks, with the guard on their addresses."""
