# Completion for meshadm, meshvisord and meshvisor-nats, over the bash-completion package.
# shellcheck shell=bash disable=SC2034 # _init_completion sets cur, prev, words, cword and split
#
# Commands, options and what they take are read from --help, where they look like this:
#
#     Usage: meshadm [OPTION]... call NAME [--arg N]
#       status [NAME]      what a command does
#       --shm memfd|posix  what an option does

# Offers the lines of standard input. Not compgen -W, which would expand them.
_meshvisor_offer() {
    local word
    while read -r word; do
        [[ $word != "$cur"* ]] || COMPREPLY+=("$word")
    done
}

# A line for each option of the help text $1: its name, then its value's if it takes one.
_meshvisor_options() {
    sed -nE '/^Usage:/p; s/^  (-([^ ]| [^ ])*).*/ \1/p' <<<"$1" |
        grep -oE '[[ ]--?[a-z][a-z-]*( [A-Z][^], ]*| [a-z]+(\|[a-z]+)+)?' | cut -c2-
}

# The name of the value that option $2 takes in the help text $1. Fails if it takes none.
_meshvisor_value_of() {
    local option value
    while read -r option value; do
        [[ $option == "$2" && $value ]] && echo "$value" && return
    done < <(_meshvisor_options "$1")
    return 1
}

# The name of operand number $2, from 0, in the help text $1 of a command.
_meshvisor_operand() {
    local names
    read -ra names < <(sed -E '1!d; s/\[(-|OPTION)[^]]*\](\.\.\.)?//g; s/[][]//g' <<<"$1")
    names=("${names[@]:3}")
    if (($2 < ${#names[@]})); then
        echo "${names[$2]%...}"
    elif [[ ${names[*]} == *... ]]; then
        echo "${names[-1]%...}"
    fi
}

# A loaded program may have left the catalog. A paused supervisor must not hang the shell.
_meshvisor_programs() {
    local list
    for list in status catalog; do
        "$executable" ${socket:+--socket "$socket"} --timeout 1s "$list" 2>/dev/null |
            sed -nE '1d; s/^([[:alnum:]_.-]+) .*/\1/p'
    done | sort -u
}

# Completes what the help calls $1.
_meshvisor_complete() {
    case $1 in
    NAME) _meshvisor_offer < <(_meshvisor_programs) ;;
    DIR* | FOLDER*) _filedir -d ;;
    FILE* | PATH*) _filedir ;;
    [a-z]*\|*) _meshvisor_offer < <(tr '|' '\n' <<<"$1") ;;
    esac
}

# Completes an option of the help text $1, or its value. Fails if the word is neither.
_meshvisor_complete_option() {
    local value
    if value=$(_meshvisor_value_of "$1" "$prev"); then
        _meshvisor_complete "$value"
    elif [[ $cur == -* ]]; then
        _meshvisor_offer < <(_meshvisor_options "$1" | cut -d' ' -f1 | sort -u)
    else
        return 1
    fi
}

# Sets command, help, socket and operands from the words before the cursor.
_meshadm_read_line() {
    local i
    for ((i = 1; i < cword; i++)); do
        case ${words[i]} in
        --socket) socket=${words[++i]} ;;
        --socket=*) socket=${words[i]#*=} ;;
        -*) ! _meshvisor_value_of "$help" "${words[i]}" >/dev/null || ((++i)) ;;
        *)
            if [[ $command ]]; then
                ((++operands))
            else
                command=${words[i]}
                help=$("$executable" "$command" --help 2>/dev/null)
            fi
            ;;
        esac
    done
    socket=${socket/#\~\//$HOME/}
}

_meshadm() {
    local cur prev words cword split
    local executable=${1/#\~\//$HOME/} command='' socket='' operands=0 help
    _init_completion -s || return
    help=$("$executable" --help 2>/dev/null)
    _meshadm_read_line
    _meshvisor_complete_option "$help" && return
    if [[ $command && $command != help ]]; then
        _meshvisor_complete "$(_meshvisor_operand "$help" "$operands")"
    else
        _meshvisor_offer < <(sed -nE '/^Commands:/,/^$/ s/^  ([a-z-]+).*/\1/p' <<<"$help")
    fi
}

_meshvisord() {
    local cur prev words cword split executable=${1/#\~\//$HOME/}
    _init_completion -s || return
    _meshvisor_complete_option "$("$executable" --help 2>/dev/null)"
}

complete -F _meshadm meshadm
complete -F _meshvisord meshvisord meshvisor-nats
