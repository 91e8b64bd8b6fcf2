"""One module for each protocol, all with the same names.

`read(request)` fills in the neutral view, `events(reply, request, memory)` yields the stream,
`error(status, message)` is an HTTP error's body, and `ERROR_EVENT` and `PING` break into a stream.
"""
