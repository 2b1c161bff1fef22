
rounds_done() {
  local pattern='"rounds_done": *([0-9]+)'
  if [[ -f $out/summary.json && $(<"$out/summary.json") =~ $pattern ]]; then
    echo "${BASH_REMATCH[1]}"
  else
    echo 0
  fi
}

# Only this task's log tells of a cancel in the grace time that follows a preemption.
is_preempted() {
  [[ $(SLURM_TIME_FORMAT=standard scontrol show job "$id") =~ PreemptTime=[0-9] ]] &&
    ! { [[ -f /dev/stderr ]] && grep -aq "JOB $SLURM_JOB_ID ON .* CANCELLED AT [^ ]* \*\*\*" /dev/stderr; }
}

# Slurm warns of the time limit with USR1. A cancel sends TERM, and a preemption either.
warned= ended= run=
trap 'warned=1; [[ $run ]] && kill -USR1 "$run"' USR1
trap 'ended=1; [[ $run ]] && kill -TERM "$run"' TERM
rounds_before=$(rounds_done)
"${program[@]}" --scene <(printf %s "$scene") "${common[@]}" "${task[@]}" "--out=$out" &
run=$!
[[ $warned ]] && kill -USR1 "$run"
[[ $ended ]] && kill -TERM "$run"
# A trapped signal ends `wait` early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?
[[ ($warned || $ended) && $status -gt 128 ]] || exit "$status"

id=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}
# Where Slurm has requeued the task already, it shows no preemption.
if is_preempted; then
  scontrol requeue "$id"
  exit "$status"
fi
[[ ! $ended ]] || exit "$status"
# Exists if this task's last start finished no round.
stalled=$jobs/$id.stalled
if (($(rounds_done) > rounds_before)); then
  rm -f "$stalled"
elif [[ -e $stalled ]]; then
  rm -f "$stalled"
  echo "error: two starts in a row were stopped before they finished a round, this one after $SECONDS s." \
    "--time must allow for start-up, one round and 2 minutes more, since Slurm's warning can come that" \
    "long before the limit; run the sweep again with a longer --time" >&2
  exit 1
else
  mkdir -p "$jobs" && : >"$stalled" || exit 1
fi
scontrol requeue "$id"
exit "$status"
