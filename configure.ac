AC_PREREQ([2.69])
AC_INIT([meshvisor], [0.2.0])
AC_CONFIG_SRCDIR([abi/tables.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
dnl The tests link C++ to our libraries, and the sanitizers of two compilers do not mix.
AS_CASE([$CC], [*clang], [: "${CXX=$CC++}"])
AC_PROG_CXX
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_SUBST([ARFLAGS], [cr])
LT_INIT
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([meshvisor runs on Linux only])])

AC_CHECK_FUNC([_dl_find_object], [], [AC_MSG_ERROR([glibc 2.35 or later is needed])])

dnl libev has no pkg-config file.
AC_CHECK_HEADER([ev.h], [], [AC_MSG_ERROR([libev is needed (Debian: libev-dev)])])
AC_CHECK_LIB([ev], [ev_run], [AC_SUBST([EV_LIBS], [-lev])],
  [AC_MSG_ERROR([libev is needed (Debian: libev-dev)])])
PKG_CHECK_MODULES([PROTOBUF_C], [libprotobuf-c >= 1.3])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([NCURSES], [ncursesw], [],
  [AC_MSG_ERROR([ncursesw is needed (Debian: libncurses-dev)])])
dnl Its feature macros would apply to every file, and config.h already has _GNU_SOURCE.
NCURSES_CFLAGS=`echo " $NCURSES_CFLAGS" | sed 's/ -D_@<:@A-Z@:>@*_SOURCE@<:@=0-9@:>@*//g'`
PKG_CHECK_MODULES([SECCOMP], [libseccomp >= 2.5.4], [],
  [AC_MSG_ERROR([libseccomp is needed (Debian: libseccomp-dev)])])
PKG_CHECK_MODULES([MD], [libmd], [], [AC_MSG_ERROR([libmd is needed (Debian: libmd-dev)])])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4])
AC_PATH_PROG([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is needed (Debian: protobuf-c-compiler)])])

AC_ARG_WITH([systemd],
  [AS_HELP_STRING([--without-systemd], [do not tell systemd of readiness, or feed its watchdog])])
have_systemd=no
AS_IF([test "$with_systemd" != no],
  [PKG_CHECK_MODULES([SYSTEMD], [libsystemd], [have_systemd=yes],
    [AS_IF([test "$with_systemd" = yes],
      [AC_MSG_ERROR([--with-systemd needs libsystemd (Debian: libsystemd-dev)])],
      [AC_MSG_NOTICE([without libsystemd, Type=notify will not work (Debian: libsystemd-dev)])])])])
AS_IF([test "$have_systemd" = yes],
  [AC_DEFINE([HAVE_LIBSYSTEMD], [1], [Define to tell systemd of readiness, and feed its watchdog.])])

AC_ARG_WITH([nats], [AS_HELP_STRING([--without-nats], [leave out meshvisor-nats and --nats])])
have_nats=no
AS_IF([test "$with_nats" != no],
  [PKG_CHECK_MODULES([NATS], [libnats >= 3.4], [have_nats=yes],
    [AS_IF([test "$with_nats" = yes],
      [AC_MSG_ERROR([--with-nats needs libnats (Debian: libnats-dev)])],
      [AC_MSG_NOTICE([without libnats, meshvisor-nats is left out (Debian: libnats-dev)])])])])
AM_CONDITIONAL([HAVE_NATS], [test "$have_nats" = yes])
AS_IF([test "$have_nats" = yes], [AC_DEFINE([HAVE_NATS], [1], [Define to give meshadm --nats.])])

AC_ARG_WITH([libdw],
  [AS_HELP_STRING([--without-libdw], [show backtraces as modules and offsets, without names])])
have_libdw=no
AS_IF([test "$with_libdw" != no],
  [PKG_CHECK_MODULES([DW], [libdw >= 0.176], [have_libdw=yes],
    [AS_IF([test "$with_libdw" = yes],
      [AC_MSG_ERROR([--with-libdw needs libdw (Debian: libdw-dev)])],
      [AC_MSG_NOTICE([without libdw, backtraces will have no names (Debian: libdw-dev)])])])])
AS_IF([test "$have_libdw" = yes],
  [AC_DEFINE([HAVE_LIBDW], [1], [Define to name the frames of backtraces.])])

AC_ARG_WITH([python], [AS_HELP_STRING([--without-python], [leave out the Python module])])
have_python=no
AS_IF([test "$with_python" != no],
  [PKG_CHECK_MODULES([CPYTHON], [python3 >= 3.11], [have_python=yes],
    [AS_IF([test "$with_python" = yes],
      [AC_MSG_ERROR([--with-python needs the headers of Python 3.11 (Debian: python3-dev)])],
      [AC_MSG_NOTICE([the Python module is left out (Debian: python3-dev)])])])])
