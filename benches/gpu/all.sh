#!/usr/bin/env bash
# Runs every check and benchmark that needs a GPU, from a bundle: gpu/all.sh LOGS [NAME…]
# Each has a time limit and a log in the folder LOGS. It goes on after a failure and ends with a table.
# JOB is the steady job that is sampled, and NSYS the path of nsys if it is to be among the peers.
# LIMIT_FACTOR multiplies the time limits, for when several copies of this script share the machine.
set -uo pipefail
gpu=$(cd "$(dirname "$0")" && pwd) bundle=$(dirname "$gpu")
logs=${1:?usage: all.sh LOGS [NAME…]}
shift
mkdir -p "$logs"
export PATH=$bundle:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
job=${JOB:-"exec python3 $gpu/train.py <<<600"}
wanted=" $* " table=() status=0

# step NAME SECONDS COMMAND…
step() {
    [[ $wanted == "  " || $wanted == *" $1 "* ]] || return 0
    local start=$SECONDS verdict=pass
    timeout --kill-after 5 $(($2 * ${LIMIT_FACTOR:-1})) "${@:3}" </dev/null >"$logs/$1.log" 2>&1 || verdict=FAIL status=1
    table+=("$(printf '%-14s %s %4d s' "$1" $verdict $((SECONDS - start)))")
}

ours=(untraced idle-cupti floor cuscope "cuscope --paused" cuscope-stopped)
peers=(torch.profiler proton ${NSYS:+nsys})
compare=(python3 "$gpu/compare.py" --nsys "${NSYS:-nsys}")

step doctor 20 cuscope doctor
step report 30 cupti-probe
step activities 60 cupti-probe activities
step counters 90 cupti-probe counters
step ring 120 cupti-probe ring
# The driver tells how many parameters a kernel has only by refusing the one after the last.
step sanitizer 120 compute-sanitizer --error-exitcode 1 --report-api-errors no \
    cupti-probe ring --messages 1000000 --only exactly,drop,batch,irregular,slow
step programs 120 python3 "$gpu/programs.py"
step lines 200 python3 "$gpu/lines.py"
step stack-cost 320 python3 "$gpu/stack_cost.py"
step clinic 900 python3 "$gpu/clinic/measure.py" "$logs/clinic"
step verdicts 120 python3 "$gpu/clinic/judge.py" "$logs/clinic"
step ranks 480 python3 "$gpu/ranks/measure.py" "$logs/ranks"
step rank-verdicts 60 python3 "$gpu/ranks/judge.py" "$logs/ranks"
step switches 90 python3 "$gpu/serving.py" "$logs/switches" switches
step replays 150 python3 "$gpu/serving.py" "$logs/replays" replays
step engines 300 python3 "$gpu/serving.py" "$logs/engines" batching static
step corners 60 python3 "$gpu/corners.py"
step hosts 100 python3 "$gpu/hosts.py"
step dram 60 python3 "$gpu/dram_bytes.py" "$bundle"
step ncu 60 python3 "$gpu/counters.py" "$bundle"
step accuracy 60 python3 "$gpu/accuracy.py" "$bundle"
step sampling 90 python3 "$gpu/sampling.py" -- bash -c "$job"
step hold 90 python3 "$gpu/sampling.py"
step health 60 python3 "$gpu/health.py" "$logs/health"
step imports 120 python3 "$gpu/imports.py" "$logs/imports"
step endure 240 python3 "$gpu/endure.py"
step notebook 150 python3 "$gpu/notebook.py" "$logs/notebook.ipynb"
step in-process 120 python3 "$gpu/in_process.py"
step left-behind 150 python3 "$gpu/left_behind.py"
step storms 150 "${compare[@]}" --workloads storm-1 storm-8 graphs --rounds 6 --seconds 0.1 \
    --tracers "${ours[@]}" "cuscope --enable whole-graphs" "cuscope --stacks native" \
    ${NSYS:+nsys}
step decode 150 "${compare[@]}" --workloads decode --rounds 8 --seconds 0.1 \
    --tracers "${ours[@]}" "cuscope --no-health" "cuscope --torch" "${peers[@]}"
step train 90 "${compare[@]}" --workloads train --starts 1 --rounds 8 --seconds 0.25 \
    --tracers untraced floor cuscope "${peers[@]}"

printf '%s\n' "${table[@]}"
exit $status
