"""The `model-floor` command."""

import sys


def main() -> None:
    # A hook runs on every tool call and must fail closed, so it bypasses the CLI's imports and its error boundary.
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"} & set(sys.argv):
        from guard.hooks.boundary import main as answer_hook

        answer_hook(sys.argv[2:])
    else:
        from guard.cli.main import main as run_command

        run_command()


if __name__ == "__main__":
    main()
