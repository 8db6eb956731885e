"""The `stepwell` command. `run` needs no extra, and imports none of the other commands."""

import io
import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from stepwell._launch import launch

        return launch(sys.argv[2:])
    try:
        from stepwell._cli.group import cli
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("click", "rich"):
            raise
        sys.exit("Every command but `stepwell run` needs: pip install 'stepwell[cli]'")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A state may hold text that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="stepwell")


if __name__ == "__main__":
    main()
