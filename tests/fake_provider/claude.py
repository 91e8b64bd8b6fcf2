"""What differs between Claude models."""

import re


class Claude:
    def __init__(self, model):
        found = re.search(r"claude-([a-z]+)-(\d)(?:-(\d)(?!\d))?", model)
        family = found[1] if found else ""
        version = (int(found[2]), int(found[3] or 0)) if found else (3, 0)
        self.binds_thinking = version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))
        self.can_be_forced = not self.binds_thinking or family == "haiku"
        self.takes_prefill = version < (4, 6)
        self.takes_sampling = version < (4, 7)
        self.max_images = 100 if version < (4, 6) else 600
        if version >= (5, 0) and (family, version) != ("sonnet", (5, 0)):
            self.min_cached = 512
        elif family == "sonnet" or version == (4, 8):
            self.min_cached = 1024
        else:
            self.min_cached = 2048 if version == (4, 7) else 4096
