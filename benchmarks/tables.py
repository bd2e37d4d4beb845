"""How often each delegate's table agrees with its compiler, on every generated single op."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.corpus.single_ops import CASES, disagreements


def main() -> None:
    for delegate, cases in CASES.items():
        with TemporaryDirectory() as folder:
            count, wrong = disagreements(delegate, cases(Path(folder)))
        print(f"{delegate}: {count - len(wrong)} of {count} ({1 - len(wrong) / count:.1%})")
        for name in wrong:
            print(f"    {name}")


if __name__ == "__main__":
    main()
