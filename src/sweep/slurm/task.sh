
rounds_done() {
  local pattern='"rounds_done": *([0-9]+)'
  if [[ -f $out/summary.json && $(<"$out/summary.json") =~ $pattern ]]; then
    echo "${BASH_REMATCH[1]}"
  else
    echo 0
  fi
}

# Slurm warns of the time limit with USR1. A cancel sends TERM.
warned= cancelled= run=
trap 'warned=1; [[ $run ]] && kill -USR1 "$run"' USR1
trap 'cancelled=1; [[ $run ]] && kill -TERM "$run"' TERM
rounds_before=$(rounds_done)
"${program[@]}" --scene <(printf %s "$scene") "${common[@]}" "${task[@]}" "--out=$out" &
run=$!
[[ $warned ]] && kill -USR1 "$run"
[[ $cancelled ]] && kill -TERM "$run"
# A trapped signal ends `wait` early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?
[[ $warned && ! $cancelled && $status -gt 128 ]] || exit "$status"

id=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}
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
