"""Model servers, adapters, the candidates that can answer, and the champion that does."""
