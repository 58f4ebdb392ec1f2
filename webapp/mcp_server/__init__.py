"""The MCP server at /mcp, through which a coding agent reads a project and tries rubric drafts."""
