"""Loading base models and adapters, rendering chats and parsing replies."""
