"""The MCP server, through which other agents start jobs and reach a team."""
