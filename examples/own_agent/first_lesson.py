from evoh_mcp import Memory

with Memory("memory") as memory:
    first = memory.begin("Find the March invoice.")
    first.watch_tool("find_invoice", {"month": "March"}, {"name": "invoice", "folder": "archive"})
    print(first.call_tool("track", {"thing": "invoice"}))
    first.call_tool("note", {"insight": "Old invoices are kept in the archive folder."})
    first.end(won=True)

    second = memory.begin("Find the April invoice.")
    print(second.call_tool("recall", {"query": "invoices"}))
    second.end(won=True)
