#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: link.sh [--dowel PREFIX] [--armci-mpi] DIR

Link NWChem 7.3.1 against an installed Dowel, as DIR/bin/nwchem-dowel. It takes NWChem's compiled
libraries from conda-forge, its main program from Debian's source package, and Global Arrays and
Open MPI from the system, which must be Debian 12 on x86-64. A second run only links again.

  --dowel PREFIX  Where Dowel is installed, if pkg-config does not find it.
  --armci-mpi     Also link the same objects against ARMCI-MPI, as DIR/bin/nwchem-armci-mpi.
END
}

package='nwchem=7.3.1=py314_mpi_ts*'
main_version=7.0.2 # Of Debian's source package.

# In NWChem's own order, since some names are defined twice.
modules=(nwctask ccsd mcscf selci mp2 moints stepper driver optim nwdft gradients cphf esp ddscf
    dangchang guess hessian vib nwcutil rimp2 property solvation nwints prepar nwmd nwpw ofpw paw
    pspw band nwpwlib cafe space analyze qhop pfft dplot nwpython drdy vscf qmmm qmd etrans tce bq
    mm cons perfm dntmc ccca dimqm fcidump gwmol bsemol nwxtb peigs_comm 64to32)

die() {
    printf 'link.sh: %s\n' "$*" >&2
    exit 1
}

# step DESCRIPTION COMMAND...: its output is shown only if it fails.
step() {
    echo "$1" >&2
    "${@:2}" > log 2>&1 && return
    tail -n 30 log >&2
    die "this step failed: $1. All its output is in $dir/log"
}

has_library() {
    [ -e "$(cc -print-file-name="$1")" ]
}

