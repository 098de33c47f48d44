class Tools:
    """Calls a server's tools as methods, and returns their structured results."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def call(progress=None, **arguments):
            result = await self.client.call_tool(name, arguments, progress_callback=progress)
            assert not result.is_error, result.content
            return result.structured_content

        return call

    async def names(self):
        return {tool.name for tool in (await self.client.list_tools()).tools}

    async def refusal(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert result.is_error, result.content
        return result.content[0].text
