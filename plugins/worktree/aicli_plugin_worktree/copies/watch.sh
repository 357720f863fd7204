# Logs snapshots of a worktree around the git commands that may rewrite its files.
# watch.py sets $tree, $seen_at, $journal, $snapshots, $watched and $bin above, and explains the log.
#
#   watch.sh shim ARGUMENTS...   in place of git
#   watch.sh before              as core.fsmonitor, which git runs on reading the index
#   watch.sh after               as a hook that git runs once it has written

role=$1
shift

# Sets $effect to what a git command with these arguments can do to files, and $folder to where.
classify() {
    folder=.
    while :; do
        [ "$1" = -C ] && folder=$2
        case $1 in
        -c | -C | --git-dir | --work-tree | --namespace) [ $# -gt 1 ] && shift 2 || set -- ;;
        -*) shift ;;
        *) break ;;
        esac
    done
    effect=rewrite
    case $1 in
    '' | archive | blame | branch | cat-file | check-* | clone | commit-tree | config | describe | \
        diff | diff-* | fetch | for-each-ref | format-patch | gc | grep | hash-object | help | \
        init | log | ls-* | maintenance | merge-base | mv | push | reflog | remote | rev-* | \
        shortlog | show | show-* | status | symbolic-ref | tag | update-* | version | worktree | \
        write-tree) effect=none ;;
    add | commit) effect=store ;;
    apply) effect=none ;;
    clean) effect=clean ;;
    checkout-index) effect=patch ;;
    stash) case $2 in list | show | drop | clear) effect=none ;; esac ;;
    esac
    for word; do
        case $1:$word in
        apply:--reverse | apply:-R* | apply:-[!-]*R* | checkout:-p | checkout:--patch | \
            restore:-p | restore:--patch | stash:-p | stash:--patch) effect=patch ;;
        show:[!-]*:* | show::* | cat-file:*:* | archive:*) effect=rewrite ;; # as in `git show A:F >F`
        clean:--dry-run) effect=none ;;
        clean:--* | clean:-e*) ;;
        clean:-*n*) effect=none ;;
        esac
    done
}

# Sets $id to a name for a process. A sandbox may give each command the same pid.
identify() {
    id=$1
    if [ -r "/proc/$1/stat" ] && read -r status <"/proc/$1/stat"; then
        set -- ${status##*) }
        id=$id-${20}
    fi
}

private_git() {
    env -i PATH="$PATH" GIT_CONFIG_NOSYSTEM=1 GIT_DIR="$snapshots" GIT_WORK_TREE="$tree" \
        GIT_INDEX_FILE="$journal/index.$$" GIT_OBJECT_DIRECTORY="$journal/objects" \
        "$git" -C "$tree" "$@"
}

mark() {
    [ -w "$journal/log" ] || return 0
    cp -p "$journal/index" "$journal/index.$$"
    # New files count too, since one may be a file of the user's under another name.
    files=$(private_git read-tree --reset "$watched" && private_git add --update && {
        private_git -c core.excludesFile="$journal/../caches" add --all --ignore-errors
        private_git write-tree
    })
    mv -f "$journal/index.$$" "$journal/index"
    head=$("$git" --git-dir="$tree/.git" rev-parse --quiet --verify HEAD)
    echo "$id $1 ${files:-?} ${head:--}" >>"$journal/log"
} </dev/null >/dev/null 2>&1

# A version that is staged or committed is one that git may bring back later.
mark_once() {
    case $(tail -n 1 "$journal/log" 2>/dev/null) in "$id "*) ;; *) mark store ;; esac
}

# An agent's own sandbox makes the log and .git read-only. These commands can still remove work.
is_unrecordable() {
    case $effect in clean | patch) ;; *) return 1 ;; esac
    [ -e "$journal/log" ] && ! (: >>"$journal/log") 2>/dev/null || return 1
    echo "ai-cli: this git command could remove the user's uncommitted work, and .git is" \
        "read-only here. Edit or remove the files that you mean instead." >&2
}

find_git() {
    rest=$PATH:
    while [ -n "$rest" ]; do
        git=${rest%%:*}/git rest=${rest#*:}
        case $git in */"$bin"/git) continue ;; esac
        [ -f "$git" ] && [ -x "$git" ] && return
    done
    echo "git: command not found" >&2
    exit 127
}

shim() {
    classify "$@"
    [ "$effect" = none ] || [ "$AI_CLI_WATCHING" = "$tree" ] && exec "$git" "$@"
    case $(CDPATH= cd "$folder" 2>/dev/null && pwd -P)/ in
    "$tree"/* | "$seen_at"/*) ;;
    *) exec "$git" "$@" ;;
    esac
    identify $$
    [ "$effect" = store ] && mark_once && exec "$git" "$@"
    is_unrecordable && exit 1
    mark open
    AI_CLI_WATCHING=$tree "$git" "$@"
    code=$?
    mark closed
    exit $code
}

hook() {
    [ "$AI_CLI_WATCHING" = "$tree" ] && return
    [ "$AI_CLI_WATCHING" = probe ] && : >>"$journal/log" && return
    set -f
    if [ -r "/proc/$PPID/cmdline" ]; then
        IFS='
'
        set -- $(tr '\0' '\n' <"/proc/$PPID/cmdline")
        unset IFS
    else
        set -- $(ps -ww -o args= -p $PPID 2>/dev/null)
    fi
    if [ $# = 0 ]; then
        id=unknown-$$ effect=unknown
    else
        case ${1##*/} in git-*) first=${1##*/git-} ;; *) first=-- ;; esac
        shift
        classify "${first#git-}" "$@"
        [ "$effect" = none ] || identify $PPID
    fi
    case $role:$effect in
    before:store) mark_once ;;
    before:clean) is_unrecordable && kill $PPID || mark clean ;;
    before:patch) is_unrecordable && kill $PPID || mark open ;;
    after:patch | *:unknown) mark open ;;
    before:rewrite)
        # The user's own hooks may be in the place of the one that would mark the end.
        after=$("$git" rev-parse --git-path hooks/post-index-change)
        if cmp -s "$after" "$journal/../after"; then mark closed; else mark open; fi
        ;;
    after:rewrite) mark closed ;;
    esac
}

find_git
case $role in
shim) shim "$@" ;;
before) hook; printf 'ai-cli\0/\0' ;; # tells git to check every file itself
after) case $1 in preparing | prepared | aborted) ;; *) hook ;; esac ;;
esac
exit 0
