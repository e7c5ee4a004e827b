"""Whether what is being pickled is bound for another machine, and must take its login along."""

from contextvars import ContextVar

leaves_machine = ContextVar("leaves_machine", default=False)
