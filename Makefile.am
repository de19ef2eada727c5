ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir) -I$(srcdir)/abi -I$(srcdir)/worker-sdk \
	-I$(srcdir)/client-sdk -I$(srcdir)/supervisor \
	$(PROTOBUF_C_CFLAGS) $(JANSSON_CFLAGS) $(ZSTD_CFLAGS) $(CHECK_CFLAGS) $(ZMQ_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ffunction-sections $(WARNINGS) $(SANITIZERS)
# The files in abi/ hold both ends of a protocol, and each binary needs only one.
AM_LDFLAGS = -Wl,--gc-sections

EXTRA_DIST = LICENSE
noinst_LTLIBRARIES =

## abi/

meshincludedir = $(includedir)/mesh
abiincludedir = $(includedir)/mesh/abi
meshinclude_HEADERS = abi/mesh/mailbox.h
abiinclude_HEADERS = \
	abi/mesh/abi/backend.h abi/mesh/abi/base.h abi/mesh/abi/control_block.h \
	abi/mesh/abi/exchange.h abi/mesh/abi/ext.h abi/mesh/abi/fault.h abi/mesh/abi/fields.h \
	abi/mesh/abi/header.h abi/mesh/abi/input_queue.h abi/mesh/abi/native.h abi/mesh/abi/node.h \
	abi/mesh/abi/ops.h abi/mesh/abi/pipe.h abi/mesh/abi/placement.h abi/mesh/abi/program_table.h \
	abi/mesh/abi/ring.h abi/mesh/abi/trace.h abi/mesh/abi/view_heap.h

noinst_LTLIBRARIES += libabi.la
libabi_la_SOURCES = \
	abi/atomics.h abi/clock.h abi/seed.h abi/task_file.h abi/tables.c \
	abi/doorbell.c abi/doorbell.h \
	abi/input.c abi/input.h \
	abi/spin.c abi/spin.h \
	abi/table.c abi/table.h \
	abi/tickets.c abi/tickets.h

## worker-sdk/

meshinclude_HEADERS += worker-sdk/mesh/worker.h worker-sdk/mesh/worker_ctx.h
pkgconfig_DATA = worker-sdk/mesh-worker.pc
EXTRA_DIST += worker-sdk/libmesh-worker.sym

# Workers in this tree link libworker.la. With an installable library libtool would make them shell
# wrappers, which cannot be copied into a catalog.
noinst_LTLIBRARIES += libworker.la
libworker_la_SOURCES = \
	worker-sdk/sdk.h worker-sdk/blame.c worker-sdk/ctx.c worker-sdk/host.c worker-sdk/node.c \
	worker-sdk/peers.c worker-sdk/run.c worker-sdk/view.c worker-sdk/worker.c
libworker_la_LIBADD = libabi.la

lib_LTLIBRARIES = libmesh-worker.la
libmesh_worker_la_SOURCES =
libmesh_worker_la_LIBADD = libworker.la
libmesh_worker_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 \
	-Wl,--version-script=$(srcdir)/worker-sdk/libmesh-worker.sym
EXTRA_libmesh_worker_la_DEPENDENCIES = worker-sdk/libmesh-worker.sym

## man/

dist_man3_MANS = man/mesh-worker.3
dist_man7_MANS = man/mesh-abi.7

## supervisor/base/

noinst_LTLIBRARIES += libbase.la
libbase_la_SOURCES = \
	supervisor/base/array.h \
	supervisor/base/buffer.c supervisor/base/buffer.h \
	supervisor/base/error.c supervisor/base/error.h \
	supervisor/base/files.c supervisor/base/files.h \
	supervisor/base/text.c supervisor/base/text.h

include tests/tests.mk
