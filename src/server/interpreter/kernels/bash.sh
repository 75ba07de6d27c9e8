# The Bash kernel. The shell reads this and then its requests, as commands.
exec {__cd_output}>&1 {__cd_errors}>&2
__cd_count=0
declare -A __cd_before

__cd_send() { printf '\0%s<%s>\n' "$__cd_mark" "$1" >&"${2:-$__cd_output}"; }

# Takes the cell's mark, 1 if it counts, and its variables as NAME=VALUE.
__cd_begin() {
  local pair name
  __cd_mark=$1 __cd_count=$((__cd_count + $2)) __cd_interrupted='' __cd_before=()
  for pair in "${@:3}"; do
    name=${pair%%=*}
    __cd_before[$name]=${!name+=}${!name-}
    export "$pair"
  done
  # An interrupt makes the cell, and each function that it is in, return at its next command.
  set -T
  trap '__cd_interrupted=1; trap "[[ \${BASH_SOURCE[*]-} != */dev/fd/* ]] || return 130" DEBUG' INT
  __cd_send "{\"type\":\"begin\",\"count\":$__cd_count}" "$__cd_errors"
  __cd_send "{\"type\":\"begin\",\"count\":$__cd_count}"
}

__cd_end() {
  local status=$? name
  trap : INT
  trap - DEBUG
  for name in "${!__cd_before[@]}"; do
    if [[ ${__cd_before[$name]} ]]; then export "$name${__cd_before[$name]}"; else unset "$name"; fi
  done
  if [[ $__cd_interrupted ]]; then
    __cd_send '{"type":"error","name":"Interrupted","value":"the cell was interrupted","traceback":""}'
  elif ((status)); then
    __cd_send "{\"type\":\"error\",\"name\":\"ExitStatus\",\"value\":\"$status\",\"traceback\":\"\"}"
  fi
  __cd_send '{"type":"end"}' "$__cd_errors"
  __cd_send '{"type":"end"}'
}
