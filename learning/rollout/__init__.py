"""Loading a policy, rendering chats and sampling replies."""
