"""Errors for someone who has not seen the code."""


def explain(error: BaseException) -> str:
    """The error's text, with its type only where that adds something."""
    kind = type(error)
    if kind.__module__.startswith(("stepwell.", "click.")) or kind in (ValueError, ImportError):
        return str(error)
    if kind.__name__ == "ValidationError" and hasattr(error, "errors"):
        # Pydantic's own text runs to several lines a field, with links.
        faults = (".".join(map(str, each["loc"])) + ": " + each["msg"] for each in error.errors())
        return "Not valid: " + "; ".join(fault.removeprefix(": ") for fault in faults)
    return f"{kind.__name__}: {error}"
