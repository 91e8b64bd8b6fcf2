import json
import re

import compare_prompts


def test_the_example_compares_two_prompts_and_then_replays(server, monkeypatch, tmp_path, capsys):
    queues = dict(compare_prompts.TICKETS.to_numpy())

    def respond(request):
        queue = queues[request.texts[-1][1]] if "refunds" in request.system else "billing"
        return json.dumps(queue)

    server.respond, params = respond, server.params("openai")
    monkeypatch.setenv("STEPFRAME_MODEL", params["model"])
    monkeypatch.setenv("OPENAI_BASE_URL", params["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", params["api_key"])
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        compare_prompts.main()
        printed = capsys.readouterr().out
        assert re.search(r"bare +0.333 .*\nexplained +1.000 .* \+0.667", printed)
        assert printed.count("How do I descale it?") == 2 and len(server.requests) == 48
