"""Takes samples in the background."""

import threading


class Sampler(threading.Thread):
    """Runs within a `with` block. A subclass's run() returns once `ended` is set."""

    def __init__(self):
        super().__init__()
        self.ended = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.join()
