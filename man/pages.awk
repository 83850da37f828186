# Writes the manual pages: one for each function of the public headers, from their comments, and one
# for each command, from its --help.
#
# A function's comment has a summary of one sentence, a description, and @param, @return and @retval
# lines. A header's first comment, and any later plain one, speak for the functions below them: each
# takes their @param lines for parameters that it has, and their errors if it returns an int.
# "@retval other" stands for the errors that are passed on from a callback or the system.
# Usage: awk -v out=FOLDER -v version=VERSION -f pages.awk HEADER... COMMAND.c...

function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/`/, "", text)
    gsub(/-/, "\\-", text)
    gsub(/\n\./, "\n\\\\\\&.", text)
    return text
}

# Indented lines are kept as they are.
function prose(text,    lines, count, i, line, result, kept) {
    gsub(/\n\n\n+/, "\n\n", text)
    sub(/^\n+/, "", text)
    sub(/\n+$/, "", text)
    count = split(escaped(text), lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        if (kept != (line ~ /^ /))
            result = result (kept ? ".fi\n" : ".nf\n")
        kept = line ~ /^ /
        result = result (line == "" ? ".PP" : line) "\n"
    }
    return result (kept ? ".fi\n" : "")
}

# Returns a comment's prose, and adds the rest to tagged["param NAME"], ["retval CODE"] and
# ["return"]. Their names are listed in tags[].
function untag(text,    lines, count, i, line, word, tag, result) {
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        if (line ~ /^@/) {
            split(line, word, " ")
            tag = substr(word[1], 2) (word[1] == "@return" ? "" : " " word[2])
            sub(word[1] == "@return" ? "^[^ ]+" : "^[^ ]+ +[^ ]+", "", line)
            if (tag in tagged)
                tagged[tag] = tagged[tag] "\n"
            else
                tags[++ntags] = tag
        } else if (line !~ /^ /) {
            tag = ""
        }
        if (tag == "") {
            result = result line "\n"
        } else {
            sub(/^ +/, "", line)
            tagged[tag] = tagged[tag] line "\n"
        }
    }
    return result
}

# An error that has several causes gives each a line.
function item(font, name, text) {
    text = prose(text)
    gsub(/\n\.PP\n/, "\n.br\n", text)
    return ".TP\n." font " " escaped(name) "\n" text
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

function parameters(f,    rest, name, result) {
    rest = declaration[f]
    while (match(rest, /[a-z_0-9]+[,)]/)) {
        name = substr(rest, RSTART, RLENGTH - 1)
        rest = substr(rest, RSTART + RLENGTH)
        if (("param " name) in tagged)
            result = result item("I", name, tagged["param " name])
    }
    return result
}

# In the order of their names.
function retvals(pattern,    i, next_tag, last, result) {
    do {
        next_tag = ""
        for (i = 1; i <= ntags; i++)
            if (tags[i] ~ "^retval " pattern && tags[i] > last &&
                (next_tag == "" || tags[i] < next_tag))
                next_tag = tags[i]
        if (next_tag != "")
            result = result item("B", substr(next_tag, 8), tagged[next_tag])
    } while ((last = next_tag) != "")
    return result
}

function return_value(f,    result) {
    if (declaration[f] ~ /^void [a-z]/)
        return "None.\n"
    if ("return" in tagged)
        result = prose(tagged["return"])
    result = result retvals("[^-o]")
    if (declaration[f] !~ /^int /)
        return result
    return (result == "" ? "0 on success.\n" : result) ".PP\nA failure returns a negative errno, " \
        "and sets no output.\n.BR dowel_last_error (3)\ndescribes it.\n"
}

function see_also(f, text,    other, result) {
    for (other = 1; other <= functions; other++)
        if (other != f && (header_of[other] == header_of[f] || index(text, name_of[other] "(")))
            result = result ".BR " name_of[other] " (3),\n"
    return result ".BR dowel (1)\n"
}

function write_function(f,    file, notes, group, own, returns, errors, type, section) {
    split("", tagged)
    ntags = 0
    notes = untag(overview[header_of[f]])
    group = untag(note_of[f])
    if (declaration[f] !~ /^int /)
        ntags = 0
    own = untag(about[f])
    returns = return_value(f)
    errors = retvals("-") retvals("other")
    if (errors == "" && declaration[f] !~ /^int /)
        errors = "It returns no error code.\n"

    file = begin_page(name_of[f], 3, own)
    printf ".SH SYNOPSIS\n.nf\n#include <dowel/%s>\n\n%s.fi\n.SH DESCRIPTION\n%s%s", header_of[f],
        escaped(declaration[f]), prose(own "\n" group), parameters(f) > file
    for (type = 1; type <= types; type++)
        if (belongs(type, f))
            printf "%s\n.nf\n%s.fi\n", (section++ ? ".PP" : ".SH TYPES"),
                escaped(type_text[type]) > file
    printf ".SH RETURN VALUE\n%s.SH ERRORS\n%s.SH NOTES\n%s", returns, errors, prose(notes) > file
    printf ".PP\nBuild with\n.BR \"pkg\\-config \\-\\-cflags \\-\\-libs dowel\" .\n.SH SEE ALSO\n" \
        ".ad l\n.nh\n%s", see_also(f, about[f] note_of[f]) > file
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
           ".BR dowel\\-run (1),\n.BR dowel\\-info (1),\n.BR dowel\\-check (1),\n" \
           ".BR dowel\\-bench (1),\n.BR dowel_init (3),\n.BR dowel_cache_create (3)") > file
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