check_system() {
    local entry missing=()
    local programs=(gcc:cc gfortran:gfortran pkg-config:pkg-config openmpi-bin:mpif90.openmpi)
    local libraries=(libopenmpi-dev:libmpi_usempif08.so libglobalarrays-dev:libga-openmpi.a
        libscalapack-openmpi-dev:libscalapack-openmpi.so libopenblas-dev:libopenblas.so)

    if [ "$(uname -m)" != x86_64 ] || ! grep -q -s -x VERSION_CODENAME=bookworm /etc/os-release; then
        die "this needs Debian 12 on x86-64; elsewhere, build NWChem from source (docs/nwchem.md)"
    fi
    [ -z "$armci_mpi" ] || libraries+=(libarmci-mpi-dev:libarmci-openmpi.a)
    for entry in "${programs[@]}"; do
        command -v "${entry#*:}" > /dev/null || missing+=("${entry%:*}")
    done
    for entry in "${libraries[@]}"; do
        has_library "${entry#*:}" 2> /dev/null || missing+=("${entry%:*}")
    done
    [ ${#missing[@]} = 0 ] || die "install these first: apt-get install ${missing[*]}"
    [ -e "$dir/packages.done" ] || command -v micromamba > /dev/null ||
        die "install micromamba first, which fetches NWChem's libraries from conda-forge"
}

# Sets libdir.
find_dowel() {
    local search=() places
    if [ -n "$prefix" ]; then
        printf -v places '%s:' "$prefix"/lib*/pkgconfig "$prefix"/lib/*/pkgconfig
        search=(PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR="$places")
    fi
    libdir=$(env "${search[@]}" pkg-config --variable=libdir dowel-armci 2> /dev/null) ||
        die "found no dowel-armci.pc${prefix:+ under $prefix}. Install Dowel, built with Open" \
            "MPI, and give its prefix with --dowel"
    libdir=$(realpath "$libdir")
    [[ $(ldd "$libdir/libdowel-armci.so") == *libmpi.so.40* ]] ||
        die "$libdir/libdowel-armci.so is not for Open MPI. Build Dowel with" \
            "-DMPI_C_COMPILER=mpicc.openmpi"
}

fetch_libraries() {
    step "Fetching NWChem's libraries from conda-forge, 1.2 GB once unpacked" \
        micromamba create -y -p "$dir/conda" -c conda-forge "$package"
    # The program must not search conda/lib, which has another Open MPI.
    ln -s -f -t lib "$dir"/conda/lib/{libxc.so.15,libxcf03.so.15,libpython3.14.so.1.0}
    touch packages.done
}

# It asks the server that apt already uses, and leaves the system's lists as they are.
download_source() {
    local server keys=/usr/share/keyrings/debian-archive-keyring.gpg
    local apt=(apt-get -o Dir::Etc::SourceList="$dir/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$dir/apt/lists" -o Dir::Cache="$dir/apt/cache")

    # shellcheck disable=SC2016
    server=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
    [ -n "$server" ] || die "apt knows no server for bookworm; run apt-get update"
    mkdir -p apt/{lists/partial,cache}
    echo "deb-src [signed-by=$keys] $server bookworm main" > apt/sources.list
    step "Reading Debian's list of sources" "${apt[@]}" update
    step "Fetching NWChem's source from Debian" env -C apt "${apt[@]}" source --download-only nwchem
}

# conda-forge ships every library, but not the main program. Debian's older one needs three changes:
# a call that is gone, one that is new, and the version.
compile_main() {
    download_source
    step "Unpacking the main program" tar -x -f "apt/nwchem_$main_version.orig.tar.gz" -C src \
        --transform 's|.*/||' --wildcards '*/src/'{nwchem.F,'util/*.fh','pstat/*.fh'} \
        '*/src/'{inp/inp.fh,rtdb/rtdb.fh}
    sed -i -e '/^ *call mxinit/d' -e "s/${main_version//./\\.}/7.3.1/" \
        -e '/^      call rtdb_init()/i\      call util_blas_set_num_threads(1)' src/nwchem.F
    step "Compiling it" gfortran -c -O1 -w -std=legacy -fdefault-integer-8 -Isrc -I/usr/include \
        -D{LINUX,LINUX64,EXT_INT,GFORTRAN} -DNWCHEM_BRANCH="'7.3.1'" \
        -DCOMPILATION_DATE="'relinked'" -DCOMPILATION_DIR="'conda-forge'" \
        src/nwchem.F -o src/nwchem.o
    rm -r apt
}

# link OUTPUT ARGUMENT...: the arguments name the ARMCI.
link() {
    LC_ALL=C mpif90.openmpi -fopenmp -o "$1" src/nwchem.o -Wl,--start-group \
        "${archives[@]}" -lga-openmpi -Wl,--end-group "${@:2}" \
        -lscalapack-openmpi -lopenblas lib/*.so.* -lm -Wl,-rpath,"$dir/lib",--allow-shlib-undefined
}

# define SYMBOL: print C for a name that the libraries use and nothing provides.
define() {
    local plain=${1#__}
    plain=${plain%_finite}
    case ${1,,} in
    *armci* | dowel* | mpi_* | ga_* | nga_*) die "$1 is undefined; see $dir/log" ;;
    # Old names of glibc's own functions.
    __pow_finite) echo "double $1(double x, double y) { return pow(x, y); }" ;;
    __*_finite) echo "double $1(double x) { return $plain(x); }" ;;
    # Every job calls it, and there is nothing to free.
    simint_finalize) echo "void $1(void) {}" ;;
    *) echo "void $1(void) { absent(\"$1\"); }" ;;
    esac
}

# A trial link tells which modules conda-forge left out. A job that calls one stops with its name.
compile_absent() {
    local symbol
    echo "Finding the modules that are absent" >&2
    link src/trial "${with_dowel[@]}" > log 2>&1 || true
    {
        printf '#include <%s.h>\n' math stdio stdlib
        printf '%s\n' 'static void absent(const char *name)' \
            '{ fprintf(stderr, "this NWChem was linked without %s\n", name); abort(); }'
        while read -r symbol; do
            define "$symbol"
        done < <(grep -o -P "undefined reference to \`\K[^']+" log | sort -u)
    } > src/absent.c
    step "Compiling what stands in for them" cc -O2 -c src/absent.c -o src/absent.o
}

write_environment() {
    cat > env.sh <<END
export NWCHEM_BASIS_LIBRARY=$dir/conda/share/nwchem/libraries/
export NWCHEM_NWPW_LIBRARY=$dir/conda/share/nwchem/libraryps/
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
export PATH=$dir/bin:\$PATH
END
}

refuse() {
    echo "link.sh: $1; try --help" >&2
    exit 2
}

dir='' prefix='' armci_mpi=''
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit ;;
    --armci-mpi) armci_mpi=yes ;;
    --dowel)
        [ -n "${2:-}" ] || refuse "no value after --dowel"
        prefix=$(realpath -m -- "$2")
        shift
        ;;
    -*) refuse "unknown option \"$1\"" ;;
    *)
        [ -z "$dir" ] || refuse "unexpected argument \"$1\""
        dir=$(realpath -m -- "$1")
        ;;
    esac
    shift
done
[ -n "$dir" ] || refuse "no folder given"
# The path goes into linker options, search paths and env.sh.
[[ $dir =~ ^[[:alnum:]/._+@-]+$ ]] || refuse "\"$dir\" may have only letters, digits and /._+@-"
[ -e "$dir/nwchem.folder" ] || [ -z "$(ls -A "$dir" 2> /dev/null)" ] ||
    refuse "$dir holds other files: name a new or empty folder"

check_system
find_dowel
mkdir -p "$dir"/{bin,lib,src}
cd "$dir"
touch nwchem.folder

archives=("${modules[@]/#/conda/lib/lib}")
archives=("${archives[@]/%/.a}")
with_dowel=(-L"$libdir" -ldowel-armci -ldowel -Xlinker -rpath="$libdir")

[ -e packages.done ] || fetch_libraries
[ -e src/nwchem.o ] || compile_main
[ -e src/absent.o ] || compile_absent
step "Linking bin/nwchem-dowel" link bin/nwchem-dowel src/absent.o "${with_dowel[@]}"
[ -z "$armci_mpi" ] ||
    step "Linking bin/nwchem-armci-mpi" link bin/nwchem-armci-mpi src/absent.o -larmci-openmpi
write_environment
echo "Done. To use it: . $dir/env.sh && mpirun.openmpi -n 2 nwchem-dowel INPUT.nw" >&2
