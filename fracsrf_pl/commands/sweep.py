"""Run a grid of settings and seeds, then write results.csv, results.md and results.png.

The same command again skips finished runs and resumes broken ones. Any other flag goes to every run's `fit`.
"""

import shlex
import subprocess
import sys
from pathlib import Path

from fracsrf_pl.commands.arguments import CONFIGS, Parser, check_output, find_config, user_path
from fracsrf_pl.commands.grid import Sweep, SweepRun, read_sweep
from fracsrf_pl.commands.processes import execute
from fracsrf_pl.commands.settings import read_request
from fracsrf_pl.errors import RunError, UserError, check_range
from fracsrf_pl.files import write_text


def _sbatch(*arguments: str) -> str:
    try:
        done = subprocess.run(["sbatch", "--parsable", *arguments], capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise UserError("--slurm needs sbatch, which is not on this machine's PATH.") from None
    if done.returncode:
        raise UserError(f"sbatch refused the job: {done.stderr.strip()}")
    return done.stdout.strip().partition(";")[0]


def _submit(runs: list[SweepRun], output: Path, site_flags: list[str], collect: list[str]) -> None:
    """One array task for each unfinished run, built on fit.sbatch, and then a job that writes the tables."""
    header, _, body = (CONFIGS / "slurm" / "fit.sbatch").read_text().partition("\n\n")
    cases = [f"  {index}) set -- {shlex.join(run.arguments)} ;;" for index, run in enumerate(runs)]
    lines = [header, f"PYTHON={shlex.quote(sys.executable)}", 'case "$SLURM_ARRAY_TASK_ID" in', *cases, "esac", body]
    write_text(script := output / "logs" / "array.sbatch", "\n".join(lines))
    logs = str(script.parent.absolute()).replace("%", "%%")
    array = _sbatch(f"--array=0-{len(runs) - 1}", f"--output={logs}/%A_%a.log", *site_flags, str(script))
    command = shlex.join([sys.executable, "-m", "fracsrf_pl", "sweep", *collect, "--collect"])
    alone = ["--nodes=1", "--ntasks-per-node=1", f"--dependency=afterany:{array}", f"--output={logs}/%j.log"]
    tables = _sbatch(*site_flags, *alone, "--job-name=fracsrf-tables", f"--wrap={command}")
    print(f"Submitted {len(runs)} runs as job array {array}. Job {tables} will write the tables in {output}.")


def _check_settings(sweep: Sweep, flags: list[str]) -> None:
    from fracsrf_pl.commands.application import Application

    for cell in sweep.cells:
        try:
            Application(read_request("fit", [*cell.arguments, *flags]))
        except UserError as error:
            raise UserError(f"In the sweep's run {cell.name}: {error}") from error


def sweep(arguments: list[str]) -> None:
    parser = Parser("sweep", __doc__)
    parser.add_argument("--config", required=True, metavar="FILE", help="a file, or a shipped one: sweeps/sinusoids")
    parser.add_argument("--output", type=user_path, metavar="DIR")
    parser.add_argument("--list", action="store_true", help="show the runs, and train nothing")
    parser.add_argument("--collect", action="store_true", help="tabulate the finished runs, and train nothing")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="train this many runs at a time")
    parser.add_argument("--slurm", nargs="?", const="", metavar="FLAGS", help="submit a job array: --slurm='-p gpu'")
    args, flags = parser.parse_known_args(arguments)
    if not args.output and not args.list:
        parser.error("the following arguments are required: --output")
    check_range("--", 1, jobs=args.jobs)
    plan, output = read_sweep(find_config(args.config)), args.output or Path("DIR")
    check_output(output)
    runs = [
        SweepRun(c, seed, output / "runs" / c.name / f"seed{seed}", flags) for seed in plan.seeds for c in plan.cells
    ]
    _check_settings(plan, flags)
    waiting = [run for run in runs if not run.finished]
    if args.list:
        for run in runs:
            print(f"{'finished' if run.finished else 'to run  '}  fracsrf fit {shlex.join(run.arguments)}")
        return print(f"{len(runs)} runs, {len(waiting)} to run")
    if args.slurm is not None and waiting:
        return _submit(
            waiting, output, shlex.split(args.slurm), [f"--config={args.config}", f"--output={output}", *flags]
        )

    from fracsrf_pl.commands.tables import write_tables

    wanted = [run for run in runs if run.finished] if args.collect else runs
    unfinished = set(waiting)
    print(f"{len(runs)} runs, {len(waiting)} unfinished. Their output goes to {output / 'logs'}.", flush=True)
    for number, (run, log) in enumerate(execute(wanted, output / "logs", args.jobs), 1):
        done = "finished" if run in unfinished else "already finished"
        outcome = f"failed, see {log}" if run.status == "failed" else done
        print(f"[{number}/{len(wanted)}] {run.cell.name} seed {run.seed}: {outcome}", flush=True)
    print("\n" + write_tables(plan, runs, output))
    if missing := sum(run.results is None for run in runs):
        raise RunError(f"{missing} of {len(runs)} runs have no result. The same command tries them again.")
