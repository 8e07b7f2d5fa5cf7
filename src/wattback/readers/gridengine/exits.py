"""What a Grid Engine run's ending means, as SQL over its record and its request.

`failed` is a code of sge_status(5), and an exit status above 128 tells of a signal. Older releases
log qdel and every limit alike, as a kill, so the run's use is compared with its limits.
"""

# Runs that Grid Engine ends without the host's report, and for which it may log no times.
UNREPORTED = (18, 19, 21, 22, 24, 25)
_HOST_LOST = (18, 19, 21, 22)
_RESCHEDULED = (24, 25)
_RAN_TO_ITS_END = (0, 12, 13, 14, 15, 16)  # at worst, an epilog or the like then failed
_KILLED = (17, 100)
_SOME_LIMIT = 37
# Univa's own codes, as its qacct words them: h_rt; and h_vmem, h_rss and a control group's memory.
_TIME_LIMIT, _MEMORY_LIMITS = 44, (46, 47, 52)
_INT, _KILL, _USR1, _USR2, _TERM, _XCPU = (128 + signal for signal in (2, 9, 10, 12, 15, 24))

_SIGNALLED = f"""(failed = {_SOME_LIMIT} OR failed IN {_KILLED}
                  OR exit_status IN {_KILL, _USR1, _USR2, _TERM, _XCPU})"""
# Times may be in whole seconds, and a signal may come a moment early.
_OUT_OF_TIME = """(end_us - start_us) / 1e6 >= first_limit_s - least(10, first_limit_s / 100)
                  OR cpu_used_s >= cpu_limit_s * slots"""
# After `qdel -f`, a record has its times, but no use and no sign of a failure.
_FORCED = """failed = 0 AND exit_status = 0 AND end_us - start_us > 2e6
             AND coalesce(wall_s, cpu_used_s, virtual_bytes) IS NULL"""

STATE = f"""CASE WHEN {_FORCED} THEN 'DELETED' WHEN failed <> 0 THEN 'FAILED_' || failed
    WHEN exit_status = 0 THEN 'EXIT_0' ELSE 'EXIT_1_TO_255' END"""

OUTCOME = f"""CASE WHEN {_FORCED} THEN 'cancelled'
    WHEN failed IN {_RAN_TO_ITS_END} AND exit_status = 0 AND start_us NOTNULL THEN 'completed'
    WHEN failed = {_TIME_LIMIT} THEN 'timed_out'
    WHEN failed IN {_MEMORY_LIMITS} THEN 'out_of_memory'
    WHEN failed IN {_RESCHEDULED} THEN 'preempted'
    WHEN failed IN {_HOST_LOST} THEN 'node_failure'
    WHEN {_SIGNALLED} AND ({_OUT_OF_TIME}) THEN 'timed_out'
    WHEN deleted AND failed <> {_SOME_LIMIT} THEN 'cancelled'
    WHEN {_SIGNALLED} AND virtual_bytes >= virtual_limit_bytes * slots THEN 'out_of_memory'
    WHEN failed = {_SOME_LIMIT} THEN if(limit_s IS NULL, 'timed_out', 'out_of_memory')
    WHEN failed IN {_KILLED} AND exit_status IN {_INT, _KILL, _USR2, _TERM} THEN 'cancelled'
    WHEN failed = 0 AND exit_status = 0 THEN 'cancelled' ELSE 'failed' END"""
