#!/bin/sh
# Settle's side of provisioning that runs on the machine. It needs a POSIX shell, flock, setsid, sync and base64.
#
# Each step has the folder $dir/steps/$step:
#   entry.json  its journal entry, which appears only after it has succeeded
#   next.json   that entry, written before the step starts, so that a full disk cannot lose it afterwards
#   attempt     the id of an attempt that has not succeeded, and its outcome once it has one
#   lock        held while the step is worked on
#   running     locked by every process of the attempt, so that not even an orphan overlaps the next
#   run.log     its output, masked
#
# The caller sets the variables, and defines the functions environment, upload and hide_secrets.
# shellcheck disable=SC2154

# The caller's environment may have these names too, and what we run must get it unchanged.
_ours='FAILED BUSY STALE UNWRITABLE ORPHANED UNEQUIPPED attempt check dir entry expected group home limit line machine
  outcome own_umask program script sentinel step watchdog'
for _name in $_ours; do
  eval "_was_$_name=\${$_name+=\$$_name}"
  unset "$_name"
done
inherit() {
  umask "$own_umask"
  for _name in $_ours; do
    eval "_value=\$_was_$_name"
    [ -z "$_value" ] || export "$_name$_value"
  done
}

FAILED=100 BUSY=101 STALE=102 UNWRITABLE=103 ORPHANED=104 UNEQUIPPED=105

encoded() { [ ! -f "$1" ] || base64 <"$1" | tr -d '\n'; }
boot() { cat /proc/sys/kernel/random/boot_id; }

survey() {
  if [ -e "$dir" ] && ! { [ -r "$dir" ] && [ -x "$dir" ]; }; then
    echo "cannot read $dir" >&2
    exit 1
  fi
  machine=$(cat /etc/machine-id /sys/class/dmi/id/product_uuid 2>/dev/null | tr -d '\n')
  echo "machine - ${machine:-$(uname -n)}"
  echo "boot - $(boot)"
  [ ! -e /etc/kubernetes/kubelet.conf ] || echo "kubelet"
  [ ! -e "${sentinel:-}" ] || echo "sentinel - $(encoded "$sentinel")"
  for home in "$dir"/steps/*; do
    [ ! -f "$home/entry.json" ] || echo "entry ${home##*/} $(encoded "$home/entry.json")"
    [ -f "$home/attempt" ] || continue
    echo "attempt ${home##*/} $(cat "$home/attempt")"
    echo "next ${home##*/} $(encoded "$home/next.json")"
    if ! flock -n "$home/lock" true || [ -n "$(find "$home" -mmin -60 -newer /etc/kubernetes/kubelet.conf 2>/dev/null)" ]; then
      echo "recent ${home##*/}"
    fi
  done
}

# Takes the step's lock, unless its entry is no longer the one $expected, and makes room for $entry.
claim() {
  for program in flock setsid sync base64; do
    command -v $program >/dev/null || { echo "there is no $program" >&2; exit $UNEQUIPPED; }
  done
  home=$dir/steps/$step own_umask=$(umask)
  umask 077
  { mkdir -p "$home" && true >>"$home/lock"; } || exit $UNWRITABLE
  exec 9>>"$home/lock"
  flock -n 9 || exit $BUSY
  [ ! -e "$home/running" ] || flock -n "$home/running" rm "$home/running" || exit $ORPHANED
  [ "$(encoded "$home/entry.json")" = "$expected" ] || exit $STALE
  { printf '%s\n' "$entry" | cat >"$home/next.json" && sync "$home/next.json"; } || exit $UNWRITABLE
}

begin() {
  { echo "$attempt" | cat >"$home/attempt" && true >"$home/running" && sync "$home/attempt" "$home"; } || exit $UNWRITABLE
  exec 8>>"$home/running"
  flock 8
}

# What the step wrote reaches the disk before the entry that vouches for it.
commit() {
  sync -f "$home" && mv -f "$home/next.json" "$home/entry.json" && sync "$home" && rm -f "$home/attempt" "$home/running"
}

