"""Several MCP servers as one. A name that more than one of them has is prefixed with its server's."""

import asyncio
import collections
import logging
import re
from collections.abc import Callable
from typing import Any

from mcp import Client, MCPError, types
from mcp.server.lowlevel import Server

from servers import Failure
from upstream import Upstream

MAX_PAGES = 100


async def items_of(client: Client, kind: str) -> list[Any]:
    if not getattr(client.server_capabilities, "resources" if kind == "resource_templates" else kind):
        return []
    items, cursor = [], None
    for _ in range(MAX_PAGES):
        try:
            page = await getattr(client, f"list_{kind}")(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:
                break
            raise
        items += getattr(page, kind)
        if not (cursor := page.next_cursor):
            break
    return items


async def forward(upstream: Upstream, request: Callable[[Client], Any]) -> Any:
    try:
        return await upstream.ask(request)
    except Failure as failure:
        raise MCPError(types.INTERNAL_ERROR, str(failure)) from failure


class Merged:
    def __init__(self) -> None:
        self.upstreams: list[Upstream] = []
        # For tools and for prompts: each name that was listed, with its server and its name there.
        self.owners: dict[str, dict[str, tuple[Upstream, str]]] = {}
        self.server: Server[Any] = Server(
            "mcp-gateway",
            version="1",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_list_prompts=self.list_prompts,
            on_get_prompt=self.get_prompt,
            on_list_resources=self.list_resources,
            on_list_resource_templates=self.list_resource_templates,
            on_read_resource=self.read_resource,
        )

    def replace(self, upstreams: list[Upstream]) -> None:
        for old in self.upstreams:
            old.close()
        self.upstreams, self.owners = upstreams, {}

    async def gather(self, kind: str) -> list[tuple[Upstream, Any]]:
        """A server that is broken must not hide the others, unless there are no others."""
        upstreams = self.upstreams
        asked = (forward(upstream, lambda client: items_of(client, kind)) for upstream in upstreams)
        found, errors = [], []
        for upstream, answer in zip(upstreams, await asyncio.gather(*asked, return_exceptions=True)):
            if isinstance(answer, BaseException):
                logging.error("cannot list the %s of %s: %s", kind, upstream.server.name, answer)
                errors.append(answer)
            else:
                found += [(upstream, item) for item in answer]
        if errors and len(errors) == len(upstreams):
            raise errors[0]
        return found

    async def list_named(self, kind: str) -> list[Any]:
        owners = self.owners.setdefault(kind, {})
        found = await self.gather(kind)
        uses = collections.Counter(item.name for _, item in found)
        for upstream, item in found:
            own_name = item.name
            prefixed = re.sub(r"[^\w-]", "-", upstream.server.name.removeprefix("github/")) + f"-{own_name}"
            if uses[own_name] > 1 or prefixed in owners:  # It keeps its name while the other server is down.
                item.name = prefixed
            owners[item.name] = upstream, own_name
        return [item for _, item in found]

    async def owner_of(self, kind: str, name: str) -> tuple[Upstream, str]:
        if name not in self.owners.get(kind, {}):
            await self.list_named(kind)
        if name not in self.owners.get(kind, {}):
            raise MCPError(types.INVALID_PARAMS, f"none of the servers' {kind} is named {name!r}")
        return self.owners[kind][name]

    async def list_tools(self, *_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await self.list_named("tools"))

    async def list_prompts(self, *_: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=await self.list_named("prompts"))

    async def list_resources(self, *_: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[item for _, item in await self.gather("resources")])

    async def list_resource_templates(self, *_: Any) -> types.ListResourceTemplatesResult:
        found = await self.gather("resource_templates")
        return types.ListResourceTemplatesResult(resource_templates=[item for _, item in found])

    async def call_tool(self, context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        upstream, name = await self.owner_of("tools", call.name)
        report = context.session.report_progress
        return await forward(
            upstream, lambda client: client.call_tool(name, call.arguments, progress_callback=report)
        )

    async def get_prompt(self, _: Any, call: types.GetPromptRequestParams) -> types.GetPromptResult:
        upstream, name = await self.owner_of("prompts", call.name)
        return await forward(upstream, lambda client: client.get_prompt(name, call.arguments))

    async def read_resource(self, _: Any, call: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        """A server need not list all that it has, so each is asked in turn."""

        async def read(client: Client) -> types.ReadResourceResult | None:
            return await client.read_resource(call.uri) if client.server_capabilities.resources else None

        error = MCPError(types.INVALID_PARAMS, f"none of the servers has the resource {call.uri!r}")
        for upstream in self.upstreams:
            try:
                if result := await forward(upstream, read):
                    return result
            except MCPError as refusal:
                error = refusal
        raise error
