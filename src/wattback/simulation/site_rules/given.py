"""Applies the limits that `sacctmgr` printed to the users, accounts and queues of a log."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from wattback.core.errors import InputError
from wattback.core.text import counted, listed
from wattback.readers.slurm.limits import Association, Cap, SlurmLimits
from wattback.simulation.site_rules.record import Limit, Resource, SiteRules
from wattback.simulation.site_rules.submitters import Submitters

_DEFAULT_QOS, _ROOT = "normal", "root"
_Key = tuple[str, str, str]  # an association's account, user and partition
_Owner = tuple[str, ...]  # tells apart the groups of jobs that a cap counts


def rules_of(
    stated: SlurmLimits | None, submitters: Submitters, clusters: frozenset[str]
) -> SiteRules:
    """Return the rules that hold only these limits, with warnings of any that cannot be applied.

    A History does not have each job's QOS. So a job is under its association's default QOS, and
    under the QOS that has its partition's name.
    """
    if stated is None:
        return SiteRules()
    associations = _of_cluster(stated, clusters)
    only_account = _only_accounts(associations)
    bound: dict[tuple[_Owner, Cap], list[int]] = defaultdict(list)
    used_qos, unknown = set(), set()
    for number, row in enumerate(submitters.names.to_pylist()):
        user, account, queue = ((row[name] or "").lower() for name in ("user", "account", "queue"))
        account = account or only_account.get(user, "")
        own = associations.get((account, user, queue)) or associations.get((account, user, ""))
        if associations and not own:
            unknown.add(user)
        qos = list(dict.fromkeys([queue, (own and own.qos) or _DEFAULT_QOS]))
        used_qos.update(qos)
        of_qos = list(_qos_caps(stated, qos, user, account))
        overridden = {_kind(cap) for _, cap in of_qos}
        of_associations = _association_caps(associations, own, account)
        for owner, cap in (
            *of_qos,
            *(pair for pair in of_associations if _kind(pair[1]) not in overridden),
        ):
            bound[owner, cap].append(number)
    # A limit of 0 shuts its jobs out today. These jobs ran, so it was not theirs then.
    limits = (
        Limit(Resource[cap.resource.upper()], cap.most, np.array(numbers), given=True)
        for (_, cap), numbers in bound.items()
        if cap.most
    )
    unused = [name for name, caps in stated.qos.items() if caps and name not in used_qos]
    return SiteRules(limits=tuple(limits), warnings=tuple(_warnings(stated, unused, len(unknown))))


def _of_cluster(stated: SlurmLimits, clusters: frozenset[str]) -> dict[_Key, Association]:
    """Return the associations of the log's own cluster. One database may serve several."""
    named = {each.cluster for each in stated.associations}
    if len(named) > 1:
        named &= {name.lower() for name in clusters}
        if len(named) != 1:
            raise InputError(
                "--slurm-limits has the associations of several clusters, and the log is not of "
                "exactly one of them. Export them again, adding cluster=NAME."
            )
    kept = (each for each in stated.associations if each.cluster in named)
    return {(each.account, each.user, each.partition): each for each in kept}


def _only_accounts(associations: Mapping[_Key, Association]) -> dict[str, str]:
    """Return the account of each user who has just one, for logs that name none."""
    accounts = defaultdict(set)
    for account, user, _ in associations:
        accounts[user].add(account)
    return {user: found.pop() for user, found in accounts.items() if user and len(found) == 1}


def _kind(cap: Cap) -> tuple[bool, str]:
    """Return what a QOS's limit must share with an association's to take its place."""
    return cap.scope == "group", cap.resource


def _qos_caps(
    stated: SlurmLimits, names: list[str], user: str, account: str
) -> Iterator[tuple[_Owner, Cap]]:
    """Yield the limits of these QOS. Where two set the same one, the first's holds, as in Slurm."""
    taken = set()
    for name in names:
        for cap in stated.qos.get(name, ()):
            who = {"group": "all", "user": user, "account": account}[cap.scope]
            if who and (cap.scope, cap.resource) not in taken:
                taken.add((cap.scope, cap.resource))
                yield ("qos", name, who), cap


def _association_caps(
    associations: Mapping[_Key, Association], own: Association | None, account: str
) -> Iterator[tuple[_Owner, Cap]]:
    """Yield a user's own limits, and the group limits of the accounts above.

    sacctmgr prints an account's MaxJobs in the rows of the users who inherit it.
    """
    if own:
        yield from ((("user", own.account, own.user, own.partition), cap) for cap in own.caps)
    seen = set()
    while account not in seen:
        seen.add(account)
        above = associations.get((account, "", ""))
        if above:
            yield from ((("account", account), cap) for cap in above.caps if cap.scope == "group")
        account = (above and above.parent) or _ROOT


def _warnings(stated: SlurmLimits, unused_qos: list[str], unknown_users: int) -> Iterator[str]:
    if unused_qos:
        yield (
            f"The limits of {len(unused_qos):,} QOS are not applied, because wattback knows only "
            "an association's default QOS and one that has a partition's name."
        )
    if unknown_users:
        yield (
            f"--slurm-limits has no association for some jobs of {counted(unknown_users, 'user')}, "
            "so their own limits are learnt from the log."
        )
    if stated.unread:
        yield f"Limits on {listed([repr(name) for name in stated.unread])} are not applied."
