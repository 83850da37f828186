! A Global Arrays program in Fortran, linked with Debian's GA, whose integers have 8 bytes.
program ga_fortran
    implicit none
#include "mafdecls.fh"
#include "global.fh"
    integer, parameter :: n = 40
    integer :: a, b, i, j, nproc
    integer(4) :: status
    complex(8) :: ones(n, n), got(n, n)
    real(8) :: ranks(1)

    call mpi_init(status)
    call ga_initialize()
    if (.not. ma_init(mt_dbl, 100000, 100000)) call ga_error('ma_init failed', 1)
    nproc = ga_nnodes()
    if (.not. ga_create(mt_dcpl, n, n, 'a', 1, 1, a)) call ga_error('ga_create failed', 1)
    if (.not. ga_duplicate(a, b, 'b')) call ga_error('ga_duplicate failed', 1)
    call ga_zero(a)

    ones = reshape([((cmplx(i, j, 8), i = 1, n), j = 1, n)], [n, n])
    call ga_acc(a, 1, n, 1, n, ones, n, (0d0, 1d0))
    call ga_transpose(a, b)
    call ga_get(b, 1, n, 1, n, got, n)
    if (any(got /= transpose(ones) * (0d0, 1d0) * nproc)) call ga_error('the sum is wrong', 1)

    ranks(1) = -ga_nodeid() - 1
    call ga_dgop(1, ranks, 1, 'absmax')
    if (ranks(1) /= nproc) call ga_error('absmax is wrong', 1)

    if (.not. (ga_destroy(a) .and. ga_destroy(b))) call ga_error('ga_destroy failed', 1)
    if (ga_nodeid() == 0) print '(a, i0, a)', 'passed on ', nproc, ' ranks'
    flush (6)
    call ga_terminate()
    call mpi_finalize(status)
end program
