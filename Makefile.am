ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir) -I$(srcdir)/abi -I$(srcdir)/worker-sdk \
	-I$(srcdir)/client-sdk -I$(srcdir)/supervisor \
	$(PROTOBUF_C_CFLAGS) $(JANSSON_CFLAGS) $(ZSTD_CFLAGS) $(CHECK_CFLAGS) $(ZMQ_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WARNINGS) $(SANITIZERS)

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
libabi_la_SOURCES = abi/tables.c

## supervisor/base/

noinst_LTLIBRARIES += libbase.la
libbase_la_SOURCES = \
	supervisor/base/array.h \
	supervisor/base/buffer.c supervisor/base/buffer.h \
	supervisor/base/error.c supervisor/base/error.h \
	supervisor/base/files.c supervisor/base/files.h \
	supervisor/base/text.c supervisor/base/text.h

include tests/tests.mk
