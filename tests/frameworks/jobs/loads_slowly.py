"""A job that launches a little for four seconds, as when it loads a model, and only then has steps."""

import time

import standin

standin.start()
for _ in range(40):
    standin.launch()
    time.sleep(0.1)
for _ in range(60):
    standin.library.standin_push(b"step")
    standin.launch()
    time.sleep(0.01)
    standin.library.standin_pop()