# Runs the script $1 with the interpreter that follows, in a process group of its own, for at most $limit seconds.
execute() {
  printf '%s\n' "$1" >"$home/script" || return
  shift
  (
    set -- "$(command -v setsid)" "$@" "$home/script"
    inherit
    environment
    exec "$@"
  ) </dev/null 9>&- &
  group=$!
  if [ -n "$limit" ]; then
    # shellcheck disable=SC2016
    setsid sh -c 'sleep "$1"; true >"$3/late"; for signal in TERM KILL; do
      [ "$(cut -d" " -f22 "/proc/$2/stat")" = "$4" ] && kill -s $signal -- "-$2"; sleep 5; done' \
      watchdog "$limit" $group "$home" "$(cut -d' ' -f22 /proc/$group/stat 2>/dev/null)" </dev/null >/dev/null 2>&1 8>&- 9>&- &
    watchdog=$!
  fi
  wait $group 2>/dev/null
  outcome=$?
  [ -z "$limit" ] || kill -s KILL -- "$watchdog" "-$watchdog" 2>/dev/null
  [ ! -e "$home/late" ] || outcome=late
  [ $outcome = 0 ] || kill -s KILL -- -$group 2>/dev/null
  rm -f "$home/script" "$home/late"
  [ $outcome = 0 ]
}

# Writes the file $1 from the base64 in $3, all at once. Without a mode in $2, it keeps the one it had.
put() {
  (umask "$own_umask" && mkdir -p "${1%/*}/") && [ ! -d "$1" ] &&
    printf %s "$3" | base64 -d >"$1.settle" &&
    chmod "${2:-$(stat -Lc %a "$1" 2>/dev/null || echo 644)}" "$1.settle" && mv -f "$1.settle" "$1"
}

hide() {
  shown=
  while case $line in *"$1"*) ;; *) false ;; esac do
    shown=$shown${line%%"$1"*}'***'
    line=${line#*"$1"}
  done
  line=$shown$line
}

# Copies its input to $1 until the attempt ends. A daemon that the step started may go on writing.
record() {
  while IFS= read -r line; do
    rest=$line whole=$line
    case $line in *"end of $attempt") rest=${line%"end of $attempt"} line=$rest ;; esac
    hide_secrets
    [ "$rest" != "$whole" ] && [ -z "$line" ] || printf '%s\n' "$line" >>"$1"
    [ "$rest" = "$whole" ] || break
  done 2>/dev/null
  { cat <&3 >/dev/null 2>&1 3<&- 8>&- 9>&- & } 3<&0
}

work() {
  outcome=unwritten
  if upload && execute "$script" "$@" && { [ -z "$check" ] || execute "$check" /bin/sh -e || { outcome=unmet; false; }; }; then
    commit && return
    outcome=unrecorded
  fi
  # In place, which needs no room.
  echo "$attempt $outcome" 1<>"$home/attempt"
  rm -f "$home/running"
}

# The arguments are the interpreter of $script. Asking again for an attempt that has failed only repeats its outcome.
run() {
  claim
  if ! grep -qs "^$attempt ." "$home/attempt"; then
    begin
    mv -f "$home/run.log" "$home/previous.log" 2>/dev/null
    { work "$@"; echo "end of $attempt"; } 2>&1 | record "$home/run.log"
  fi
  [ -e "$home/attempt" ] || return 0
  cut -s -d' ' -f2 "$home/attempt"
  tail -n 15 "$home/run.log" 2>/dev/null
  exit $FAILED
}

# Records the step if $check holds.
verify() {
  claim
  { execute "$check" /bin/sh -e >/dev/null 2>&1 && commit; } || exit $FAILED
}

# Runs the command that the arguments are, with our own input and output, and exits as it does.
guard() {
  claim
  begin
  (inherit && exec "$@") 9>&-
  outcome=$?
  [ $outcome != 0 ] || commit || outcome=1
  rm -f "$home/running"
  exit $outcome
}

forget() {
  for home; do
    [ ! -f "$home/lock" ] || flock -n "$home/lock" rm -r "$home" || { echo "step ${home##*/} is running" >&2; exit 1; }
  done
}

reboot_from() { [ "$(boot)" != "$1" ] || reboot; }

listens() { cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -q ":$1 [0-9A-F]*:0000 0A"; }
