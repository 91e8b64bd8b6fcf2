"""One module for each wire protocol, with three names:

PATH                      where it is served
read(body) -> History     what a request says
events(reply)             the server-sent events of a reply
"""
