# Writes the manual pages: one for each function of the public headers, from their comments, and one
# for each command, from its --help.
# Usage: awk -v out=FOLDER -v version=VERSION -f pages.awk HEADER... COMMAND.c...

function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/`/, "", text)
    gsub(/-/, "\\-", text)
    gsub(/\n\./, "\n\\\\\\&.", text)
    return text
}

# Indented lines are kept as they are, and @param and @retval become lists.
function prose(text,    lines, count, i, line, result, kept, item, word) {
    count = split(escaped(text), lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        if (kept && line !~ /^ /)
            result = result ".fi\n"
        if (!kept && !item && line ~ /^ /)
            result = result ".nf\n"
        kept = !item && line ~ /^ /
        if (line ~ /^@(param|retval) /) {
            split(line, word, " ")
            sub(/^@[a-z]+ +[^ ]+ +/, "", line)
            line = ".TP\n." (word[1] == "@param" ? "I " : "B ") word[2] "\n" line
            item = 1
        } else if (line == "") {
            line = i < count ? ".PP" : ""
            item = 0
        } else if (item) {
            sub(/^ +/, "", line)
        }
        sub(/^@return /, "Returns: ", line)
        if (line != "")
            result = result line "\n"
    }
    return result (kept ? ".fi\n" : "")
}

function summary(text) {
    sub(/\n\n.*/, "", text)
    gsub(/\n/, " ", text)
    sub(/\.( .*)?$/, "", text)
    return escaped(text)
}

function begin_page(name, section, text,    file) {
    file = out "/man" section "/" name "." section
    printf ".TH %s %d \"\" \"Dowel %s\"\n.SH NAME\n%s \\- %s\n", name, section, version, name,
        summary(text) > file
    return file
}

# A named type belongs on the pages that mention it, and constants on those that can take them.
function belongs(type, f,    text) {
    text = declaration[f] about[f]
    if (type_name[type] != "")
        return match(text, type_name[type] "[^a-z_]")
    if (type_text[type] ~ /DOWEL_LOCAL_WRITE =/)
        return text ~ /unsigned (access|flags)/
    return type_header[type] == header_of[f] && text ~ /unsigned |_opt?s |int rank, /
}

function write_function(f,    file, type, other, section) {
    file = begin_page(name_of[f], 3, about[f])
    printf ".SH SYNOPSIS\n.nf\n#include <dowel/%s>\n\n%s.fi\n.SH DESCRIPTION\n%s", header_of[f],
        escaped(declaration[f]), prose(about[f]) > file
    for (type = 1; type <= types; type++)
        if (belongs(type, f))
            printf "%s\n.nf\n%s.fi\n", (section++ ? ".PP" : ".SH TYPES"),
                escaped(type_text[type]) > file
    printf ".SH NOTES\n%s", prose(overview[header_of[f]] "\n" note_of[f]) > file
    if (declaration[f] ~ /^int /)
        print ".PP\nA failure gives a negative errno, sets no output, and is described by\n" \
            ".BR dowel_last_error (3)." > file
    printf ".PP\nBuild with\n.BR \"pkg\\-config \\-\\-cflags \\-\\-libs dowel\" .\n.SH SEE ALSO\n" \
        ".ad l\n.nh\n" > file
    for (other = 1; other <= functions; other++)
        if (other != f && header_of[other] == header_of[f])
            printf ".BR %s (3),\n", name_of[other] > file
    print ".BR dowel (1)" > file
    close(file)
}

function write_command(name, help,    file, synopsis) {
    synopsis = help
    sub(/\n.*/, "", synopsis)
    sub(/^Usage: /, "", synopsis)
    sub(/^[^\n]*\n\n/, "", help)
    file = begin_page(name, 1, help)
    printf ".SH SYNOPSIS\n%s\n.SH DESCRIPTION\n%s.SH SEE ALSO\n", escaped(synopsis),
        prose(help) > file
    print (name != "dowel" ? ".BR dowel (1)" : \
           ".BR dowel\\-run (1),\n.BR dowel\\-info (1),\n.BR dowel\\-bench (1),\n" \
           ".BR dowel_init (3),\n.BR dowel_cache_create (3)") > file
    close(file)
}

function end_comment() {
    sub(/^\n+/, "", comment)
    sub(/\n+$/, "\n", comment)
    if (!(header in overview))
        overview[header] = comment
    else if (!documents)
        note = comment
}

FNR == 1 {
    header = FILENAME
    sub(/.*\//, "", header)
    note = source = ""
}

header ~ /\.c$/ {
    if (/ usage\[\] =/)
        in_usage = 1
    if (in_usage && match($0, /".*"/))
        source = source substr($0, RSTART + 1, RLENGTH - 2)
    if (in_usage && /";$/) {
        in_usage = 0
        gsub(/\\n/, "\n", source)
        gsub(/\\"/, "\"", source)
        write_command(header == "main.c" ? "dowel" : "dowel-" substr(header, 1, length(header) - 2),
                      source)
    }
    next
}

!in_code && /^\/\*/ {
    in_comment = 1
    documents = /^\/\*\*/
    comment = ""
}

in_comment {
    source = source $0 "\n"
    line = $0
    in_comment = !sub(/ *\*\/$/, "", line)
    sub(/^(\/\*\*?| \*) ?/, "", line)
    comment = comment line "\n"
    if (!in_comment)
        end_comment()
    next
}

!in_code && /^(DOWEL_API |typedef |enum .*\{|struct .*\{)/ {
    in_code = 1
    code = ""
}

in_code {
    code = code $0 "\n"
    if (code ~ /^(enum|struct)/ ? !/^\};|^enum .*\};/ : !/;$/)
        next
    in_code = 0
    if (sub(/^DOWEL_API /, "", code)) {
        sub(/ DOWEL_ADDR_NOT_READ/, "", code)
        gsub(/\n          /, "\n", code)
        match(code, /dowel_[a-z0-9_]+\(/)
        name_of[++functions] = substr(code, RSTART, RLENGTH - 1)
        if (source == "" || comment ~ /^@/) {
            print FILENAME ": " name_of[functions] " has no summary" > "/dev/stderr"
            failed = 1
        }
        declaration[functions] = code
        about[functions] = comment
        header_of[functions] = header
        note_of[functions] = note
    } else {
        type_text[++types] = source code
        type_header[types] = header
        if (code !~ /^enum \{/ && match(code, /dowel_[a-z_]+/))
            type_name[types] = substr(code, RSTART, RLENGTH)
    }
}

/^#/ { note = "" }
{ source = "" }

END {
    for (f = 1; f <= functions; f++)
        write_function(f)
    exit failed
}