AM_CONDITIONAL([HAVE_PYTHON], [test "$have_python" = yes])
CPYTHON_CFLAGS=`echo " $CPYTHON_CFLAGS" | sed 's/ -I/ -isystem /g'`

PKG_CHECK_MODULES([STB], [stb], [have_stb=yes],
  [have_stb=no
   AC_MSG_NOTICE([the thumbnail example needs stb, and is left out (Debian: libstb-dev)])])
AM_CONDITIONAL([HAVE_STB], [test "$have_stb" = yes])
AS_IF([test "$have_stb" = yes], [AC_DEFINE([HAVE_STB], [1], [Define to measure thumbnails.])])
dnl As system headers, so that our warnings do not apply to them.
STB_CFLAGS=`echo " $STB_CFLAGS" | sed 's/ -I/ -isystem /g'`

PKG_CHECK_MODULES([POPPLER], [poppler-cpp >= 0.88], [have_poppler=yes], [have_poppler=no])
AS_IF([$CXX --version >/dev/null 2>&1], [], [have_poppler=no])
AS_IF([test "$have_poppler" = no],
  [AC_MSG_NOTICE([the pdftext example is left out (Debian: g++ libpoppler-cpp-dev)])])
AM_CONDITIONAL([HAVE_POPPLER], [test "$have_poppler" = yes])
POPPLER_CFLAGS=`echo " $POPPLER_CFLAGS" | sed 's/ -I/ -isystem /g'`

dnl Only `make check` and `make bench` need these, and they say so when one is missing.
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
PKG_CHECK_MODULES([ZMQ], [libzmq], [have_zmq=yes], [have_zmq=no])
dnl iceoryx has no pkg-config file, and keeps its headers in a folder named after its version.
AC_ARG_VAR([ICEORYX_CFLAGS], [C compiler flags that find iceoryx_binding_c, for make bench])
AS_IF([test -z "$ICEORYX_CFLAGS"],
  [for folder in /usr/include/iceoryx/v2* /usr/local/include/iceoryx/v2*; do
     AS_IF([test -d "$folder/iceoryx_binding_c"], [ICEORYX_CFLAGS="-isystem $folder"])
   done])
have_iceoryx=no
AS_IF([test -n "$ICEORYX_CFLAGS"],
  [AC_CHECK_LIB([iceoryx_binding_c], [iox_runtime_init],
    [have_iceoryx=yes; AC_SUBST([ICEORYX_LIBS], [-liceoryx_binding_c])])])
AC_CACHE_CHECK([for Python 3.11 with pytest and cloudpickle], [ac_cv_path_PYTHON],
  [AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
    [AS_IF(["$ac_path_PYTHON" -c 'import cloudpickle, pytest, tomllib' 2>/dev/null],
      [ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:])],
    [ac_cv_path_PYTHON=no])])
AC_SUBST([PYTHON], [$ac_cv_path_PYTHON])
AM_CONDITIONAL([CAN_TEST], [test "$have_check$have_python" = yesyes && test "$PYTHON" != no])
AM_CONDITIONAL([HAVE_ZMQ], [test "$have_zmq" = yes])
AM_CONDITIONAL([HAVE_ICEORYX], [test "$have_iceoryx" = yes])

WARNINGS="-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wcast-align"
WARNINGS="$WARNINGS -Wstrict-prototypes -Wmissing-prototypes -Wpointer-arith"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AC_ARG_ENABLE([fuzzers],
  [AS_HELP_STRING([--enable-fuzzers], [as --enable-sanitizers, and for make fuzz; needs clang])])
AS_IF([test "$enable_sanitizers" = yes || test "$enable_fuzzers" = yes],
  [SANITIZERS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AS_IF([test "$enable_fuzzers" = yes],
  [AC_CACHE_CHECK([for libFuzzer], [mesh_cv_libfuzzer],
    [saved_CFLAGS=$CFLAGS
     CFLAGS="$CFLAGS $SANITIZERS -fsanitize=fuzzer"
     AC_LINK_IFELSE([AC_LANG_SOURCE([[int LLVMFuzzerTestOneInput(void) { return 0; }]])],
       [mesh_cv_libfuzzer=yes], [mesh_cv_libfuzzer=no])
     CFLAGS=$saved_CFLAGS])
   AS_IF([test "$mesh_cv_libfuzzer" = no],
     [AC_MSG_ERROR([--enable-fuzzers needs CC=clang (Debian: clang libclang-rt-dev)])])
   SANITIZERS="$SANITIZERS -fsanitize=fuzzer-no-link"
   SANITIZERS="$SANITIZERS -fsanitize-coverage-ignorelist=\$(abs_srcdir)/tests/fuzz/unguided"])
AC_SUBST([SANITIZERS])
AM_CONDITIONAL([FUZZERS], [test "$enable_fuzzers" = yes])

AC_CONFIG_FILES([Makefile worker-sdk/mesh-worker.pc client-sdk/mesh-client.pc])
AC_OUTPUT
