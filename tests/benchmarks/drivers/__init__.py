"""One module for each library, listed in catalog.py. It defines `run`, `arun` or both:

connect(route) -> model                 once in a process
build(model, tools) -> agent            a fresh agent with an empty history
build_parallel(model, tools) -> agent   only where running tools together is opt-in
run(agent, prompt, on_text)             one turn, calling on_text(delta) for each text delta
async arun(agent, prompt, on_text)
"""
