"""Compare webml with PyTorch on the samples of PyTorch's own tests, which it calls OpInfos.

    python tests/ops/opinfo.py --only 'linalg|^sum$' --dtypes float32,int64,errors

It prints the samples that differ and those that raise, and exits with status 1 if any differs.
"""

import argparse
import collections
import re
import sys

from opinfo_checks import check, present_and_absent


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the ops to run, by name")
    parser.add_argument("--device", default="cpu", choices=["cpu", "webgpu"])
    parser.add_argument(
        "--dtypes",
        default="float32",
        help="names joined by commas; 'errors' stands for the samples that PyTorch refuses",
    )
    parser.add_argument("--most", type=int, help="the most samples for each op and dtype")
    parser.add_argument(
        "--reference-inputs", action="store_true", help="use PyTorch's larger, harder set"
    )
    parser.add_argument("--no-gradients", action="store_true", help="some ops then have more")
    parser.add_argument("--absent", action="store_true", help="name the ops that webml lacks")
    parser.add_argument("--all", action="store_true", help="print every sample, not one of a sort")
    return parser.parse_args()


def print_outcomes(title, outcomes, prints_all):
    """Print one outcome of each op and message, with the number of those like it."""
    groups = collections.defaultdict(list)
    for outcome in outcomes:
        wording = re.sub(r"\(.*\)|\[.*\]|-?\d+", "", outcome.detail)
        groups[outcome.op, outcome.dtype, wording].append(outcome)
    if groups:
        print(f"\n{title}")
    for group in groups.values():
        print(f"{len(group):4} × ", end="")
        print(*group if prints_all else group[:1], sep="\n       ")


def main():
    options = parse_arguments()
    present, absent = present_and_absent(options.only)
    choice = (options.most, options.reference_inputs, not options.no_gradients)
    by_kind = collections.defaultdict(list)
    for dtype in options.dtypes.split(","):
        for op in present:
            for outcome in check(op, dtype, options.device, *choice):
                by_kind[outcome.kind].append(outcome)
    print_outcomes("Skipped: one library cannot make or run it", by_kind["skipped"], options.all)
    print_outcomes("Raise", by_kind["raises"], options.all)
    print_outcomes("Differ", by_kind["differs"], options.all)
    if options.absent:
        print("\nAbsent\n" + " ".join(op.full_name for op in absent))
    counts = {kind: len(outcomes) for kind, outcomes in sorted(by_kind.items())}
    total = sum(counts.values())
    print(f"\n{len(present) + len(absent)} OpInfos: {len(present)} present, {len(absent)} absent")
    print(f"{total} samples:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    print(f"{counts['raises'] / max(total, 1):.2%} raise")
    return 1 if counts["differs"] else 0


if __name__ == "__main__":
    sys.exit(main())
