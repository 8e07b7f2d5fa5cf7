"""The command `run`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from wattback.cli import options as o
from wattback.cli import signals
from wattback.core.errors import InputError
from wattback.policy.limits import ACTIONS_A_MINUTE, MIN_ON

EXAMPLE = "wattback run policy.toml --cluster cluster.toml --once"


def _valued(name: str, metavar: str, text: str, heading: str | None = None) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=heading)


_limit = partial(_valued, heading="Safety limits")
_for_kubernetes = partial(_valued, heading="Kubernetes")
_for_modes = partial(_valued, heading="Power modes")


@o.sharing(
    {"timezone": o.READING["timezone"]},
    o.RATES,
    o.PUBLISHED,
    o.ANONYMISE,
    {name: option for name, option in o.OUTPUT.items() if name != "problems"},
)
def command(
    file: Annotated[
        Path | None, Argument(metavar="POLICY", help="The policy file from `advise`.")
    ] = None,
    policy: Annotated[Path | None, Option("--policy", hidden=True)] = None,
    apply: Annotated[
        bool, Option("--apply", help="Act on the cluster. Without it, decisions are only logged.")
    ] = False,
    once: Annotated[bool, Option("--once", help="Run one cycle and exit, as for cron.")] = False,
    check: Annotated[bool, Option("--check", help="Say whether --apply would work.")] = False,
    release: Annotated[
        bool,
        Option(
            "--release",
            help="Undo what wattback did: wake its nodes, and end its quarantines and deferrals.",
        ),
    ] = False,
    report: Annotated[bool, Option("--report", help="Show the saving so far.")] = False,
    cluster: o.Cluster = None,
    state: Annotated[
        Path | None,
        _valued(
            "--state",
            "DIR",
            "The folder for the journal. The default is ~/.local/state/wattback, or "
            "/var/lib/wattback for root.",
        ),
    ] = None,
    history: Annotated[
        str | None,
        _valued(
            "--history",
            "DIR",
            "The History in which to keep the cluster's jobs, or off. The default is inside"
            " --state.",
        ),
    ] = None,
    every: Annotated[
        str | None,
        _valued(
            "--every",
            "TIME",
            "The time between cycles. The default is 30s, or the policy's if that is less.",
        ),
    ] = None,
    min_on: Annotated[
        int, _limit("--min-on", "N", "Keep at least N nodes on and in service.")
    ] = MIN_ON,
    max_actions: Annotated[
        int, _limit("--max-actions", "N", "Change at most N nodes a minute.")
    ] = ACTIONS_A_MINUTE,
    exclude: Annotated[
        str | None, _limit("--exclude", "HOSTS", "Never touch these nodes, such as login[1-2].")
    ] = None,
    listen: Annotated[
        str, _valued("--listen", "ADDRESS", "Serve /metrics and /healthz at this address, or off.")
    ] = "127.0.0.1:9877",
    kubernetes: Annotated[
        bool,
        Option(
            "--kubernetes",
            help="Run on Kubernetes, and not on Slurm.",
            rich_help_panel="Kubernetes",
        ),
    ] = False,
    kubeconfig: Annotated[
        Path | None, _for_kubernetes("--kubeconfig", "FILE", o.KUBECONFIG)
    ] = None,
    power_off: Annotated[
        str | None,
        _for_kubernetes(
            "--power-off", "COMMAND", "Your command that switches the node {node} off."
        ),
    ] = None,
    power_on: Annotated[
        str | None,
        _for_kubernetes("--power-on", "COMMAND", "Your command that switches the node {node} on."),
    ] = None,
    extender: Annotated[
        str | None,
        _for_kubernetes(
            "--extender",
            "ADDRESS",
            "Score nodes for kube-scheduler, as an extender at this [HOST:]PORT.",
        ),
    ] = None,
    set_mode: Annotated[
        str | None,
        _for_modes(
            "--set-mode",
            "COMMAND",
            "Your command that puts the node {node} in the power mode {mode}.",
        ),
    ] = None,
    reset_mode: Annotated[
        str | None,
        _for_modes(
            "--reset-mode", "COMMAND", "Your command that returns the node {node} to full power."
        ),
    ] = None,
    **shared: Any,
) -> None:
    """Run a policy on this cluster: in shadow mode, or with --apply for real."""
    from wattback.cli import output
    from wattback.commands.run import run
    from wattback.report.commands import run as run_report

    def log(decision: dict[str, Any]) -> None:
        output.note(run_report.log_line(decision, apply or release))

    if file and policy:
        raise InputError("Name one policy file.")
    compute = partial(
        run,
        file or policy,
        apply=apply,
        once=once,
        check=check,
        release=release,
        report=report,
        cluster=cluster,
        state=state,
        history=history,
        every=every,
        min_on=min_on,
        max_actions=max_actions,
        exclude=exclude,
        listen=listen,
        kubernetes=kubernetes,
        kubeconfig=kubeconfig,
        power_off=power_off,
        power_on=power_on,
        extender=extender,
        set_mode=set_mode,
        reset_mode=reset_mode,
        stop=signals.stop_event(),
        on_decision=None if once else log,
    )
    shared |= {"problems": False}
    inputs = [file, policy, cluster, kubeconfig]
    if not output.present(compute, run_report.report, inputs, shared).ok:
        raise Exit(1)
