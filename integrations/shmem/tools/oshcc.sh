#!/usr/bin/env bash
# oshcc, oshc++, oshcxx and oshCC: a compiler, with the options that OpenSHMEM on Dowel needs.
# Paths are found from this file's, so that its prefix can be moved. The variables have a prefix
# because the compiler would see a change to one that the caller has exported.

shopt -s extglob

refuse() {
    echo "${0##*/}: $1" >&2
    exit 2
}

# Print words as a shell would read them.
show() {
    local word line=''
    for word in "$@"; do
        [[ $word =~ ^[[:alnum:]_+=:,./@%-]+$ ]] || word="\"$(escape "$word")\""
        line+=" $word"
    done
    printf '%s\n' "${line# }"
    exit
}

escape() {
    printf '%s' "$1" | sed 's/["$`\\]/\\&/g'
}

osh_self=$(readlink -f -- "$0")
osh_lib=${osh_self%/dowel/shmem/bin/*}
osh_include=${osh_self%/bin/*}/include
osh_compile=("-I$osh_include")
osh_link=("-L$osh_lib" "-Wl,-rpath,$osh_lib" -ldowel-shmem)
[[ $osh_lib != *,* ]] || osh_link=("-L$osh_lib" -Xlinker -rpath -Xlinker "$osh_lib" -ldowel-shmem)

if [ "${osh_self##*/}" = oshcc ]; then
    read -r -a osh_compiler <<< "${OSHMEM_CC:-${SHMEM_CC:-}}"
    [ ${#osh_compiler[@]} -gt 0 ] || osh_compiler=(cc)
else
    read -r -a osh_compiler <<< "${OSHMEM_CXX:-${SHMEM_CXX:-}}"
    [ ${#osh_compiler[@]} -gt 0 ] || osh_compiler=(c++)
fi
[[ ${osh_compiler[-1]##*/} != osh@(cc|c++|cxx|CC) ]] ||
    refuse "the compiler cannot be ${osh_compiler[*]} itself; unset OSHMEM_CC, SHMEM_CC or their _CXX forms"

osh_arguments=() osh_shows='' osh_has_input='' osh_links=yes
while [ $# -gt 0 ]; do
    case $1 in
    -show | ?(-)-showme | -compile[-_]info | -link[-_]info)
        osh_shows=yes
        [[ $1 != -compile* ]] || osh_links=''
        shift
        continue
        ;;
    ?(-)-showme:*)
        case ${1#*:} in
        command) show "${osh_compiler[@]}" ;;
        compile) show "${osh_compile[@]}" ;;
        link) show "${osh_link[@]}" ;;
        incdirs) show "$osh_include" ;;
        libdirs) show "$osh_lib" ;;
        libs) show dowel-shmem ;;
        version) show "${0##*/}:" Dowel @PROJECT_VERSION@ ;;
        *) refuse "--showme: takes command, compile, link, incdirs, libdirs, libs or version, not \"${1#*:}\"" ;;
        esac
        ;;
    -c | -S | -E | -M | -MM | -r | -fsyntax-only) osh_links='' ;;
    # The next word is neither an input nor an option of the compiler's.
    -o | -x | -I | -L | -D | -U | -MF | -MT | -MQ | -isystem | -Xlinker | -Xassembler | -Xpreprocessor)
        [ $# -lt 2 ] || { osh_arguments+=("$1") && shift; }
        ;;
    *.h | *.hh | *.hpp) ;;
    - | -l* | [!-]*) osh_has_input=yes ;;
    esac
    osh_arguments+=("$1")
    shift
done

# The compiler takes a library for an input, and would try to link for -v. The include folder comes
# first, since Open MPI's has a shmem.h too.
[ -n "$osh_links" ] && [ -n "$osh_has_input$osh_shows" ] || osh_link=()
set -- "${osh_compiler[@]}" "${osh_compile[@]}" "${osh_arguments[@]}" "${osh_link[@]}"
[ -z "$osh_shows" ] || show "$@"
exec "$@"
